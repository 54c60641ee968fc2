//! Finds the messages in a connection, so that a filter can choose among them.

use tokio::sync::watch;

const PREFIX_BYTES: usize = size_of::<u32>();

/// How much of a message a filter sees.
const SHOWN_BYTES_MAX: usize = 1 << 20;

/// A length-prefixed message that is being sent.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub from: &'a str,
    pub to: &'a str,
    /// The port that the connection was made to, whichever way the message goes.
    pub port: u16,
    /// Whether it goes from the side that connected.
    pub is_request: bool,
    /// Up to a mebibyte of what follows the length.
    pub bytes: &'a [u8],
}

impl Message<'_> {
    /// A request's API key.
    pub fn key(&self) -> Option<i16> {
        let key = self.bytes.first_chunk().filter(|_| self.is_request)?;
        Some(i16::from_be_bytes(*key))
    }
}

pub(crate) type Matches = Box<dyn FnMut(&Message<'_>) -> bool + Send>;

pub(crate) struct Filter {
    pub matches: Matches,
    pub caught: watch::Sender<usize>,
}

/// Follows the message boundaries in one direction of a connection.
#[derive(Default)]
pub(crate) struct Framer {
    /// The start of the current message, prefix included.
    shown: Vec<u8>,
    seen_bytes: usize,
}

impl Framer {
    fn missing_bytes(&self) -> usize {
        let prefix = self.shown.first_chunk().copied();
        PREFIX_BYTES + prefix.map_or(0, u32::from_be_bytes) as usize - self.seen_bytes
    }

    /// Takes bytes up to the end of the current message, and returns that if it is whole.
    pub fn feed(&mut self, bytes: &mut &[u8]) -> Option<&[u8]> {
        if self.missing_bytes() == 0 {
            self.shown.clear();
            self.seen_bytes = 0;
        }
        while !bytes.is_empty() && self.missing_bytes() > 0 {
            let taken;
            (taken, *bytes) = bytes.split_at(self.missing_bytes().min(bytes.len()));
            let room = PREFIX_BYTES + SHOWN_BYTES_MAX - self.shown.len();
            self.shown
                .extend_from_slice(&taken[..taken.len().min(room)]);
            self.seen_bytes += taken.len();
        }
        (self.missing_bytes() == 0).then(|| &self.shown[PREFIX_BYTES..])
    }
}
