//! Compressed forms at the edge of what each codec allows. A batch is taken only if Java's
//! consumer can read it, since one that it cannot would stop it for good.

use std::io::Write;

use bytes::BytesMut;
use flate2::write::{DeflateEncoder, GzEncoder};
use highwater_protocol::batch::{
    Batch, BatchBuilder, BatchError, HEADER_BYTES, INFLATED_BYTES_MAX, Rules, ValidBatch, crc32c,
};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

const GZIP: u8 = 1;
const SNAPPY: u8 = 2;
const LZ4: u8 = 3;
const ZSTD: u8 = 4;

const TAKEN: bool = true;
const REFUSED: bool = false;

type Form = (&'static str, bool, Vec<u8>);

/// A batch of one record that fills two lz4 blocks, and ends in a run of zeros.
fn uncompressed() -> BytesMut {
    let mut builder = BatchBuilder::new(0);
    builder.push(None, Some(&[0; 100_000]));
    builder.finish(None)
}

fn batch_with(codec: u8, body: &[u8]) -> BytesMut {
    let mut batch = uncompressed();
    batch.truncate(HEADER_BYTES);
    batch.extend(body);
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[22] = codec;
    let checksum = crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    batch
}

fn check(codec: u8, forms: impl FnOnce(&[u8]) -> Vec<Form>) {
    let plain = uncompressed().split_off(HEADER_BYTES);
    let mut misjudged = Vec::new();
    for (name, is_taken, body) in forms(&plain) {
        let batch = batch_with(codec, &body);
        let validate = |mut budget| ValidBatch::new(batch.clone(), &Rules::default(), &mut budget);
        if validate(INFLATED_BYTES_MAX).is_ok() != is_taken {
            misjudged.push(name);
        } else if is_taken {
            assert!(validate(plain.len()).is_ok(), "{name}");
            let short = plain.len() - 1;
            let refusal = validate(short).err();
            assert_eq!(refusal, Some(BatchError::InflatesTooFar(short)), "{name}");
        }
    }
    assert_eq!(misjudged, [""; 0]);
}

fn join(parts: &[&[u8]]) -> Vec<u8> {
    parts.concat()
}

fn flipped(bytes: &[u8], position: usize, bits: u8) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[position] ^= bits;
    bytes
}

