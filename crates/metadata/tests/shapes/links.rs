//! A sample of each record and call of links.

use std::sync::Arc;

use highwater_metadata::control::Decided;
use highwater_metadata::link::*;
use highwater_metadata::{Configs, Extension, Image, ImageVersion, Record};
use highwater_protocol::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};
use highwater_security::Secret;
use highwater_security::acl::AclChange;

use crate::acls::acl;
use crate::level_0::endpoint;
use crate::pins::Pins;

fn configs() -> Configs {
    Configs::from([("k".into(), "secret".into())])
}

fn source() -> SourceAccess {
    SourceAccess {
        bootstrap: vec![endpoint()],
        client: Secret::new(configs()),
    }
}

fn link() -> Arc<Link> {
    Arc::new(Link {
        id: 5,
        name: "l".into(),
        source: source(),
        source_cluster_id: "c".into(),
        pattern: "p".into(),
        copies_acls: true,
        throttle: Some(6),
        is_paused: false,
    })
}

fn partition() -> PartitionId {
    let topic = TopicId::from_random(2);
    PartitionId { topic, index: 3 }
}

fn copying() -> Progress {
    Progress::Copying(Checkpoint {
        origin: Offset(1),
        source_epoch: Some(LeaderEpoch(2)),
        caught_up_at_ms: 3,
    })
}

/// Those that leave a link with one of everything.
fn records() -> Vec<LinkRecord> {
    let topic = LinkedTopic {
        link: "l".into(),
        source_id: Some(TopicId::from_random(4)),
        configs: Configs::from([("k".into(), "v".into())]),
    };
    vec![
        LinkRecord::Link(link()),
        LinkRecord::Topic(partition().topic, Arc::new(topic)),
        LinkRecord::Promoted {
            link: "l".into(),
            topic: "t".into(),
        },
        LinkRecord::Progress(partition(), copying()),
        LinkRecord::Acl("l".into(), AclChange::Add(acl())),
    ]
}

pub fn pin(pins: &mut Pins) {
    let (at, copied, start) = (Offset(1), Offset(2), Offset(3));
    pins.variants(&[Extension::Link(LinkRecord::Deleted("l".into()))]);
    pins.variants(&records());
    pins.variants(&[
        LinkRecord::Deleted("l".into()),
        LinkRecord::Unlinked(partition().topic),
    ]);
    pins.variants(&[copying(), Progress::Stopped(Stop::Recreated)]);
    pins.variants(&[
        Stop::Truncated { copied },
        Stop::Dropped { copied, start },
        Stop::Recreated,
        Stop::Compacted { at },
        Stop::OldFormat { at },
        Stop::Diverged { at },
    ]);
    pin_control(pins);
    pin_commands(pins);
    pin_status(pins);
}

fn pin_control(pins: &mut Pins) {
    use LinkChange::*;
    pins.variants(&[Pause, Resume, Throttle(Some(1)), Source(source()), Delete]);
    let promote = LinkEdit::Promote {
        link: "l".into(),
        topics: vec![partition().topic],
        is_forced: true,
    };
    pins.variants(&[
        LinkEdit::Create(link()),
        LinkEdit::Change("l".into(), Pause),
        promote,
    ]);
    pins.variants(&[
        SourceUpdate::Topic(SourceTopic {
            id: partition().topic,
            name: "t".into(),
            source_id: None,
            partitions: 1,
            replication_factor: Some(2),
            configs: configs(),
        }),
        SourceUpdate::Acls(vec![AclChange::Remove(acl())]),
        SourceUpdate::Progress(partition(), LeaderEpoch(4), copying()),
    ]);

    let (version, results) = (ImageVersion(7), vec![Ok(())]);
    let decided = Ok(Decided { version, results });
    pins.call("AlterLinks", AlterLinks(Vec::new()), decided.clone());
    let follow = FollowSource {
        link: "l".into(),
        link_id: 5,
        updates: Vec::new(),
    };
    pins.call("FollowSource", follow, decided);
}

fn pin_commands(pins: &mut Pins) {
    let create = CreateLink {
        id: 5,
        name: "l".into(),
        source: source(),
        pattern: "p".into(),
        copies_acls: true,
        throttle: None,
    };
    pins.call("CreateLink", create, Ok(()));
    let (name, change) = ("l".into(), LinkChange::Resume);
    pins.call("ChangeLink", ChangeLink { name, change }, Ok(()));

    let done = Promotion::Done(Promoted {
        topics: vec!["t".into()],
        groups: Some(1),
        warnings: vec!["w".into()],
    });
    let not_yet = Promotion::NotYet {
        reason: "r".into(),
        lag: 2,
        has_grown: true,
    };
    pins.variants(&[done.clone(), not_yet]);
    let promote = PromoteTopics {
        link: "l".into(),
        topics: vec!["t".into()],
        quiet_ms: 3,
        is_forced: false,
    };
    pins.call("PromoteTopics", promote, Ok(done));

    let check = SourceCheck {
        cluster_id: "c".into(),
        topics: vec![("t".into(), 1)],
        groups: 2,
        findings: vec![Finding {
            topic: None,
            text: "f".into(),
        }],
    };
    let (source, pattern) = (source(), "p".into());
    pins.call("CheckSource", CheckSource { source, pattern }, Ok(check));
}

fn pin_status(pins: &mut Pins) {
    pins.variants(&CopyState::ALL);
    let partition = PartitionStatus {
        index: 1,
        leader: Some(NodeId(2)),
        state: CopyState::Waiting,
        reason: Some("r".into()),
        copied: Some(Offset(3)),
        source_end: Some(Offset(4)),
        silent_ms: Some(5),
        open_transactions: 6,
    };
    let status = LinkStatus {
        name: "l".into(),
        source: "s".into(),
        source_cluster_id: "c".into(),
        pattern: "p".into(),
        copies_acls: true,
        throttle: Some(7),
        is_paused: false,
        topics: vec![TopicStatus {
            name: "t".into(),
            partitions: vec![partition],
        }],
        promoted: vec!["u".into()],
        skipped: vec![SkippedTopic {
            name: "v".into(),
            reason: "r".into(),
        }],
        problems: vec!["w".into()],
    };
    pins.call("DescribeLinks", DescribeLinks { name: None }, vec![status]);
}

#[test]
fn a_link_outlives_a_snapshot_and_its_credentials_reach_no_client_or_log() {
    let mut image = Image::default();
    for record in records() {
        image
            .replay(&Record::Extension(Extension::Link(record)))
            .unwrap();
    }
    assert_eq!(Image::restore(&image.snapshot()).as_ref(), Ok(&image));
    assert_eq!(image.snapshot_for_clients(), Image::default().snapshot());
    assert!(!format!("{image:?}").contains("secret"));

    image
        .replay(&Record::TopicDeleted(partition().topic))
        .unwrap();
    assert_eq!(image.links().topic(partition().topic), None);
    assert_eq!(image.links().progress(partition()), None);
}
