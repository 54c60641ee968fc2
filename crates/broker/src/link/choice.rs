//! Decides which of the source's topics a link takes, and with which settings.

use highwater_groups::name_matcher;
use highwater_metadata::link::SkippedTopic;
use highwater_metadata::settings::{check_topic_setting, describe_topic};
use highwater_metadata::{Configs, Image, check_topic_name};

use super::Trouble;
use super::layout::Layout;
use super::queries::SourceSetting;

/// These decide which records a topic keeps and accepts. So a default of the source's brokers
/// becomes the topic's own setting wherever ours differs.
const PINNED: [&str; 9] = [
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "compression.type",
];

/// These name the source's brokers.
const LEFT_BEHIND: [&str; 2] = [
    "leader.replication.throttled.replicas",
    "follower.replication.throttled.replicas",
];

pub(super) fn matcher(pattern: &str) -> Result<impl Fn(&str) -> bool + use<>, Trouble> {
    name_matcher(pattern).map_err(|_| format!("{pattern:?} is not a regular expression"))
}

/// The topics that follow `link` or are to, and the matching ones that cannot.
pub(super) fn choose_topics<'a>(
    layout: &'a Layout,
    pattern: &str,
    link: &str,
    image: &Image,
) -> Result<(Vec<&'a str>, Vec<SkippedTopic>), Trouble> {
    let (matches, promoted) = (matcher(pattern)?, image.links().promoted(link));
    let (mut chosen, mut skipped) = (Vec::new(), Vec::new());
    for (name, topic) in &layout.topics {
        let is_internal = topic.is_internal || name.starts_with("__");
        if is_internal || !matches(name) || promoted.contains(name.as_str()) {
            continue;
        }
        let here = image.topic_alike(name);
        let reason = match (here, here.and_then(|here| image.links().topic(here.id))) {
            (Some(here), _) if *here.name != **name => {
                "a topic here differs from it only in '.' and '_'".to_owned()
            }
            (_, Some(linked)) if *linked.link != *link => {
                format!("it follows link {} already", linked.link)
            }
            // Its partitions say that it was made anew.
            (_, Some(linked)) if !topic.may_be(linked.source_id) => continue,
            (Some(_), None) => "a topic of that name exists here already".to_owned(),
            _ if check_topic_name(name).is_err() => "its name is not a legal one".to_owned(),
            _ => {
                chosen.push(name.as_str());
                continue;
            }
        };
        let name = name.clone();
        skipped.push(SkippedTopic { name, reason });
    }
    Ok((chosen, skipped))
}

/// What a topic without settings of its own has here.
pub(super) fn defaults(cluster: &Configs, node: &Configs) -> Configs {
    let described = describe_topic(&Configs::new(), cluster, node).into_iter();
    Configs::from_iter(described.filter_map(|it| Some((it.name.to_owned(), it.value?))))
}

/// The settings for the copy, and those of the source's that Highwater cannot take.
pub(super) fn choose_settings<'a>(
    source: &'a [SourceSetting],
    defaults: &Configs,
) -> (Configs, Vec<&'a SourceSetting>) {
    let (mut taken, mut refused) = (Configs::new(), Vec::new());
    for setting in source {
        let name = setting.name.as_str();
        let is_pinned = PINNED.contains(&name) && defaults.get(name) != Some(&setting.value);
        if (setting.is_own || is_pinned) && !LEFT_BEHIND.contains(&name) {
            match check_topic_setting(name, &setting.value) {
                Ok(value) => drop(taken.insert(name.to_owned(), value)),
                Err(_) => refused.push(setting),
            }
        }
    }
    (taken, refused)
}

/// Where the source's brokers have different defaults, takes the one that the copy has `now`, and
/// failing that the one that keeps more.
pub(super) fn settle_defaults<'a>(
    source: &mut [SourceSetting],
    now: impl Fn(&str) -> Option<&'a String>,
) {
    // Retention leaves a copy alone until it is promoted, and compaction does not.
    const POLICIES: [&str; 2] = ["compact", "delete"];
    // A negative limit is none, and so the greatest.
    let extent = |value: &str| value.parse::<i64>().ok().map(|number| number as u64);
    for setting in source {
        if let Some(other) = setting.other_default.take() {
            let merit = |value: &String| {
                let is_kept = now(&setting.name) == Some(value);
                (
                    is_kept,
                    extent(value),
                    POLICIES.iter().position(|it| it == value),
                )
            };
            if merit(&other) > merit(&setting.value) {
                setting.value = other;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topics_own_settings_follow_and_so_do_the_defaults_that_keep_its_records() {
        let source = [
            ("segment.ms", "1000", true),
            ("retention.ms", "-1", false),
            ("cleanup.policy", "delete", false),
            ("segment.bytes", "2000000", false),
            ("leader.replication.throttled.replicas", "0:1", true),
            ("vendor.feature", "on", true),
        ];
        let source = source.map(|(name, value, is_own)| SourceSetting {
            name: name.into(),
            value: value.into(),
            is_own,
            other_default: None,
        });
        let ours = defaults(&Configs::new(), &Configs::new());
        let (taken, refused) = choose_settings(&source, &ours);
        assert_eq!(Vec::from_iter(taken.keys()), ["retention.ms", "segment.ms"]);
        assert_eq!(
            Vec::from_iter(refused.iter().map(|it| &it.name)),
            ["vendor.feature"]
        );
    }

    #[test]
    fn of_two_defaults_the_copy_keeps_the_one_it_has_or_takes_the_longer() {
        let settled = |value: &str, other: &str, now: Option<&str>| {
            let mut source = [SourceSetting {
                name: "retention.ms".into(),
                value: value.into(),
                is_own: false,
                other_default: Some(other.into()),
            }];
            let now = now.map(String::from);
            settle_defaults(&mut source, |_| now.as_ref());
            source[0].value.clone()
        };
        assert_eq!(settled("14", "7", Some("7")), "7");
        assert_eq!(settled("7", "14", Some("7")), "7");
        assert_eq!(settled("7", "14", Some("1")), "14");
        assert_eq!(settled("-1", "14", None), "-1");
        assert_eq!(settled("compact", "delete", None), "delete");
        assert_eq!(settled("compact,delete", "compact", None), "compact");
    }
}
