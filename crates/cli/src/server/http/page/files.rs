//! The files that a browser loads. They are part of the binary, just as they are written.

macro_rules! assets {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = &assets!(
    "page.css" "page.js" "patch.js" "dom.js" "format.js" "place.js" "terms.js" "parts.js"
    "chart.js" "partitions.js" "cluster.js" "topics.js" "records.js" "groups.js"
    "transactions.js" "moves.js" "links.js"
);

/// Its media type and its text.
pub(in crate::server::http) fn file(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = path.strip_prefix('/')?;
    if wanted.is_empty() {
        return Some((
            "text/html; charset=utf-8",
            include_str!("assets/index.html"),
        ));
    }
    let &(name, text) = ASSETS.iter().find(|(name, _)| *name == wanted)?;
    Some(match name.ends_with(".css") {
        true => ("text/css; charset=utf-8", text),
        false => ("text/javascript; charset=utf-8", text),
    })
}
