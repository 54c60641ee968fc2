//! Passes a client's change on to the active controller.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_protocol::{Refusal, StrBytes};
use tokio::time::Instant;

use crate::api::Context;
use crate::controller_client::Effects;

/// For a request that sets no timeout of its own.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(in crate::api) fn deadline(timeout_ms: i32) -> Instant {
    let asked = u64::try_from(timeout_ms).ok().filter(|&ms| ms > 0);
    Instant::now() + asked.map_or(DEFAULT_TIMEOUT, Duration::from_millis)
}

/// Sends the items that are not refused yet, and returns a result for every item. By
/// then this broker's own metadata shows the change.
pub(in crate::api) async fn decide<C: Effects + Send + Sync + 'static>(
    context: &Context,
    items: Vec<Result<C::Item, Refusal>>,
    call: impl FnOnce(Vec<C::Item>) -> C,
    deadline: Instant,
) -> Vec<Result<C::Done, Refusal>> {
    let mut sent = Vec::new();
    let checked: Vec<_> = items
        .into_iter()
        .map(|item| item.map(|item| sent.push(item)))
        .collect();
    // A task of its own, so that the many short steps of the exchange wait for no compute thread.
    let (controller, call) = (context.parts.controller.clone(), call(sent));
    let author = context.permit.author();
    let changing = async move { controller.make_change(call, author, deadline).await };
    let (results, version) = context.parts.broker.host.spawn(changing).await;
    let metadata = &context.parts.metadata;
    metadata.wait_for_applied(version, deadline).await;
    let mut results = results.into_iter();
    checked
        .into_iter()
        .filter_map(|item| item.map_or_else(|refusal| Some(Err(refusal)), |()| results.next()))
        .collect()
}

/// The `error_code` and `error_message` of a response.
pub(in crate::api) fn error_fields(result: Result<(), Refusal>) -> (i16, Option<StrBytes>) {
    result.map_or_else(
        |refusal| (refusal.code(), refusal.message()),
        |()| (0, None),
    )
}

/// Keeps the first of the items that share a key, and says of each whether there were more.
pub(in crate::api) fn without_repeats<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, bool)> {
    let mut kept: Vec<(T, bool)> = Vec::new();
    let mut positions = BTreeMap::new();
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(kept.len());
        match kept.get_mut(position) {
            Some((_, is_repeated)) => *is_repeated = true,
            None => kept.push((item, false)),
        }
    }
    kept
}
