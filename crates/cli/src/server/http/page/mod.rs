//! The console: its files, and the data of its views. Each is one screenful, however large the
//! cluster.
//!
//! | Module | Job |
//! |---|---|
//! | `shared`, `sources` | what has lately been asked of the other nodes, which all viewers share |
//! | `survey`, `volumes` | the cluster's status as one viewer may see it, and sizes and rates |
//! | `query`, `filter` | what a URL asks for |
//! | `views` | one file for each view |
//! | `files` | the HTML, the styles and the scripts, which are in `assets/` |

mod files;
mod filter;
mod query;
mod shared;
mod sources;
mod survey;
mod views;
mod volumes;

use anyhow::Result;
use hyper::StatusCode;
use serde_json::{Value, json};

use super::Monitors;
use super::access::{Refused, Visitor};
pub(super) use files::file;
use query::Query;
use sources::Sources;
use views::Asked;

pub(super) struct Page {
    sources: Sources,
}

impl Page {
    pub fn new(monitors: &Monitors) -> Result<Self> {
        let sources = Sources::new(monitors)?;
        Ok(Self { sources })
    }

    /// `/page.json`. The query may hold a part of a `topic`'s or partition's name, a `status` and
    /// a `page` number.
    pub async fn state(&self, visitor: &Visitor, query: &str) -> Result<String> {
        let seen = self.sources.current_survey(&visitor.viewer).await?;
        let node = self.sources.monitors.settings.node_id;
        Ok(views::state(node, &seen, &Query::parse(query)).to_string())
    }

    /// `/console/NAME.json`, which only this release's scripts read.
    pub async fn view(
        &self,
        name: &str,
        visitor: &Visitor,
        query: &str,
    ) -> Result<String, Refused> {
        let failed = |error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"));
        let seen = self.sources.recent_survey(&visitor.viewer).await;
        let asked = Asked {
            sources: &self.sources,
            visitor,
            seen: seen.map_err(failed)?,
            query: Query::parse(query),
        };
        let mut view: Value = match name {
            "verdict" => json!({}),
            "cluster" => asked.cluster().await,
            "topics" => asked.topics().await,
            "topic" => asked.topic().await,
            "records" => asked.records().await?,
            "groups" => asked.groups(None).await,
            "group" => asked.group().await,
            "transactions" => asked.transactions().await,
            "moves" => asked.moves().await,
            "links" => asked.links().await,
            _ => return Err((StatusCode::NOT_FOUND, "there is no such view".to_owned())),
        };
        view["head"] = asked.head();
        Ok(view.to_string())
    }
}
