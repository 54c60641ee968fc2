//! Reads standard input as lines of bytes, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result};
use tokio::sync::mpsc;

const READ_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    /// Counted from 1.
    pub number: u64,
    /// Absent if the line was too long to keep.
    pub bytes: Option<Vec<u8>>,
}

/// The lines that could be read without waiting for more input.
pub struct Chunk {
    pub lines: Vec<Line>,
    /// An error ends the input.
    pub outcome: Result<()>,
}

pub fn read_ahead(line_bytes_max: usize, chunks_max: usize) -> Result<mpsc::Receiver<Chunk>> {
    let (sender, receiver) = mpsc::channel(chunks_max);
    let read = move || {
        split(io::stdin(), line_bytes_max, |chunk| {
            sender.blocking_send(chunk).is_ok()
        })
    };
    std::thread::Builder::new()
        .spawn(read)
        .context("cannot start a thread")?;
    Ok(receiver)
}

/// Goes on until the input ends or `deliver` returns false.
fn split(input: impl Read, line_bytes_max: usize, mut deliver: impl FnMut(Chunk) -> bool) {
    let mut input = BufReader::with_capacity(READ_BYTES, input);
    let mut lines = Vec::new();
    for number in 1.. {
        let outcome = match read_line(&mut input, number, line_bytes_max) {
            Ok(None) => return,
            Ok(Some(line)) => {
                lines.push(line);
                if input.buffer().contains(&b'\n') {
                    continue;
                }
                Ok(())
            }
            Err(error) => {
                Err(error).context(format!("cannot read line {number} of standard input"))
            }
        };
        let has_failed = outcome.is_err();
        let lines = std::mem::take(&mut lines);
        if !deliver(Chunk { lines, outcome }) || has_failed {
            return;
        }
    }
}

fn read_line(input: &mut impl BufRead, number: u64, bytes_max: usize) -> io::Result<Option<Line>> {
    let mut bytes = Vec::new();
    let with_ending = bytes_max + b"\r\n".len();
    let read = input
        .take(with_ending as u64)
        .read_until(b'\n', &mut bytes)?;
    if read == 0 {
        return Ok(None);
    }

    if bytes.pop_if(|last| *last == b'\n').is_some() {
        bytes.pop_if(|last| *last == b'\r');
    } else if read == with_ending {
        input.skip_until(b'\n')?;
    }
    let bytes = (bytes.len() <= bytes_max).then_some(bytes);
    Ok(Some(Line { number, bytes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(input: &[u8]) -> Vec<Option<Vec<u8>>> {
        let mut lines = Vec::new();
        split(input, 4, |chunk| {
            lines.extend(chunk.lines.into_iter().map(|line| line.bytes));
            true
        });
        lines
    }

    #[test]
    fn lines_keep_every_byte_but_their_ending() {
        let expected = [&b"a\rb"[..], b"", b"\xff\0 ", b"four", b"last"];
        assert_eq!(
            lines_of(b"a\rb\n\n\xff\0 \nfour\r\nlast"),
            expected.map(|line| Some(line.to_vec()))
        );
    }

    #[test]
    fn a_long_line_costs_only_itself() {
        let next = Some(b"next".to_vec());
        assert_eq!(
            lines_of(b"fives\nnext\nmuch too long\nnext\nfives"),
            [None, next.clone(), None, next, None]
        );
    }
}
