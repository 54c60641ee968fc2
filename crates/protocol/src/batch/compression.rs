//! Bounded decompression of a batch's records, and compression for compaction.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use bytes::Buf;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::BatchError;

/// The most that one batch may decompress to.
pub const INFLATED_BYTES_MAX: usize = 128 << 20;

/// Java's clients frame snappy blocks behind this magic and two version numbers.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: &[u8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_HEADER_BYTES: usize = XERIAL_MAGIC.len() + XERIAL_VERSIONS.len();
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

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
    pub(super) fn from_id(id: i16) -> Result<Self, BatchError> {
        let known = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        let codec = known.get(id as usize).copied();
        codec.ok_or(BatchError::Invalid("its compression codec is unknown"))
    }

    pub(super) fn inflate(self, body: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, BatchError> {
        let plain = match self {
            Self::None => return Ok(Cow::Borrowed(body)),
            Self::Gzip => read_all(flate2::bufread::MultiGzDecoder::new(body), body, limit),
            Self::Snappy => inflate_snappy(body, limit),
            Self::Lz4 => read_all(FrameDecoder::new(body), body, limit),
            Self::Zstd => {
                let decoder = zstd::Decoder::with_buffer(body).map_err(|_| UNREADABLE)?;
                read_all(decoder, body, limit)
            }
        };
        plain.map(Cow::Owned)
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

fn read_all(decoder: impl Read, body: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    let mut plain = Vec::with_capacity((body.len() * 4).min(limit));
    let mut bounded = decoder.take(limit as u64);
    bounded.read_to_end(&mut plain).map_err(|_| UNREADABLE)?;
    match bounded.into_inner().read(&mut [0]) {
        Ok(0) => Ok(plain),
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
