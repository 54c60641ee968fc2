//! A sample of each record and call of authorization.

use highwater_metadata::access::{AccessVerdict, CheckAccess};
use highwater_metadata::control::{ActFor, AlterAcls, Decided};
use highwater_metadata::{Extension, Image, ImageVersion, Record};
use highwater_protocol::{ErrorCode, Header, Hello, Refusal};
use highwater_security::acl::{Acl, AclChange, Operation, PatternType, Permission, ResourceType};

use crate::pins::{Pins, bytes_of};

pub fn acl() -> Acl {
    Acl {
        principal: "User:a".into(),
        resource_type: ResourceType::Group,
        pattern_type: PatternType::Literal,
        name: "g".into(),
        operation: Operation::Delete,
        permission: Permission::Allow,
        host: "*".into(),
    }
}

pub fn pin(pins: &mut Pins) {
    pins.variants(Operation::EVERY);
    pins.variants(ResourceType::EVERY);
    pins.variants(PatternType::EVERY);
    pins.variants(Permission::EVERY);
    pins.variants(&[AclChange::Add(acl()), AclChange::Remove(acl())]);
    pins.variants(&[Extension::Acl(AclChange::Add(acl()))]);

    let principal = "User:a".to_owned();
    pins.call("ActFor", ActFor { principal }, Ok(()));
    let decided = Decided {
        version: ImageVersion(7),
        results: vec![Ok(())],
    };
    let removal = AlterAcls(vec![AclChange::Remove(acl())]);
    pins.call("AlterAcls", removal, Ok(decided));

    let question = CheckAccess {
        user: Some("a".into()),
        address: Some([10, 0, 0, 1].into()),
        operation: Operation::Write,
        resource_type: ResourceType::Group,
        name: "g".into(),
    };
    let verdict = AccessVerdict {
        principal: "User:a".into(),
        address: [10, 0, 0, 1].into(),
        is_allowed: true,
        reason: "r".into(),
    };
    pins.call("CheckAccess", question, Ok(verdict));

    let refusal = Refusal::new(ErrorCode::ClusterAuthorizationFailed, "no");
    let refused = Header::of_call::<Hello>(1).encode_refusal(&refusal);
    pins.bytes("Call.refusal", &bytes_of(refused));
}

#[test]
fn acls_outlive_a_snapshot_and_never_reach_a_client() {
    let mut image = Image::default();
    let added = Record::Extension(Extension::Acl(AclChange::Add(acl())));
    image.replay(&added).unwrap();
    let restored = Image::restore(&image.snapshot()).unwrap();
    assert_eq!(Vec::from_iter(restored.acls().iter()), [&acl()]);
    assert_eq!(image.snapshot_for_clients(), Image::default().snapshot());
}
