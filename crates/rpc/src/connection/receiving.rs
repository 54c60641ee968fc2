//! Reads a request, within the limit on its size and the room that its budget has.

use std::task::{Context, Poll, ready};

use highwater_protocol::Header;
use highwater_protocol::messages::ApiKey;
use tokio::time::{Instant, sleep_until};

use super::{Closed, Receiving, Served, intake};
use crate::frame_reader::{BUFFER_BYTES, Preview};
use crate::intake::Step;
use crate::stall_detector::StallDetector;
use crate::{Service, tls};

/// Decoding takes several times a request's size, except for Produce.
const ORDINARY_REQUEST_BYTES_MAX: usize = 8 << 20;

/// A group's leader sends every member's assignment at once.
const SYNC_GROUP_BYTES_MAX: usize = 64 << 20;

impl<S: Service> Served<S> {
    /// Reads until one request is whole. Reading on behind a waiting request is how a
    /// peer's departure is noticed at once.
    pub(super) fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        loop {
            self.receiving = match &mut self.receiving {
                Receiving::Start => {
                    let preview = ready!(self.reader.poll_preview(&mut *self.stream, context))?;
                    let preview = preview.ok_or(Closed::Finished)?;
                    match self.muted_until(preview.key) {
                        Some(until) => Receiving::Muted(Box::pin(sleep_until(until))),
                        None => self.admit(preview)?,
                    }
                }
                Receiving::Muted(pause) => {
                    ready!(pause.as_mut().poll(context));
                    self.was_muted = true;
                    Receiving::Start
                }
                Receiving::Room(room) => {
                    let step = ready!(room.as_mut().poll(context));
                    self.take_step(step)
                }
                &mut Receiving::Body(length) => {
                    let (stream, before) = (&mut *self.stream, self.reader.received());
                    let filled = self.reader.poll_fill(stream, context, length);
                    self.read_stall.advance(self.reader.received() - before);
                    ready!(filled)?;
                    if length < self.request_size {
                        self.find_room()
                    } else {
                        // A large request hides that its client gave up while it was unread.
                        if std::mem::take(&mut self.was_muted)
                            && self.reader.poll_end(&mut *self.stream, context).is_ready()
                        {
                            self.abandon();
                        }
                        Receiving::Whole(self.reader.take_message())
                    }
                }
                Receiving::Whole(_) | Receiving::Deferred(..) | Receiving::Ended => {
                    return Poll::Ready(Ok(()));
                }
            };
        }
    }

    fn muted_until(&self, key: i16) -> Option<Instant> {
        let by_service = || self.service.muted_until(&self.session, key);
        (self.seat.turn_for(key)).or_else(|| by_service().map(Instant::from_std))
    }

    fn admit(&mut self, preview: Preview) -> Result<Receiving, Closed> {
        let Preview { size, key } = preview;
        let limit = self
            .limits
            .request_bytes_max
            .min(match ApiKey::try_from(key) {
                _ if Header::is_call_key(key) => usize::MAX,
                Ok(ApiKey::Produce) => usize::MAX,
                Ok(ApiKey::SyncGroup) => SYNC_GROUP_BYTES_MAX,
                _ => ORDINARY_REQUEST_BYTES_MAX,
            });
        if size > limit && tls::is_record(size) {
            return Err(Closed::SpeaksTls);
        }
        if size > limit {
            return Err(Closed::TooLarge { size, limit });
        }
        let key = (self.login.as_mut()).map_or(Ok(key), |login| login.admit(preview))?;
        if size > BUFFER_BYTES && !self.seat.try_as_client() {
            return Err(Closed::Finished);
        }
        (self.request_size, self.request_key) = (size, key);
        if size > BUFFER_BYTES && self.reader.is_buffer_full() {
            return Ok(self.find_room());
        }
        // A peer that has sent little more than a size gets no lease for it.
        Ok(Receiving::Body(size.min(BUFFER_BYTES)))
    }

    fn find_room(&mut self) -> Receiving {
        let intake = intake(&self.login, &self.limits);
        match intake.step(self.request_size, self.reader.received()) {
            Ok(step) => self.take_step(step),
            Err(room) => Receiving::Room(room),
        }
    }

    fn take_step(&mut self, step: Step) -> Receiving {
        self.request_leases.push(step.lease);
        self.read_stall = StallDetector::start();
        Receiving::Body(self.reader.received() + step.bytes)
    }
}
