//! The records and the call of groups', listeners' and loggers' settings.

use highwater_metadata::control::{ConfigEdit, Decided};
use highwater_metadata::settings::{AlterSettings, SettingsEdit, SettingsRecord};
use highwater_metadata::{Configs, Extension, ImageVersion};
use highwater_protocol::NodeId;
use highwater_security::Secret;

use crate::pins::Pins;

pub fn pin(pins: &mut Pins) {
    let configs = Configs::from([("a".into(), "b".into())]);
    let group = SettingsRecord::Group("g".into(), configs.clone());
    let listeners = SettingsRecord::Listeners(NodeId(1), Secret::new(configs.clone()));
    pins.variants(&[Extension::Settings(group.clone())]);
    pins.variants(&[group, listeners]);

    let edits = vec![
        SettingsEdit::Group("g".into(), vec![("a".into(), ConfigEdit::Delete)]),
        SettingsEdit::LogLevels(NodeId(1), configs),
    ];
    pins.variants(&edits);
    let call = AlterSettings {
        edits,
        replaces_all: false,
        validate_only: true,
    };
    let (version, results) = (ImageVersion(300), vec![Ok(())]);
    pins.call("AlterSettings", call, Ok(Decided { version, results }));
}
