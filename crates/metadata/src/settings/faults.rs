//! Gathers what is wrong with a request's settings, so that one refusal names them all.

use highwater_protocol::Refusal;

/// Checking a name that is unknown takes long, and a message has no room for more.
const FAULTS_MAX: usize = 50;

/// Checks each of the named items, and refuses them together if any is bad. The names come first
/// in the message, since a long one is cut short.
pub fn check_each<'a, T>(
    items: impl IntoIterator<Item = (&'a String, T)>,
    mut check: impl FnMut(&String, T) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let faults = (items.into_iter())
        .filter_map(|(name, item)| Some((name.as_str(), check(name, item).err()?)));
    let (names, refusals): (Vec<_>, Vec<_>) = faults.take(FAULTS_MAX).unzip();
    match &refusals[..] {
        [] => Ok(()),
        [only] => Err(only.clone()),
        [first, ..] => {
            let causes = refusals.iter().map(Refusal::to_string);
            let causes = causes.map(|cause| format!("{}.", cause.trim_end_matches('.')));
            let (names, causes) = (names.join(", "), Vec::from_iter(causes).join(" "));
            let message = format!("These settings are refused: {names}. {causes}");
            Err(Refusal::new(first.error_code(), message))
        }
    }
}
