//! The envelope around Highwater's own stored formats.
//!
//! A sealed value is a four-byte magic, a big-endian u16 format version, the value in
//! postcard's encoding, and a big-endian CRC32C of all that.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::crc32c;

/// A value that is stored on disk. Any change to its encoding needs a new version.
pub trait Sealed: Serialize + DeserializeOwned {
    const MAGIC: [u8; 4];
    const VERSION: u16;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnsealError {
    #[error("it is damaged: its checksum does not match")]
    Damaged,
    #[error("it holds something else")]
    Foreign,
    #[error("its format version is {0}, which this release cannot read")]
    Version(u16),
}

pub fn seal<T: Sealed>(value: &T) -> Vec<u8> {
    let head = [&T::MAGIC[..], &T::VERSION.to_be_bytes()].concat();
    let mut bytes = postcard::to_extend(value, head).expect("stored types have an encoding");
    bytes.extend(crc32c(&bytes).to_be_bytes());
    bytes
}

pub fn unseal<T: Sealed>(bytes: &[u8]) -> Result<T, UnsealError> {
    let (content, checksum) = bytes.split_last_chunk().ok_or(UnsealError::Damaged)?;
    let (magic, rest) = content.split_first_chunk().ok_or(UnsealError::Damaged)?;
    let (version, body) = rest.split_first_chunk().ok_or(UnsealError::Damaged)?;
    if crc32c(content) != u32::from_be_bytes(*checksum) {
        return Err(UnsealError::Damaged);
    }
    if *magic != T::MAGIC {
        return Err(UnsealError::Foreign);
    }
    match u16::from_be_bytes(*version) {
        version if version == T::VERSION => {
            postcard::from_bytes(body).map_err(|_| UnsealError::Foreign)
        }
        version => Err(UnsealError::Version(version)),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note<const VERSION: u16>(String);

    impl<const VERSION: u16> Sealed for Note<VERSION> {
        const MAGIC: [u8; 4] = *b"NOTE";
        const VERSION: u16 = VERSION;
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_noticed() {
        let sealed = seal(&Note::<1>("paid".into()));
        assert_eq!(unseal(&sealed), Ok(Note::<1>("paid".into())));
        for bit in 0..sealed.len() * 8 {
            let mut damaged = sealed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(unseal::<Note<1>>(&damaged), Err(UnsealError::Damaged));
            assert_eq!(
                unseal::<Note<1>>(&sealed[..bit / 8]),
                Err(UnsealError::Damaged)
            );
        }
    }

    #[test]
    fn a_later_version_is_not_taken_for_damage() {
        let sealed = seal(&Note::<2>("paid".into()));
        assert_eq!(unseal::<Note<1>>(&sealed), Err(UnsealError::Version(2)));
    }
}
