//! A group's and a listener's settings, as the first release that had them stored them.

use highwater_metadata::Configs;
use highwater_protocol::messages::IncrementalAlterConfigsRequest;
use highwater_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use highwater_protocol::text;
use highwater_sim::cluster::A;

use super::{plan, save, start_from, stored};

pub const FIXTURE: &str = "level-1-settings";

const BROKER: i8 = 4;
const GROUP: i8 = 32;
const OF_GROUP: (&str, &str) = ("consumer.session.timeout.ms", "50000");
const OF_LISTENER: (&str, &str) = ("listener.name.plaintext.max.connections", "500");

fn resource(kind: i8, owner: &str, (name, value): (&str, &str)) -> AlterConfigsResource {
    let config = AlterableConfig::default()
        .with_name(text(name))
        .with_value(Some(text(value)));
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(owner))
        .with_configs(vec![config])
}

fn write() {
    plan(1).run(async |cluster| {
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![
            resource(GROUP, "billing", OF_GROUP),
            resource(BROKER, &A.to_string(), OF_LISTENER),
        ]);
        let response = cluster.request(A, &request).await.unwrap();
        assert!(
            response.responses.iter().all(|it| it.error_code == 0),
            "{response:?}"
        );
        save(&cluster, &stored().join(FIXTURE)).await;
    });
}

#[test]
fn stored_settings_of_groups_and_listeners_are_read() {
    let fixture = stored().join(FIXTURE);
    if !fixture.exists() && std::env::var_os("NEW_SETTINGS_FIXTURE").is_some() {
        write();
    }
    let outcome = plan(2).try_run_unstarted(async |cluster| {
        start_from(&cluster, &fixture).await;

        let only = |(name, value): (&str, &str)| Configs::from([(name.into(), value.into())]);
        let image = cluster.image();
        assert_eq!(*image.group_configs("billing"), only(OF_GROUP));
        assert_eq!(*image.listener_configs(A), only(OF_LISTENER));
    });
    assert_eq!(outcome.result, Ok(()), "{}", outcome.trace);
}
