//! Finds where each copy goes on, and whether the source's leader continues it there.

use highwater_metadata::link::{Progress, Stop};
use highwater_protocol::Offset;
use tokio::time::Instant;

use super::{Fetcher, Verified};
use crate::link::Trouble;
use crate::link::batches::check_continues;
use crate::link::queries::Bound;
use crate::link::source::Session;

impl Fetcher {
    pub(super) async fn verify(&mut self, session: &mut Session) -> Result<(), Trouble> {
        let (mut new, mut continued, mut stops) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..self.slots.len() {
            let slot = &mut self.slots[index];
            if slot.verified.is_some() || slot.rests_until > Instant::now() {
                continue;
            }
            let route = &slot.route;
            let Some(position) = route.partition.copy_position(route.leader_epoch) else {
                continue;
            };
            // Read after the log's end, so that it covers every batch up to there.
            let progress = self
                .link
                .image()
                .links()
                .progress(route.partition.id)
                .cloned();
            let end = position.end;
            match progress {
                Some(Progress::Stopped(_)) => {}
                None if end == Offset(0) => new.push(index),
                // The metadata was restored from before the copy began.
                None => stops.push((index, Stop::Diverged { at: end })),
                Some(Progress::Copying(checkpoint)) => {
                    let origin = checkpoint.origin;
                    match checkpoint.source_epoch {
                        None => slot.verified = Some(Verified { end, origin }),
                        Some(epoch) if epoch <= route.source_epoch => {
                            continued.push((index, Verified { end, origin }, epoch));
                        }
                        Some(_) => self.rest(index, "the source names a deposed leader".into()),
                    }
                }
            }
        }

        let starts = self.starts_of(&new).await?;
        for (slot, start) in new.into_iter().zip(starts) {
            let end = Offset(0);
            match start {
                Ok(origin) => self.slots[slot].verified = Some(Verified { end, origin }),
                Err(trouble) => self.rest(slot, trouble),
            }
        }

        let asked = continued.iter();
        let asked =
            Vec::from_iter(asked.map(|&(it, _, epoch)| (self.slots[it].route.asked(), epoch)));
        let ends = self.link.source.epoch_ends(&self.address, &asked).await?;
        for ((slot, copy, epoch), found) in continued.into_iter().zip(ends) {
            match found.map(|found| check_continues(copy.end, epoch, found)) {
                Ok(Ok(())) => self.slots[slot].verified = Some(copy),
                Ok(Err(stop)) => stops.push((slot, stop)),
                Err(trouble) => self.rest(slot, trouble),
            }
        }
        self.stop(session, stops).await
    }

    async fn starts_of(&self, slots: &[usize]) -> Result<Vec<Result<Offset, Trouble>>, Trouble> {
        let asked = Vec::from_iter(slots.iter().map(|&slot| self.slots[slot].route.asked()));
        (self.link.source.bounds(&self.address, &asked, Bound::Start)).await
    }

    /// Tells why the source has refused these slots' offsets. A copy that has not begun may begin
    /// later, and one that has may skip nothing.
    pub(super) async fn explain_out_of_range(
        &mut self,
        refused: Vec<(usize, Verified)>,
    ) -> Result<Vec<(usize, Stop)>, Trouble> {
        let slots = Vec::from_iter(refused.iter().map(|(slot, _)| *slot));
        let (starts, mut stops) = (self.starts_of(&slots).await?, Vec::new());
        let image = self.link.image();
        for ((slot, verified), start) in refused.into_iter().zip(starts) {
            let (copied, id) = (verified.fetch_offset(), self.slots[slot].route.partition.id);
            match start {
                Ok(start) if start > copied && image.links().progress(id).is_some() => {
                    stops.push((slot, Stop::Dropped { copied, start }));
                }
                Ok(_) => self.rest(slot, format!("the source has no offset {copied}")),
                Err(trouble) => self.rest(slot, trouble),
            }
        }
        Ok(stops)
    }
}
