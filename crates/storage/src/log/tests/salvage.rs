//! What recovery does with a bad batch beyond `log.state`.

use super::*;

const BATCHES: i64 = 12;

/// A log of one segment that was never flushed, and the batches in it.
fn unflushed(committed: i64) -> (Fixture, Vec<Vec<u8>>) {
    let mut fixture = Fixture::with_batches(0);
    (0..BATCHES).for_each(|number| fixture.append(2, number));
    fixture.write_manifest_at(Offset(committed));
    let written = fixture.bytes();
    let written = batches(&written).map(|batch| batch.unwrap().bytes.to_vec());
    let written = written.collect();
    (fixture, written)
}

fn copies(fixture: &Fixture) -> Vec<Vec<u8>> {
    let paths = fixture.files(".damaged-1");
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

#[test]
fn a_flipped_bit_costs_no_other_batch_though_nothing_was_checkpointed() {
    let (mut fixture, sound) = unflushed(0);
    let path = &fixture.files(".log")[0];
    for bit in 0..sound[2].len() * 8 {
        let mut content = sound.clone();
        content[2][bit / 8] ^= 1 << (bit % 8);
        fs::write(path, content.concat()).unwrap();
        fixture.restart();

        assert_eq!(fixture.log.end(), Offset(2 * BATCHES), "bit {bit}");
        assert_eq!(fixture.log.last_epoch(), Some(LeaderEpoch(2)), "bit {bit}");
        assert_eq!(fixture.log.damaged_segments(), [Offset(0)], "bit {bit}");
        assert_eq!(fs::read(path).unwrap(), content.concat(), "bit {bit}");
        assert!(fixture.read_from_disk(4).is_err(), "bit {bit}");
        assert_eq!(fixture.read_from_disk(6).unwrap(), sound[3], "bit {bit}");
    }
}

#[test]
fn a_damaged_last_batch_keeps_its_offsets_if_it_was_committed() {
    for (committed, end) in [(2 * BATCHES, 2 * BATCHES), (0, 2 * BATCHES - 2)] {
        let (mut fixture, sound) = unflushed(committed);
        flip(&fixture.files(".log")[0], sound.concat().len() - 3);
        fixture.restart();
        assert_eq!(fixture.log.end(), Offset(end));
        assert_eq!(copies(&fixture).len(), usize::from(committed == 0));
    }
}

#[test]
fn damage_at_the_end_of_a_segment_does_not_cost_the_next_one() {
    let mut fixture = Fixture::with_batches(60);
    let first = &fixture.files(".log")[0];
    flip(first, fs::read(first).unwrap().len() - 3);
    fixture.restart();
    assert_eq!(fixture.log.end(), Offset(120));
    assert_eq!(fixture.log.damaged_segments(), [Offset(0)]);
}

#[test]
fn what_cannot_be_placed_is_cut_and_every_byte_of_it_is_kept() {
    let mut fixture = Fixture::with_batches(60);
    let (paths, second) = (fixture.files(".log"), fixture.read(0, 1).size);
    let mut contents: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    contents[0][second..][..30].fill(0x55);
    fs::write(&paths[0], &contents[0]).unwrap();
    fixture.restart();

    assert_eq!(fixture.log.end(), Offset(2));
    contents[0].drain(..second);
    assert_eq!(copies(&fixture), contents);
}

#[test]
fn a_sector_that_was_never_written_ends_the_log() {
    let mut fixture = Fixture::with_batches(1);
    let mut builder = BatchBuilder::new(0);
    builder.push(None, Some(&[7; 1200]));
    let long = ValidBatch::new(builder.finish(None), &Rules::default(), &mut 0).unwrap();
    let log = &mut fixture.log;
    log.append(long, LeaderEpoch(0), Offset(0), 0).unwrap();
    fixture.append(0, 0);
    let path = &fixture.files(".log")[0];
    let mut content = fs::read(path).unwrap();
    content[512..1024].fill(0);
    fs::write(path, &content).unwrap();
    fixture.restart();

    assert_eq!(fixture.log.end(), Offset(2));
    assert_eq!(fixture.log.damaged_segments(), []);
    assert_eq!(
        [fixture.bytes(), copies(&fixture).concat()].concat(),
        content
    );
}

#[test]
fn damage_that_is_found_makes_a_flush_due_which_fixes_the_logs_length() {
    let (mut fixture, sound) = unflushed(0);
    let mut content = sound.concat();
    content[sound[0].len()..][..300].fill(0);
    fs::write(&fixture.files(".log")[0], content).unwrap();
    assert!(!fixture.log.has_unsynced_segment());
    assert!(fixture.read_from_disk(2).is_err());
    assert!(fixture.log.has_unsynced_segment());

    fixture.flush();
    assert!(!fixture.log.has_unsynced_segment());
    fixture.restart();
    assert_eq!(fixture.log.end(), Offset(2 * BATCHES));
}
