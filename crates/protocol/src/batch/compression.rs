//! Bounded decompression of a batch's records, and compression for compaction.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use bytes::Buf;
use flate2::bufread::{GzDecoder, MultiGzDecoder};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::{BatchError, lz4};

/// The most that one batch may decompress to.
pub const INFLATED_BYTES_MAX: usize = 128 << 20;

/// Java's clients frame snappy blocks behind this magic and two version numbers.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_HEADER_BYTES: usize = XERIAL_MAGIC.len() + XERIAL_VERSIONS.len();
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

/// Snappy's densest element makes 64 bytes of 3.
const SNAPPY_RATIO_MAX: usize = 22;

/// Producers send one gzip member or zstd frame. Each costs a fresh decoder, whatever it
/// holds, and thousands of empty members overflow the stack of Java's consumer.
const FRAMES_MAX: usize = 256;

const UNREADABLE: BatchError = BatchError::Invalid("its records do not decompress");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Compression {
    /// What stands for it in a batch's attributes.
    pub(super) fn id(self) -> i16 {
        self as i16
    }

    pub(super) fn from_id(id: i16) -> Result<Self, BatchError> {
        let known = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        let codec = known.get(id as usize).copied();
        codec.ok_or(BatchError::Invalid("its compression codec is unknown"))
    }

    /// Takes only what every consumer can read. It stops within a block of `limit`.
    pub(super) fn inflate(self, body: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, BatchError> {
        let plain = match self {
            Self::None => return Ok(Cow::Borrowed(body)),
            Self::Gzip => inflate_frames(body, limit, inflate_gzip_member),
            Self::Snappy => inflate_snappy(body, limit),
            Self::Lz4 => lz4::inflate(body, limit),
            Self::Zstd => inflate_frames(body, limit, inflate_zstd_frame),
        };
        plain.map(Cow::Owned)
    }

    /// A log may also hold forms that earlier releases took from producers.
    pub(super) fn inflate_stored(
        self,
        body: &[u8],
        limit: usize,
    ) -> Result<Cow<'_, [u8]>, BatchError> {
        let refusal = match self.inflate(body, limit) {
            Err(refusal @ BatchError::Invalid(_)) => refusal,
            inflated => return inflated,
        };
        let mut plain = Vec::new();
        match self {
            Self::Gzip => read_all(MultiGzDecoder::new(body), &mut plain, limit)?,
            Self::Lz4 => read_all(FrameDecoder::new(body), &mut plain, limit)?,
            Self::Zstd => {
                let decoder = zstd::Decoder::with_buffer(body).map_err(|_| UNREADABLE)?;
                read_all(decoder, &mut plain, limit)?
            }
            Self::None | Self::Snappy => return Err(refusal),
        }
        Ok(Cow::Owned(plain))
    }

    /// Appends `plain` to `output`, in the form that Java's producer sends.
    pub(super) fn deflate(self, plain: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => output.extend(plain),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(output, Default::default());
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                output.extend([XERIAL_MAGIC, XERIAL_VERSIONS].concat());
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let block = snap::raw::Encoder::new().compress_vec(block)?;
                    output.extend((block.len() as u32).to_be_bytes());
                    output.extend(block);
                }
            }
            Self::Lz4 => {
                let frame = FrameInfo::new().block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(frame, output);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Zstd => output.extend(zstd::bulk::compress(plain, 0)?),
        }
        Ok(())
    }
}

/// `inflate_one` takes a frame off the front of the body, and appends what it holds.
fn inflate_frames(
    mut body: &[u8],
    limit: usize,
    inflate_one: impl Fn(&mut &[u8], &mut Vec<u8>, usize) -> Result<(), BatchError>,
) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::with_capacity((body.len() * 4).min(limit));
    for _ in 0..FRAMES_MAX {
        inflate_one(&mut body, &mut plain, limit)?;
        if body.is_empty() {
            return Ok(plain);
        }
    }
    Err(BatchError::Invalid(
        "its records are compressed in more than 256 separate pieces",
    ))
}

fn inflate_gzip_member(
    body: &mut &[u8],
    plain: &mut Vec<u8>,
    limit: usize,
) -> Result<(), BatchError> {
    read_all(GzDecoder::new(body), plain, limit)
}

fn inflate_zstd_frame(
    body: &mut &[u8],
    plain: &mut Vec<u8>,
    limit: usize,
) -> Result<(), BatchError> {
    let size = zstd::zstd_safe::find_frame_compressed_size(body).map_err(|_| UNREADABLE)?;
    let frame = body.split_off(..size).ok_or(UNREADABLE)?;
    // Given a whole frame at once, zstd may ignore its window, which consumers do not.
    let (front, back) = frame.split_at(size.saturating_sub(1));
    let decoder = zstd::Decoder::with_buffer(Read::chain(front, back));
    read_all(decoder.map_err(|_| UNREADABLE)?, plain, limit)
}

/// Appends to `plain`, which may grow to `limit`.
fn read_all(decoder: impl Read, plain: &mut Vec<u8>, limit: usize) -> Result<(), BatchError> {
    let mut bounded = decoder.take((limit - plain.len()) as u64);
    bounded.read_to_end(plain).map_err(|_| UNREADABLE)?;
    match bounded.into_inner().read(&mut [0]) {
        Ok(0) => Ok(()),
        Ok(_) => Err(BatchError::InflatesTooFar(limit)),
        Err(_) => Err(UNREADABLE),
    }
}

fn inflate_snappy(body: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::new();
    let mut inflate_block = |block: &[u8]| {
        let start = plain.len();
        let end = start + snap::raw::decompress_len(block).map_err(|_| UNREADABLE)?;
        if end > limit {
            return Err(BatchError::InflatesTooFar(limit));
        }
        if end - start > block.len() * SNAPPY_RATIO_MAX {
            return Err(UNREADABLE);
        }
        plain.resize(end, 0);
        let inflated = snap::raw::Decoder::new().decompress(block, &mut plain[start..]);
        inflated.map(drop).map_err(|_| UNREADABLE)
    };

    if body.starts_with(XERIAL_MAGIC) {
        let mut blocks = body.get(XERIAL_HEADER_BYTES..).ok_or(UNREADABLE)?;
        while !blocks.is_empty() {
            let length = blocks.try_get_u32().map_err(|_| UNREADABLE)? as usize;
            inflate_block(blocks.split_off(..length).ok_or(UNREADABLE)?)?;
        }
    } else {
        inflate_block(body)?;
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compressed_forms(plain: &[u8]) -> Vec<(Compression, Vec<u8>)> {
        let deflate = |id| {
            let (codec, mut body) = (Compression::from_id(id).unwrap(), Vec::new());
            codec.deflate(plain, &mut body).unwrap();
            (codec, body)
        };
        let raw_snappy = snap::raw::Encoder::new().compress_vec(plain).unwrap();
        (1..=4)
            .map(deflate)
            .chain([(Compression::Snappy, raw_snappy)])
            .collect()
    }

    #[test]
    fn every_codec_inflates_up_to_the_limit_and_no_further() {
        let plain = b"paid ".repeat(20_000);
        for (codec, body) in compressed_forms(&plain) {
            assert_eq!(
                codec.inflate(&body, plain.len()).unwrap(),
                plain,
                "{codec:?}"
            );
            let refused = codec.inflate(&body, plain.len() - 1);
            assert_eq!(refused, Err(BatchError::InflatesTooFar(plain.len() - 1)));
            assert!(codec.inflate(&body[..body.len() / 2], plain.len()).is_err());
        }
    }
}
