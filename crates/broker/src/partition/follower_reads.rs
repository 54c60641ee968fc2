//! Lets a consumer read from a follower in its own rack (KIP-392).

use highwater_metadata::Image;
use highwater_protocol::{ErrorCode, NodeId};

use super::leader::Leader;
use super::reads::ReadOutcome;
use super::{Bounds, Partition, ReadRequest, Replica};

impl Partition {
    /// The most complete in-sync follower in the consumer's rack that has its offset,
    /// unless the leader is in that rack too.
    pub(super) fn preferred_read_replica(
        &self,
        image: &Image,
        leader: &Leader,
        request: &ReadRequest,
    ) -> Option<NodeId> {
        let rack = request.rack?;
        let is_near = |id| {
            let broker = image.broker(id);
            broker.is_some_and(|broker| broker.registration.rack.as_deref() == Some(rack))
        };
        if is_near(self.context.broker) {
            return None;
        }
        let candidates = leader.rules.follower_ends().filter(|&(id, end)| {
            is_near(id)
                && image.is_active(id)
                && leader.rules.isr().contains(&id)
                && leader.follower_starts.get(&id) <= Some(&request.offset)
                && end >= Some(request.offset)
        });
        candidates.max_by_key(|&(_, end)| end).map(|(id, _)| id)
    }

    /// A follower serves what it knows to be committed, and only while it is in the ISR.
    pub(super) fn read_as_follower(
        &self,
        image: &Image,
        replica: &mut Replica,
        request: ReadRequest,
    ) -> Result<ReadOutcome, ErrorCode> {
        replica.check_epoch(request.leader_epoch)?;
        let log = replica.log.as_ref().filter(|_| self.is_in_isr(image));
        let log = log.ok_or(ErrorCode::NotLeaderOrFollower)?;
        if request.offset < log.start() || request.from > log.end() {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        let until = request.reader.visible_end(log, replica.high_watermark);
        replica.watchers.record_read(request.reader, until);
        let bounds = Bounds::of(log, replica.high_watermark);
        Ok(request.read(log, bounds, until))
    }
}
