//! How far each broker has followed the metadata.

use std::time::Instant;

use highwater_metadata::ImageVersion;
use highwater_metadata::control::Observer;
use highwater_protocol::NodeId;

use super::Sessions;

impl Sessions {
    pub fn record_received(
        &mut self,
        id: NodeId,
        version: ImageVersion,
        latest: ImageVersion,
        now: Instant,
    ) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.received = version;
            if version >= latest {
                session.caught_up_at = Some(now);
            }
        }
    }

    pub fn observers(&self, latest: ImageVersion, now: Instant) -> Vec<Observer> {
        let age_ms = |time| now.saturating_duration_since(time).as_millis() as u64;
        let sessions = self.sessions.iter();
        let live = sessions.filter(|(_, session)| session.is_live(now));
        let observers = live.map(|(&id, session)| Observer {
            id,
            lag: latest.0.saturating_sub(session.received.0),
            silent_ms: age_ms(session.heard_at),
            behind_ms: match session.received >= latest {
                true => Some(age_ms(session.heard_at)),
                false => session.caught_up_at.map(age_ms),
            },
        });
        observers.collect()
    }
}