fn lz4(frame: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn lz4_block(block: &[u8]) -> Vec<u8> {
    join(&[&(block.len() as u32).to_le_bytes(), block])
}

/// A block of `plain`, which ends in zeros: a few literals, one match, and `last` literals.
fn lz4_block_ending_in(last: usize, plain: &[u8]) -> Vec<u8> {
    let beyond_token = plain.len() - 14 - last - 4 - 15;
    let mut block = join(&[&[0xEF], &plain[..14], &[1, 0]]);
    block.extend(vec![255; beyond_token / 255]);
    block.extend([(beyond_token % 255) as u8, (last as u8) << 4]);
    block.extend(vec![0; last]);
    lz4_block(&block)
}

#[test]
#[rustfmt::skip]
fn lz4_is_one_whole_frame_of_independent_blocks() {
    check(LZ4, |plain| {
        let small = || FrameInfo::new().block_size(BlockSize::Max64KB);
        let usual = lz4(small(), plain);
        let (header, blocks) = usual[..usual.len() - 4].split_at(7);
        let summed = lz4(small().content_checksum(true), plain);
        let block_summed = lz4(small().block_checksums(true), plain);
        let large = lz4(FrameInfo::new().block_size(BlockSize::Max4MB), plain);
        let whole = lz4_block(&lz4_flex::block::compress(plain));
        let (front, back) = plain.split_at(50_000);
        let stored = |part: &[u8]| flipped(&lz4_block(part), 3, 0x80);
        let end = &[0; 4];
        vec![
            ("usual", TAKEN, usual.clone()),
            ("large blocks", TAKEN, large.clone()),
            ("stored blocks", TAKEN, join(&[header, &stored(front), &stored(back), end])),
            ("content size", TAKEN, lz4(small().content_size(Some(plain.len() as u64)), plain)),
            ("content checksum", TAKEN, summed.clone()),
            ("block checksums", TAKEN, block_summed.clone()),
            ("empty last block", TAKEN, join(&[header, blocks, &stored(&[]), end])),
            ("five last literals", TAKEN, join(&[&large[..7], &lz4_block_ending_in(5, plain), end])),
            ("one last literal", REFUSED, join(&[&large[..7], &lz4_block_ending_in(1, plain), end])),
            ("linked blocks", REFUSED, lz4(small().block_mode(BlockMode::Linked), plain)),
            ("legacy magic", REFUSED, join(&[&[0x02, 0x21, 0x4C, 0x18], &whole])),
            ("no end mark", REFUSED, join(&[header, blocks])),
            ("half an end mark", REFUSED, join(&[header, blocks, &[0; 2]])),
            ("empty first block", REFUSED, join(&[header, &stored(&[]), blocks, end])),
            ("oversized block", REFUSED, join(&[header, &whole, end])),
            ("dictionary id", REFUSED, join(&[&flipped(&header[..6], 4, 1), &[1, 0, 0, 0], &usual[6..]])),
            ("wrong header checksum", REFUSED, flipped(&usual, 6, 1)),
            ("wrong block checksum", REFUSED, flipped(&block_summed, block_summed.len() - 5, 1)),
            ("wrong content checksum", REFUSED, flipped(&summed, summed.len() - 1, 1)),
            ("two frames", REFUSED, join(&[&lz4(small(), front), &lz4(small(), back)])),
            ("skippable frame", REFUSED, join(&[&[0x50, 0x2A, 0x4D, 0x18], end, &usual])),
            ("trailing bytes", REFUSED, join(&[&usual, b"tail"])),
        ]
    });
}

#[test]
fn lz4_that_an_earlier_release_stored_can_still_be_compacted() {
    let plain = uncompressed().split_off(HEADER_BYTES);
    let linked = lz4(FrameInfo::new().block_mode(BlockMode::Linked), &plain);
    let stored = batch_with(LZ4, &linked);
    let records = Batch::first(&stored).unwrap().records(INFLATED_BYTES_MAX);
    assert_eq!(records.unwrap().iter().flatten().count(), 1);
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// Deflates `plain`, taking its bytes 3 to 5, which are zeros, from before its start.
fn deflate_after_zeros(plain: &[u8]) -> Vec<u8> {
    let stored_block_of_three = [0, 3, 0, !3, !0];
    let match_at_distance_seven = [0x02, 0x52, 0, 0, 0, 0, !0, !0];
    let front = join(&[
        &stored_block_of_three,
        &plain[..3],
        &match_at_distance_seven,
    ]);
    let mut encoder = DeflateEncoder::new(front, Default::default());
    encoder.write_all(&plain[6..]).unwrap();
    encoder.finish().unwrap()
}

#[test]
#[rustfmt::skip]
fn gzip_is_a_few_whole_members() {
    check(GZIP, |plain| {
        let (usual, (front, back)) = (gzip(plain), plain.split_at(50_000));
        let (header, trailer) = (&usual[..10], &usual[usual.len() - 8..]);
        vec![
            ("usual", TAKEN, usual.clone()),
            ("file name", TAKEN, join(&[&flipped(header, 3, 8), b"name\0", &usual[10..]])),
            ("two members", TAKEN, join(&[&gzip(front), &gzip(back)])),
            ("empty member", TAKEN, join(&[&gzip(&[]), &usual])),
            ("endless empty members", REFUSED, join(&[&gzip(&[]).repeat(40_000), &usual])),
            ("match before the start", REFUSED, join(&[header, &deflate_after_zeros(plain), trailer])),
            ("no trailer", REFUSED, usual[..usual.len() - 8].to_vec()),
            ("wrong checksum", REFUSED, flipped(&usual, usual.len() - 8, 1)),
            ("wrong size", REFUSED, flipped(&usual, usual.len() - 4, 1)),
            ("wrong header checksum", REFUSED, join(&[&flipped(header, 3, 2), &[0, 0], &usual[10..]])),
            ("trailing bytes", REFUSED, join(&[&usual, b"tail"])),
        ]
    });
}

#[test]
#[rustfmt::skip]
fn snappy_is_one_raw_block_or_xerials_framing() {
    check(SNAPPY, |plain| {
        let raw = |part: &[u8]| snap::raw::Encoder::new().compress_vec(part).unwrap();
        let chunk = |block: &[u8]| join(&[&(block.len() as u32).to_be_bytes(), block]);
        let header = |version: [u8; 4]| join(&[b"\x82SNAPPY\0", &version, &version]);
        let (first, whole) = (header([0, 0, 0, 1]), raw(plain));
        let chunks: Vec<_> = plain.chunks(32 << 10).flat_map(|part| chunk(&raw(part))).collect();
        let padded = join(&[&flipped(&whole[..3], 2, 0x80), &[0x80, 0x80, 0], &whole[3..]]);
        let mut framed = snap::write::FrameEncoder::new(Vec::new());
        framed.write_all(plain).unwrap();
        vec![
            ("raw", TAKEN, whole.clone()),
            ("xerial", TAKEN, join(&[&first, &chunks])),
            ("one long chunk", TAKEN, join(&[&first, &chunk(&whole)])),
            ("empty chunk", TAKEN, join(&[&first, &chunk(&raw(&[])), &chunks])),
            ("little-endian version", TAKEN, join(&[&header([1, 0, 0, 0]), &chunks])),
            ("version 0", TAKEN, join(&[&header([0; 4]), &chunks])),
            ("negative version", TAKEN, join(&[&header([255; 4]), &chunks])),
            ("chunk of no bytes", REFUSED, join(&[&first, &chunk(&[]), &chunks])),
            ("padded length", REFUSED, padded),
            ("snappy's own framing", REFUSED, framed.into_inner().unwrap()),
            ("raw with trailing bytes", REFUSED, join(&[&whole, b"tail"])),
            ("xerial with trailing bytes", REFUSED, join(&[&first, &chunks, b"ta"])),
        ]
    });
}

#[test]
#[rustfmt::skip]
fn zstd_is_a_few_whole_frames_with_a_window_of_128_mib_at_most() {
    check(ZSTD, |plain| {
        let sized = |part: &[u8]| zstd::bulk::compress(part, 0).unwrap();
        let (usual, (front, back)) = (sized(plain), plain.split_at(50_000));
        let streamed = zstd::encode_all(plain, 0).unwrap();
        let last_raw_block = ((plain.len() as u32) << 3 | 1).to_le_bytes();
        let (magic, blocks) = (&usual[..4], &join(&[&last_raw_block[..3], plain]));
        let window = |log: u8| (log - 10) << 3;
        let size = &(plain.len() as u32).to_le_bytes();
        let skippable = &[0x50, 0x2A, 0x4D, 0x18, 1, 0, 0, 0, 9];
        vec![
            ("usual", TAKEN, usual.clone()),
            ("streamed", TAKEN, streamed.clone()),
            ("two frames", TAKEN, join(&[&sized(front), &sized(back)])),
            ("empty last frame", TAKEN, join(&[&usual, &sized(&[])])),
            ("skippable frames", TAKEN, join(&[skippable, &usual, skippable])),
            ("largest window", TAKEN, join(&[magic, &[0, window(27)], blocks])),
            ("larger window", REFUSED, join(&[magic, &[0, window(28)], blocks])),
            ("larger window and a size", REFUSED, join(&[magic, &[0x80, window(28)], size, blocks])),
            ("block beyond its window", REFUSED, join(&[magic, &[0x80, window(10)], size, blocks])),
            ("dictionary id", REFUSED, join(&[magic, &[1, window(20), 7], blocks])),
            ("no checksum after all", REFUSED, join(&[magic, &[4, window(20)], blocks])),
            ("half a second frame", REFUSED, join(&[&usual, &usual[..7]])),
            ("trailing bytes", REFUSED, join(&[&usual, b"tail"])),
        ]
    });
}
