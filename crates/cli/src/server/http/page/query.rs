//! What the query of a URL asks for.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

pub(super) const ROWS_PER_PAGE: usize = 50;

pub(super) struct Query(BTreeMap<String, String>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(
            form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    /// As it was written, and empty if it is absent.
    pub fn exact(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn get(&self, name: &str) -> &str {
        self.exact(name).trim()
    }

    /// Whether a name has the text of `filter`, in any case.
    pub fn filter(&self) -> impl Fn(&str) -> bool + use<> {
        let sought = self.get("filter").to_lowercase();
        move |name: &str| sought.is_empty() || name.to_lowercase().contains(&sought)
    }

    /// The page that is asked for or the nearest one, its number, and how many there are.
    pub fn page_of<'a, T>(&self, all: &'a [T], size: usize) -> (&'a [T], usize, usize) {
        let pages = all.len().div_ceil(size).max(1);
        let page = self.get("page").parse().unwrap_or(1).clamp(1, pages);
        (
            all.chunks(size).nth(page - 1).unwrap_or_default(),
            page,
            pages,
        )
    }

    /// One page of a table.
    pub fn listing<T, R: Serialize>(&self, all: &[T], row: impl Fn(&T) -> R) -> Value {
        let (shown, page, pages) = self.page_of(all, ROWS_PER_PAGE);
        let rows = Vec::from_iter(shown.iter().map(row));
        json!({ "rows": rows, "page": page, "pages": pages })
    }
}
