//! Finding damage, and patching it in place.

use super::*;

impl Fixture {
    /// Scrubs every segment, patching from `peer`. Returns how often it met damage.
    fn scrub(&self, peer: Option<&Self>) -> usize {
        let (mut next, mut found, mut stuck_at) = (Offset(0), 0, None);
        while let Some(mut scrub) = self.log.scrub(next) {
            next = scrub.base() + 1;
            loop {
                match scrub.step().unwrap() {
                    Scrubbed::Sound(_) => {}
                    Scrubbed::Finished => break scrub.clear_mark().unwrap(),
                    Scrubbed::Damaged(offset) => {
                        found += 1;
                        let Some(peer) = peer.filter(|_| stuck_at.replace(offset) != Some(offset))
                        else {
                            break;
                        };
                        scrub
                            .patch(&peer.read(offset.0, 300).buffers.concat())
                            .unwrap();
                    }
                }
            }
        }
        found
    }
}

#[test]
fn a_cut_or_missing_segment_keeps_its_place_and_is_refilled_from_a_peer() {
    let damages: [fn(&[PathBuf]); 3] = [
        |segments| cut(&segments[1], 500),
        |segments| fs::remove_file(&segments[0]).unwrap(),
        |segments| fs::remove_file(segments.last().unwrap()).unwrap(),
    ];
    let peer = Fixture::with_batches(100);
    for damage in damages {
        let mut fixture = Fixture::with_batches(100);
        fixture.stop_cleanly();
        damage(&fixture.files(".log"));
        fixture.restart();
        assert_eq!(
            (fixture.log.end(), fixture.log.damaged_segments().len()),
            (Offset(200), 1)
        );
        assert_eq!(fixture.read(120, 1).next, Offset(122));

        fixture.scrub(Some(&peer));
        assert_eq!(fixture.log.damaged_segments(), []);
        assert_eq!(fixture.bytes(), peer.bytes());
    }
}

#[test]
fn a_flipped_bit_anywhere_in_a_batch_is_never_served_and_is_repaired() {
    let (fixture, peer) = (Fixture::with_batches(40), Fixture::with_batches(40));
    for position in 0..fixture.read(0, 1).size {
        flip(&fixture.files(".log")[0], position);
        let span = Span {
            from: Offset(0),
            until: Offset(80),
            bytes_max: 500,
            at_least_one: true,
        };
        let Read::Cold(read) = fixture.log.read(span) else {
            panic!("the tail is too short for this")
        };
        assert!(read.run().is_err(), "byte {position}");
        assert_eq!(fixture.log.damaged_segments(), [Offset(0)]);
        assert_eq!((fixture.scrub(Some(&peer)), fixture.scrub(None)), (1, 0));
    }
}

#[test]
fn a_peer_on_another_branch_of_history_is_no_source_of_repair() {
    let (fixture, mut peer) = (Fixture::with_batches(5), Fixture::with_batches(0));
    (0..5).for_each(|n| peer.append(3, n * 10));
    flip(&fixture.files(".log")[0], 70);
    fixture.scrub(Some(&peer));
    assert_eq!(fixture.log.damaged_segments(), [Offset(0)]);
}

#[test]
fn a_known_flip_is_remembered_across_a_restart() {
    let mut fixture = Fixture::with_batches(5);
    flip(&fixture.files(".log")[0], 70);
    assert_eq!(fixture.scrub(None), 1);
    fixture.stop_cleanly();
    fixture.restart();
    assert_eq!(fixture.log.damaged_segments(), [Offset(0)]);
}

#[test]
fn a_truncation_waits_for_damage_below_it_and_removes_damage_above_it() {
    let mut fixture = Fixture::with_batches(3);
    let second = fixture.read(0, 1).size;
    flip(&fixture.files(".log")[0], second + 7);
    assert!(!fixture.log.truncate(Offset(4)).unwrap());
    assert_eq!(fixture.log.end(), Offset(6));
    assert!(fixture.log.truncate(Offset(2)).unwrap());
    assert_eq!(fixture.scrub(None), 0);
}

#[test]
fn lost_or_wrong_indexes_cost_no_data() {
    let mut fixture = Fixture::with_batches(100);
    fixture.stop_cleanly();
    fs::remove_file(&fixture.files(".index")[0]).unwrap();
    assert!(fixture.restart());
    fixture.flush();
    let index = &fixture.files(".index")[1];
    fs::write(index, vec![0; fs::read(index).unwrap().len()]).unwrap();
    assert_eq!(fixture.log.end(), Offset(200));
    fixture.assert_every_offset_reads_back();
}
