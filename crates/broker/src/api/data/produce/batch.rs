//! Takes one batch of a request to its partition's log.

use std::sync::Arc;

use bytes::BytesMut;
use highwater_metadata::settings::TopicSettings;
use highwater_protocol::batch::{
    BatchHeader, Compression, Rejection, Rules, StoredForm, ValidBatch,
};
use highwater_protocol::{ErrorCode, Refusal};

use super::response::Stored;
use super::transaction::Place;
use super::{ACKS_ALL, ACKS_LEADER, ACKS_NONE, Appending};
use crate::api::denied;
use crate::partition::{Partition, Write, check_feature_level};
use crate::state::InternalTopic;

const FIRST_VERSION_WITH_ZSTD: i16 = 7;

/// A batch is not tried as a cheap one unless it could grow this many times.
const USUAL_COMPRESSION_RATIO: usize = 4;

/// Why a batch was not appended.
pub(super) enum NotAppended {
    Refused(Refusal),
    Invalid(Rejection),
    /// It decompresses to more than a cheap request may, or must be recompressed.
    Costly(BytesMut),
}

impl From<Refusal> for NotAppended {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Appending {
    pub(super) fn append(
        &mut self,
        place: Place,
        header: Option<BatchHeader>,
        records: BytesMut,
        kept_back: usize,
    ) -> Result<Stored, NotAppended> {
        let compression = header.and_then(|header| header.compression().ok());
        let is_transactional = header.is_some_and(|it| it.is_transactional());
        if is_transactional && self.transaction.is_none() && self.refusal.is_none() {
            check_feature_level(&self.context.view.image)?;
            let message = "A transactional batch needs a transactional id in its request.";
            let error = ErrorCode::TransactionalIdAuthorizationFailed;
            return Err(Refusal::new(error, message).into());
        }
        let partition = self.admit(place, compression)?;
        let guard = match &self.transaction {
            Some(transaction) if is_transactional => transaction.guard(place)?,
            _ => None,
        };
        let settings = partition.settings();
        let rules = rules(&settings, self.context.parts.broker.host.wall_clock_ms());
        let form = partition.write_settings().form;
        let is_rewritten = header.is_some_and(|header| form.codec_for(&header).is_some());
        let batch = if kept_back == 0 {
            self.validate(records, &rules, form)?
        } else if is_rewritten {
            return Err(NotAppended::Costly(records));
        } else if compression.is_some_and(|it| it != Compression::None) {
            self.validate_if_cheap(records, &rules, form, kept_back)?
        } else {
            self.validate(records, &rules, form)?
        };
        let pinned_bytes = match is_rewritten {
            true => batch.header().size,
            false => self.request_bytes,
        };

        let write = Write {
            batch,
            pinned_bytes,
            awaits_isr: self.acks == ACKS_ALL,
            epoch: None,
            guard,
        };
        let appended = partition.append(&self.context.view.image, write)?;
        Ok(Stored {
            base: appended.written.base,
            log_start: appended.log_start,
            append_time_ms: if settings.uses_log_append_time {
                appended.written.max_timestamp
            } else {
                -1
            },
            commit: appended.commit,
        })
    }

    /// The partition, if this request may write such a batch to it.
    pub(super) fn admit(
        &self,
        (position, index): Place,
        compression: Option<Compression>,
    ) -> Result<Arc<Partition>, Refusal> {
        if let Some(refusal) = &self.refusal {
            return Err(Refusal::clone(refusal));
        }
        let topic = &self.outcomes[position].0;
        let partition = (self.context.partition(topic, index)).map_err(|error| match error {
            ErrorCode::TopicAuthorizationFailed => denied(error),
            _ => Refusal::new(error, "This broker has no such partition."),
        })?;
        if ![ACKS_NONE, ACKS_LEADER, ACKS_ALL].contains(&self.acks) {
            return Err(Refusal::new(
                ErrorCode::InvalidRequiredAcks,
                "acks must be 0, 1 or -1.",
            ));
        }
        if let Some(internal) = InternalTopic::named(&self.context.view.image, &partition.topic) {
            return Err(Refusal::new(
                ErrorCode::InvalidTopicException,
                format!("Only the {} writes to this topic.", internal.coordinator),
            ));
        }
        let links = self.context.view.image.links();
        links.check_unlinked(partition.id.topic, &partition.topic)?;
        if self.context.version() < FIRST_VERSION_WITH_ZSTD
            && compression == Some(Compression::Zstd)
        {
            return Err(Refusal::new(
                ErrorCode::UnsupportedCompressionType,
                "zstd needs Produce version 7 or later.",
            ));
        }
        Ok(partition)
    }

    /// Decompresses with all but `kept_back` of the request's budget. Only a batch that is
    /// accepted is settled here: what a refusal costs depends on the whole budget.
    fn validate_if_cheap(
        &mut self,
        records: BytesMut,
        rules: &Rules,
        form: StoredForm,
        kept_back: usize,
    ) -> Result<ValidBatch, NotAppended> {
        let mut budget = self.inflate_budget.saturating_sub(kept_back);
        if records.len() * USUAL_COMPRESSION_RATIO > budget {
            return Err(NotAppended::Costly(records));
        }
        let (copy, is_in_transaction) = (records.clone(), self.transaction.is_some());
        let validated = ValidBatch::produced(copy, is_in_transaction, rules, form, &mut budget);
        let batch = validated.map_err(|_| NotAppended::Costly(records))?;
        self.inflate_budget = kept_back + budget;
        Ok(batch)
    }

    fn validate(
        &mut self,
        records: BytesMut,
        rules: &Rules,
        form: StoredForm,
    ) -> Result<ValidBatch, NotAppended> {
        let (is_in_transaction, budget) = (self.transaction.is_some(), &mut self.inflate_budget);
        ValidBatch::produced(records, is_in_transaction, rules, form, budget)
            .map_err(NotAppended::Invalid)
    }
}

fn rules(settings: &TopicSettings, now_ms: i64) -> Rules {
    Rules {
        batch_bytes_max: settings.batch_bytes_max,
        requires_keys: settings.compacts,
        timestamps: now_ms.saturating_sub(settings.timestamp_before_max_ms)
            ..=now_ms.saturating_add(settings.timestamp_after_max_ms),
        log_append_time: settings.uses_log_append_time.then_some(now_ms),
    }
}
