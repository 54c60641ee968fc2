//! How much room settings take, by which decisions and messages are both bounded.

use highwater_metadata::Configs;

pub(crate) fn bytes_of(configs: &Configs) -> usize {
    configs
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum()
}
