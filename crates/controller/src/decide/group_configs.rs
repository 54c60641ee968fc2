//! Changes a consumer group's own settings. The broker has checked them against its bounds.

use highwater_metadata::control::ConfigEdit;
use highwater_metadata::settings::{SettingsRecord, group};
use highwater_metadata::{Configs, Extension, Record};
use highwater_protocol::{ErrorCode, Refusal};

use super::configs::edited;
use super::{Draft, Subject};

/// All metadata must fit in one message.
const GROUPS_MAX: usize = 10_000;
const ID_BYTES_MAX: usize = 512;

pub(crate) fn alter(
    draft: &mut Draft,
    id: &str,
    edits: &[(String, ConfigEdit)],
    replaces_all: bool,
    validate_only: bool,
) -> Result<(), Refusal> {
    let (image, before) = (draft.image(), draft.image().group_configs(id));
    let kept = if replaces_all {
        Configs::new()
    } else {
        before.clone()
    };
    let configs = edited(kept, edits, group::check_setting)?;
    let record = Extension::Settings(SettingsRecord::Group(id.into(), configs.clone()));
    if record.level() > image.feature_level() {
        let level = record.level();
        let message = format!(
            "A group's settings need feature level {level}. Raise it with: highwater upgrade"
        );
        return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
    }
    if configs == *before {
        return Ok(());
    }
    let is_full = before.is_empty() && image.groups_with_configs().len() >= GROUPS_MAX;
    if is_full || id.len() > ID_BYTES_MAX {
        let message = format!(
            "At most {GROUPS_MAX} groups can have settings, each with an id of at most {ID_BYTES_MAX} bytes."
        );
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }
    if !validate_only {
        draft.note(
            Subject::Cluster,
            format!("{}{id} are now {configs:?}", group::EVENT),
        );
        draft.push(Record::Extension(record));
    }
    Ok(())
}
