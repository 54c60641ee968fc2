//! Keeps the tables of docs/settings.md in step with the catalogue.

use std::fmt::Write;
use std::path::Path;

use super::catalogue::{Kind, Scope, Setting, Shortfall};
use super::foreign::{LACKING, WITHOUT_EFFECT};
use super::keys::catalogue;
use super::{group, idle};

const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p highwater-metadata reference";

fn code(names: &[&str]) -> String {
    let quoted = |name: &&str| match *name {
        "" => "empty".to_owned(),
        name => format!("`{name}`"),
    };
    let names: Vec<_> = names.iter().map(quoted).collect();
    names.join(", ")
}

fn values(kind: Kind) -> String {
    match kind {
        Kind::Boolean => "boolean".to_owned(),
        Kind::Short(least) => format!("short, from {least}"),
        Kind::Int(least) => format!("int, from {least}"),
        Kind::Between(least, most) => format!("int, from {least} to {most}"),
        Kind::GzipLevel => "-1, or from 1 to 9".to_owned(),
        Kind::Long(least) => format!("long, from {least}"),
        Kind::Ratio => "from 0 to 1".to_owned(),
        Kind::Text => "string".to_owned(),
        Kind::Password => "password".to_owned(),
        Kind::Choice(choices) => format!("one of {}", code(choices)),
        Kind::List => "list".to_owned(),
        Kind::ListOf(choices) => format!("list of {}", code(choices)),
        Kind::AddressCounts => "list of `IP:COUNT`".to_owned(),
        Kind::Replicas => "`*`, or a list of `PARTITION:BROKER`".to_owned(),
    }
}

fn consequence(shortfall: Shortfall) -> String {
    match shortfall {
        Shortfall::Warn(reason) => format!("A warning: {reason}."),
        Shortfall::Stop(reason) => format!("**The node does not start:** {reason}."),
    }
}

fn tables() -> Result<String, std::fmt::Error> {
    let mut node = String::new();
    let mut topic = String::new();
    let mut live = String::new();
    let mut fixed = String::new();
    for setting in catalogue() {
        let Setting {
            name, description, ..
        } = setting;
        let default = code(setting.default.filter(|value| !value.is_empty()).as_slice());
        let mut kind = values(setting.kind);
        let own = code(setting.topic_name().as_slice());
        match (setting.topic, setting.shortfall) {
            (_, Some(shortfall)) if setting.scope == Scope::Topic => {
                writeln!(fixed, "| {own} | | {default} | {}. |", shortfall.reason())?;
            }
            (_, Some(shortfall)) => writeln!(
                fixed,
                "| {own} | `{name}` | {default} | {} |",
                consequence(shortfall)
            )?,
            _ if setting.scope == Scope::Topic => {
                writeln!(topic, "| {own} | | {kind} | {default} | {description} |")?;
            }
            _ if setting.scope == Scope::Broker => {
                writeln!(live, "| `{name}` | {kind} | {default} | {description} |")?;
            }
            (Some((_, on_topic)), None) => {
                if values(on_topic) != kind {
                    kind = format!("{}; on a node {kind}", values(on_topic));
                }
                writeln!(
                    topic,
                    "| {own} | `{name}` | {kind} | {default} | {description} |"
                )?;
            }
            (None, None) => writeln!(node, "| `{name}` | {kind} | {default} | {description} |")?,
        }
    }
    let mut lacking = String::new();
    for (names, shortfall) in LACKING {
        writeln!(lacking, "| {} | {} |", code(names), consequence(*shortfall))?;
    }

    let mut groups = String::new();
    for it in &group::OVERRIDES {
        let bounds = code(&it.bounds.each_ref().map(|key| key.name()));
        writeln!(
            groups,
            "| `{}` | `{}` | {bounds} |",
            it.name,
            it.of_broker.name()
        )?;
    }
    let idle = code(&Vec::from_iter(idle::SETTINGS.iter().map(|it| it.name)));

    Ok(format!(
        "\n\n## Node settings\n\n\
         | Name | Values | Default | Meaning |\n|---|---|---|---|\n{node}\n\
         ## Live broker settings\n\n\
         You can also set these while the cluster runs, for one broker or as the cluster-wide default.\n\n\
         | Name | Values | Default | Meaning |\n|---|---|---|---|\n{live}\n\
         These are stored and described, and have no effect: {idle}.\n\n\
         ## Group settings\n\n\
         | On a group | Takes the place of | Bounds |\n|---|---|---|\n{groups}\n\
         ## Topic settings\n\n\
         | On a topic | On a node or the cluster | Values | Default | Meaning |\n\
         |---|---|---|---|---|\n{topic}\n\
         ## Settings with one value\n\n\
         Highwater supports only one value of each of these settings. On a topic or as a\n\
         cluster-wide default, any other value is refused with `INVALID_CONFIG`.\n\n\
         | On a topic | On a node or the cluster | Value | Why |\n\
         |---|---|---|---|\n{fixed}\n\
         ## Features that Highwater lacks\n\n\
         | In a node's file | What happens |\n|---|---|\n{lacking}\n\
         ## Settings without effect\n\n\
         A node accepts and ignores these settings, and logs one notice when it starts: {}.\n",
        code(WITHOUT_EFFECT),
    ))
}

#[test]
fn the_reference_page_matches_the_catalogue() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/settings.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let marker = format!("<!-- The rest is generated: {REGENERATE} -->");
    let (prose, _) = page
        .split_once(&marker)
        .expect("the page has lost its marker");
    let expected = format!("{prose}{marker}{}", tables().unwrap());

    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &expected).unwrap();
    } else {
        assert!(
            page == expected,
            "docs/settings.md is out of date; run {REGENERATE}"
        );
    }
}
