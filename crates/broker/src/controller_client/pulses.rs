//! Tells the active controller that this broker runs, and whom it misses, for as long as it
//! watches other brokers closely.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::liveness::{OUTAGE, PULSE_INTERVAL, Pulse};
use tokio::time::{Instant, sleep, sleep_until};

use super::ControllerClient;
use super::link::CallError;
use crate::health::Health;

const PULSE_TIMEOUT: Duration = Duration::from_millis(750);

impl ControllerClient {
    pub async fn send_pulses(self: Arc<Self>, health: Arc<Health>) {
        let mut channel = self.link.channel();
        let mut is_expected = false;
        loop {
            if !is_expected {
                health.until_watching_closely().await;
            }
            let next = Instant::now() + PULSE_INTERVAL;
            let epoch = *self.membership.epoch.borrow();
            if let Some(epoch) = epoch {
                let pulse = Pulse {
                    broker: self.broker.id,
                    epoch,
                    is_silent: health.silences(),
                    is_disk_late: health.is_disk_late(),
                };
                let reply = channel.attempt(&pulse, PULSE_TIMEOUT).await;
                is_expected = reply.is_ok() && !pulse.is_silent.is_empty();
                health.set_other_disks_prompt(
                    reply.as_ref().is_ok_and(|it| it.are_other_disks_prompt),
                );
                // A controller of the first release takes no pulses.
                if matches!(reply, Err(CallError::Refused(_))) {
                    sleep(OUTAGE).await;
                }
            }
            sleep_until(next).await;
        }
    }
}
