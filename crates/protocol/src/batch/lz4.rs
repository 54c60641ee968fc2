//! Reads an LZ4 frame, if it is one that every consumer can read.
//!
//! Java's consumer takes less than the format allows: one frame, of independent blocks,
//! without a dictionary. General decoders take more, and size their buffers by the header.

use bytes::Buf;
use twox_hash::XxHash32;

use super::BatchError;

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4D, 0x18];

const VERSION_1: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const DICTIONARY: u8 = 1;

/// In a block's length, it says that the block is not compressed.
const STORED: u32 = 1 << 31;

const MATCH_BYTES_MIN: usize = 4;
/// How many literals follow a block's last match.
const LAST_LITERALS_MIN: usize = 5;
/// No match starts this close to the greatest size of a block.
const LAST_MATCH_MARGIN: usize = 12;

const CUT_SHORT: BatchError = BatchError::Invalid("its lz4 frame is cut short");
const BAD_BLOCK: BatchError = BatchError::Invalid("an lz4 block is malformed");
const BAD_HEADER: BatchError = BatchError::Invalid("its lz4 frame's header is malformed");

struct Header {
    flags: u8,
    block_bytes_max: usize,
    content_size: Option<u64>,
}

pub(super) fn inflate(mut body: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    let header = read_header(&mut body)?;
    let (mut plain, mut has_ended) = (Vec::new(), false);
    while let length @ 1.. = body.try_get_u32_le().map_err(|_| CUT_SHORT)? {
        let block = body.split_off(..(length & !STORED) as usize);
        let block = block.ok_or(CUT_SHORT)?;
        // Java takes an empty block for the end mark.
        if has_ended || block.len() > header.block_bytes_max {
            return Err(BAD_BLOCK);
        }
        has_ended = block.is_empty();
        if header.flags & BLOCK_CHECKSUMS != 0 {
            check_sum(&mut body, block)?;
        }

        let (start, is_stored) = (plain.len(), length & STORED != 0);
        let size = if is_stored {
            block.len()
        } else {
            inflated_size(block, header.block_bytes_max).ok_or(BAD_BLOCK)?
        };
        if size > limit - start {
            return Err(BatchError::InflatesTooFar(limit));
        }
        if is_stored {
            plain.extend(block);
        } else {
            plain.resize(start + size, 0);
            lz4_flex::block::decompress_into(block, &mut plain[start..]).map_err(|_| BAD_BLOCK)?;
        }
    }

    if header.flags & CONTENT_CHECKSUM != 0 {
        check_sum(&mut body, &plain)?;
    }
    let size = plain.len() as u64;
    if header.content_size.is_some_and(|stated| stated != size) {
        return Err(BAD_HEADER);
    }
    if !body.is_empty() {
        return Err(BatchError::Invalid("bytes follow its lz4 frame"));
    }
    Ok(plain)
}

fn read_header(body: &mut &[u8]) -> Result<Header, BatchError> {
    let descriptor = body.strip_prefix(&MAGIC).ok_or(BatchError::Invalid(
        "its records do not begin with the magic of an lz4 frame",
    ))?;
    let &[flags, block_size_id] = descriptor.first_chunk().ok_or(CUT_SHORT)?;
    if flags & INDEPENDENT_BLOCKS == 0 || flags & DICTIONARY != 0 {
        return Err(BatchError::Invalid(
            "its lz4 frame has linked blocks or a dictionary, which Java's consumer cannot read",
        ));
    }
    let options = BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
    if flags & !options != VERSION_1 | INDEPENDENT_BLOCKS {
        return Err(BAD_HEADER);
    }
    let block_bytes_max = match block_size_id {
        0x40 => 64 << 10,
        0x50 => 256 << 10,
        0x60 => 1 << 20,
        0x70 => 4 << 20,
        _ => return Err(BAD_HEADER),
    };

    *body = &descriptor[2..];
    let content_size = (flags & CONTENT_SIZE != 0).then(|| body.try_get_u64_le());
    let content_size = content_size.transpose().map_err(|_| CUT_SHORT)?;
    let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - body.len()]);
    if *body.split_off_first().ok_or(CUT_SHORT)? != (hash >> 8) as u8 {
        return Err(BAD_HEADER);
    }
    Ok(Header {
        flags,
        block_bytes_max,
        content_size,
    })
}

fn check_sum(body: &mut &[u8], covered: &[u8]) -> Result<(), BatchError> {
    if body.try_get_u32_le().map_err(|_| CUT_SHORT)? != XxHash32::oneshot(0, covered) {
        return Err(BatchError::Invalid("an lz4 checksum does not match"));
    }
    Ok(())
}

/// Adds up a block's literals and matches. `None` if the block breaks the format's rules
/// for its end, on which Java's decoder insists and `lz4_flex` does not.
fn inflated_size(mut block: &[u8], size_max: usize) -> Option<usize> {
    let (mut size, mut last_literals_min) = (0, 1);
    loop {
        let token = *block.split_off_first()?;
        let literals = read_length(token >> 4, &mut block)?;
        block = block.get(literals..)?;
        size += literals;
        if block.is_empty() {
            return (literals >= last_literals_min && size <= size_max).then_some(size);
        }
        if block.try_get_u16_le().ok()? == 0 || size + LAST_MATCH_MARGIN > size_max {
            return None;
        }
        size += MATCH_BYTES_MIN + read_length(token & 0xF, &mut block)?;
        last_literals_min = LAST_LITERALS_MIN;
    }
}

/// A length goes on in the next byte for as long as each part has its greatest value.
fn read_length(nibble: u8, block: &mut &[u8]) -> Option<usize> {
    let (mut length, mut goes_on) = (usize::from(nibble), nibble == 0xF);
    while goes_on {
        let part = *block.split_off_first()?;
        length += usize::from(part);
        goes_on = part == u8::MAX;
    }
    Some(length)
}
