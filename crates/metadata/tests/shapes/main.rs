//! The bytes of the metadata and of its calls, as each release stores and sends them.
//!
//! Types are encoded by position, so almost any change to one changes its bytes. If a test here
//! fails, undo the change and add a new record or call. The code of the first release
//! wrote `level-0.txt`. A line of these files never changes once it is released.

mod acls;
mod groups;
mod level_0;
mod level_1;
mod links;
mod liveness;
mod logins;
mod moves;
mod pins;
mod quorum;
mod settings;
mod transactions;

use highwater_metadata::survey::{ClusterStatus, TakeSurvey};
use highwater_metadata::{Extension, FeatureLevel, Image, ImageVersion, Record};
use highwater_protocol::{Call, CallKey, Header, Hello, Levels};

use pins::{Pins, bytes_of};

#[test]
fn what_the_first_release_stored_and_sent_keeps_its_bytes() {
    let mut pins = Pins::default();
    level_0::pin(&mut pins);
    pins.assert_equal(include_str!("level-0.txt"));
}

#[test]
fn what_level_1_added_keeps_its_bytes() {
    let mut pins = Pins::default();
    level_1::pin(&mut pins);
    pins.assert_equal(include_str!("level-1.txt"));
}

#[test]
fn every_variant_and_every_call_to_a_controller_is_pinned() {
    let mut pins = Pins::default();
    level_0::pin(&mut pins);
    let first_keys = pins.keys.clone();
    level_1::pin(&mut pins);

    assert_eq!(Vec::from_iter(pins.unpinned_variants()), [""; 0]);
    for &call in CallKey::ALL {
        let key = call as i16;
        if pins.keys.contains(&key) || (10_100..10_200).contains(&key) {
            assert!(pins.keys.contains(&key), "{call:?} is not pinned");
            let is_first = call.level() == FeatureLevel::FIRST;
            assert_eq!(first_keys.contains(&key), is_first, "the level of {call:?}");
        }
    }
}

#[test]
fn a_greeting_of_either_release_is_understood_by_the_other() {
    let (header, identity) = (Header::of_call::<Hello>(1), level_0::identity());
    let levels = Levels::of_this_release(FeatureLevel(7));
    let new = bytes_of(header.encode_greeting(identity, levels)).slice(4..);
    let old = bytes_of(header.encode_reply::<Hello>(&identity)).slice(4..);

    assert_eq!(header.decode_reply::<Hello>(new.clone()).unwrap(), identity);
    assert_eq!(header.decode_greeting(new).unwrap(), (identity, levels));
    assert_eq!(
        header.decode_greeting(old).unwrap().1.newest,
        FeatureLevel::FIRST
    );
}

#[test]
fn the_status_that_clients_get_never_carries_an_extension() {
    let mut image = Image::default();
    let (level, since) = (FeatureLevel::NEWEST, ImageVersion(9));
    image
        .replay(&Record::Extension(Extension::FeatureLevel { level, since }))
        .unwrap();
    assert_eq!(Image::restore(&image.snapshot()).as_ref(), Ok(&image));
    assert_eq!(image.snapshot_for_clients(), Image::default().snapshot());

    let careless = ClusterStatus {
        metadata: image.snapshot(),
        controllers: [].into(),
        active: None,
        replicas: [].into(),
    };
    let sent = postcard::to_stdvec(&careless).unwrap();
    let received: <TakeSurvey as Call>::Reply = postcard::from_bytes(&sent).unwrap();
    assert_eq!(received.metadata, Image::default().snapshot());
}
