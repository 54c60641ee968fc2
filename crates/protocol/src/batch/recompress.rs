//! Writes a producer's batch anew in its topic's codec.
//!
//! The records are taken as they are, byte for byte. Of the header, only the codec, the length and
//! the checksum change, so the producer, its sequence, its transaction and every timestamp stay.

use std::io::{self, Write};

use ::lz4::liblz4::BlockChecksum;
use ::lz4::{BlockMode, BlockSize, ContentChecksum, EncoderBuilder};
use bytes::{Bytes, BytesMut};
use flate2::write::GzEncoder;

use super::header::COMPRESSION_BITS;
use super::{BatchError, BatchHeader, Compression, HEADER_BYTES, INFLATED_BYTES_MAX};

/// At this level Kafka uses lz4's fast compressor, and at any other the thorough one.
const LZ4_FAST_LEVEL: i32 = 9;

/// Above this level, zstd's tables grow with the input to most of a gigabyte.
const ZSTD_BOUNDED_LEVEL_MAX: i32 = 19;
const ZSTD_BOUNDED_WINDOW_BYTES: usize = 8 << 20;

/// A codec, and how hard it tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    compression: Compression,
    level: i32,
}

impl Codec {
    /// `level` means what it does in Kafka's setting for that codec. Snappy has none.
    pub fn new(compression: Compression, level: i32) -> Self {
        Self { compression, level }
    }

    pub fn compression(self) -> Compression {
        self.compression
    }

    /// The batch with this header and these uncompressed records.
    pub(super) fn rewrite(
        self,
        mut header: BatchHeader,
        plain: &[u8],
        batch_bytes_max: usize,
    ) -> Result<(BatchHeader, BytesMut), BatchError> {
        // Compaction and searches could not read it again.
        if plain.len() > INFLATED_BYTES_MAX {
            return Err(BatchError::InflatesTooFar(INFLATED_BYTES_MAX));
        }
        let check_size = |size, limit| match size > limit {
            true => Err(BatchError::TooLarge { size, limit }),
            false => Ok(()),
        };
        if self.compression == Compression::None {
            check_size(HEADER_BYTES + plain.len(), batch_bytes_max)?;
        }

        let mut bytes = vec![0; HEADER_BYTES];
        let deflated = self.deflate(plain, &mut bytes);
        deflated.map_err(|_| BatchError::Invalid("its records do not compress"))?;
        check_size(bytes.len(), batch_bytes_max)?;

        header.size = bytes.len();
        header.attributes = header.attributes & !COMPRESSION_BITS | self.compression.id();
        header.crc = header.write(&mut bytes);
        // The log keeps its latest batches in memory, and counts them by their length.
        let bytes = BytesMut::from(Bytes::from(bytes.into_boxed_slice()));
        Ok((header, bytes))
    }

    fn deflate(self, plain: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        match (self.compression, self.level) {
            (Compression::Gzip, level @ 1..=9) => {
                let mut encoder = GzEncoder::new(output, flate2::Compression::new(level as u32));
                encoder.write_all(plain)?;
                encoder.finish().map(drop)
            }
            (Compression::Lz4, level @ 1..) if level != LZ4_FAST_LEVEL => {
                let mut encoder = EncoderBuilder::new()
                    .level(level as u32)
                    .block_size(BlockSize::Max64KB)
                    .block_mode(BlockMode::Independent)
                    .block_checksum(BlockChecksum::NoBlockChecksum)
                    .checksum(ContentChecksum::NoChecksum)
                    .build(output)?;
                encoder.write_all(plain)?;
                encoder.finish().1
            }
            (Compression::Zstd, mut level) => {
                if plain.len() > ZSTD_BOUNDED_WINDOW_BYTES {
                    level = level.min(ZSTD_BOUNDED_LEVEL_MAX);
                }
                let mut encoder = zstd::Encoder::new(output, level)?;
                encoder.set_pledged_src_size(Some(plain.len() as u64))?;
                encoder.write_all(plain)?;
                encoder.finish().map(drop)
            }
            (compression, _) => compression.deflate(plain, output),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Compression::{Gzip, Lz4, Snappy, Zstd};
    use crate::batch::{Batch, BatchBuilder, Producer, Rules, StoredForm, ValidBatch};

    const PRODUCER: Producer = Producer {
        id: 7,
        epoch: 2,
        sequence: 40,
    };

    fn orders() -> BytesMut {
        let mut builder = BatchBuilder::new(1000);
        for number in 0..3000u32 {
            let value = format!("order {} was paid by {}", number * number, number % 97);
            builder.push(Some(&number.to_be_bytes()), Some(value.as_bytes()));
        }
        builder.finish_transactional(PRODUCER)
    }

    fn store(bytes: BytesMut, codec: Codec, rules: &Rules) -> Result<BytesMut, BatchError> {
        let form = StoredForm {
            codec: Some(codec),
            ..StoredForm::default()
        };
        let stored = ValidBatch::produced(bytes, true, rules, form, &mut { INFLATED_BYTES_MAX });
        let stored = stored.map_err(|rejection| rejection.error)?;
        assert_eq!(BatchHeader::parse(&stored.bytes), Ok(stored.header));
        Ok(stored.bytes)
    }

    fn convert(bytes: BytesMut, compression: Compression, level: i32) -> BytesMut {
        store(bytes, Codec::new(compression, level), &Rules::default()).unwrap()
    }

    #[test]
    fn a_batch_that_has_been_through_any_two_codecs_comes_back_byte_for_byte() {
        let codecs = [Compression::None, Gzip, Snappy, Lz4, Zstd];
        let sent = orders();
        for (first, second) in codecs.into_iter().flat_map(|a| codecs.map(|b| (a, b))) {
            let stored = convert(convert(sent.clone(), first, 3), second, 3);
            let header = Batch::first(&stored).unwrap().header;
            assert_eq!(header.compression(), Ok(second));
            assert!(header.is_transactional() && header.producer == Some(PRODUCER));
            assert!(convert(stored, Compression::None, 0) == sent);
        }
    }

    #[test]
    fn a_higher_level_makes_a_smaller_batch_but_never_a_second_compression() {
        for (compression, low, high) in [(Gzip, 1, 9), (Lz4, 9, 17), (Zstd, -100, 12)] {
            let quick = convert(orders(), compression, low);
            assert!(convert(orders(), compression, high).len() < quick.len());
            assert!(convert(quick.clone(), compression, high) == quick);
        }
    }

    #[test]
    fn the_size_limit_holds_before_and_after() {
        let (plain, small) = (orders(), convert(orders(), Zstd, 3));
        let rules = Rules {
            batch_bytes_max: small.len(),
            ..Rules::default()
        };
        for (sent, compression) in [
            (&plain, Zstd),
            (&small, Compression::None),
            (&small, Snappy),
        ] {
            let stored = store(sent.clone(), Codec::new(compression, 3), &rules);
            assert!(matches!(stored, Err(BatchError::TooLarge { .. })));
        }
    }

    #[test]
    fn the_leaders_timestamp_is_under_the_new_checksum() {
        let rules = Rules {
            log_append_time: Some(5),
            ..Rules::default()
        };
        let stored = store(orders(), Codec::new(Lz4, 9), &rules).unwrap();
        let batch = Batch::first(&stored).unwrap();
        assert_eq!(batch.verify(), Ok(()));
        let records = batch.records(INFLATED_BYTES_MAX).unwrap();
        assert!(records.iter().all(|it| it.unwrap().timestamp == 5));
    }
}
