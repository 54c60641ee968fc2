//! A sample of everything that feature level 1 adds.

use highwater_metadata::condition::{Condition, DescribeCondition};
use highwater_metadata::control::{ClaimChange, Decided, RaiseLevel};
use highwater_metadata::protection::Protection;
use highwater_metadata::quotas::{AlterQuotas, QuotaEdit};
use highwater_metadata::upgrade::{DescribeUpgrade, UpgradeStatus};
use highwater_metadata::{Extension, FeatureLevel, Image, ImageVersion, Record};
use highwater_protocol::{Header, Hello, Levels, NodeId};
use highwater_security::quota::{Entity, Quota};

use crate::level_0::{endpoint, identity};
use crate::pins::{Pins, bytes_of};

pub fn pin(pins: &mut Pins) {
    let (level, since) = (FeatureLevel(1), ImageVersion(300));
    let raised = Extension::FeatureLevel { level, since };
    pins.variants(&[Record::Extension(raised.clone())]);
    pins.variants(&[raised]);

    let mut levels = Levels::default();
    (levels.newest, levels.cluster) = (FeatureLevel(3), FeatureLevel(2));
    let greeting = Header::of_call::<Hello>(1).encode_greeting(identity(), levels);
    pins.bytes("Hello.greeting", &bytes_of(greeting));

    pins.call("ClaimChange", ClaimChange::from_random(0x55), Ok(()));
    let validate_only = false;
    pins.call(
        "RaiseLevel",
        RaiseLevel {
            level,
            validate_only,
        },
        Ok(since),
    );

    let mut upgrade = UpgradeStatus::new(&Image::default(), [(NodeId(101), Some(level))].into());
    upgrade.brokers.insert(NodeId(1), FeatureLevel(2));
    upgrade.obstacles.push("wait".into());
    pins.call("DescribeUpgrade", DescribeUpgrade::default(), upgrade);

    let mut condition = Condition::default();
    condition.is_disk_hung = true;
    condition.full_directories = Some(vec!["/data".into()]);
    condition.http_listener = Some(endpoint());
    condition.protection = Protection::default().with_stores(vec![("CN=a".into(), -1)], true);
    condition.protection.open_listeners = vec!["A".into()];
    condition.protection.ignores_acls = true;
    pins.call(
        "DescribeCondition",
        DescribeCondition::default(),
        condition.clone(),
    );
    crate::transactions::pin(pins, condition);
    crate::acls::pin(pins);
    crate::logins::pin(pins);
    pin_quotas(pins);
    crate::groups::pin(pins);
    crate::settings::pin(pins);
    crate::moves::pin(pins);
    crate::quorum::pin(pins);
    crate::links::pin(pins);
    crate::liveness::pin(pins);
}

fn pin_quotas(pins: &mut Pins) {
    let entity = Entity::read([("user", Some("al")), ("client-id", None)]).unwrap();
    let rate = Quota::RequestTime.check(&entity, 1.5).unwrap();
    pins.variants(Quota::ALL);
    pins.value("Entity.ip", &Entity::read([("ip", Some("::1"))]).unwrap());
    let rates = [(Quota::RequestTime, rate)].into();
    pins.variants(&[Extension::Quotas(entity.clone(), rates)]);

    let changes = vec![(Quota::RequestTime, Some(rate)), (Quota::Fetch, None)];
    let call = AlterQuotas {
        edits: vec![QuotaEdit { entity, changes }],
        validate_only: true,
    };
    let (version, results) = (ImageVersion(300), vec![Ok(())]);
    pins.call("AlterQuotas", call, Ok(Decided { version, results }));
}
