//! Makes users' text safe to show in a terminal or a metric's label.

use sha2::{Digest, Sha256};

/// The longest name that is shown whole, which any partition's is.
const NAME_BYTES_MAX: usize = 260;

/// How many characters are shown of a name that has to be changed.
const SHOWN_MAX: usize = 48;

/// Stands between what is shown of a changed name and the hash of the whole.
const MARK: &str = "…#";
const HASH_DIGITS: usize = 16;

/// Whether it breaks a line, drives a terminal or reorders the text around it.
fn is_disruptive(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A message, on one line.
pub fn plain(text: &str) -> String {
    text.replace(is_disruptive, " ")
}

/// A name as it is, or else its escaped start and a hash, so that distinct names stay distinct.
pub fn name(text: &str) -> String {
    // One with the mark could pass for another name that was changed.
    if text.len() <= NAME_BYTES_MAX && !text.contains(is_disruptive) && !text.contains(MARK) {
        return text.to_owned();
    }
    let start: String = text.chars().take(SHOWN_MAX).collect();
    let shown: String = escape(&start).chars().take(SHOWN_MAX).collect();
    let hash = format!("{:x}", Sha256::digest(text));
    format!("{shown}{MARK}{}", &hash[..HASH_DIGITS])
}

/// Writes disruptive characters as JSON does, so a line of JSON keeps its meaning.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        match is_disruptive(letter) {
            true => escaped += &format!("\\u{:04x}", u32::from(letter)),
            false => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ordinary_names_are_shown_as_they_are() {
        let partition = format!("{}-{}", "t".repeat(249), i32::MAX);
        for ordinary in ["billing", r#"a"b\c <d>"#, "注文 ü", &partition] {
            assert_eq!(name(ordinary), ordinary);
        }
    }

    #[test]
    fn other_names_become_short_and_harmless_and_stay_distinct() {
        let long = "é".repeat(16_000);
        let mut names = ["a\r", "a\n", "a ", r"a\u000d", "a\u{9b}", "a\u{202e}"]
            .map(str::to_owned)
            .to_vec();
        names.extend([format!("{long}1"), format!("{long}2"), "\0".repeat(200)]);
        names.push(name("a\r"));

        let shown: BTreeSet<_> = names.iter().map(|each| name(each)).collect();
        assert_eq!(shown.len(), names.len());
        for each in shown {
            assert!(each.chars().count() < 80 && !each.contains(is_disruptive));
        }
    }
}
