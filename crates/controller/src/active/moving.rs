//! Runs the mover beside the deciding task, which gets only the steps that were chosen.

use std::sync::Arc;
use std::time::Duration;

use highwater_host::{CpuShare, now};
use highwater_metadata::control::ControlError;
use highwater_metadata::moves::{MovesStatus, ReportUsage};
use highwater_protocol::NodeId;
use tokio::time::sleep;

use super::state::ControllerState;
use crate::decide::Draft;
use crate::decide::moves::{self, Step};
use crate::mover::{Findings, Mover};

const PAUSE: Duration = Duration::from_millis(250);

impl ControllerState {
    /// Runs for as long as this controller is active.
    pub(super) async fn make_moves(self: Arc<Self>) {
        *self.mover.lock() = Findings::default();
        let (mut mover, share) = (Mover::default(), CpuShare::presumed_costly());
        let mut published = self.quorum.published();
        loop {
            sleep(PAUSE).await;
            let (view, now) = (Draft::new(&self.image(), self.file.clone()), now());
            let usages = self.mover.lock().recent_usages(now);
            let (mut steps, mut status) = (mover.watch_brokers(&view, now), MovesStatus::default());
            // Time alone calls for a step only while something moves or a broker is down.
            let (image, version) = (view.image(), view.image().version());
            let is_calm = !image.moves().is_busy() && image.brokers().all(|it| it.is_active());
            if image.moves().is_busy() {
                let advancing = self.host.compute(&share, move || {
                    let outcome = mover.advance(&view, &usages, now);
                    (mover, outcome)
                });
                let more;
                (mover, (more, status)) = advancing.await;
                steps.extend(more);
            }
            self.mover.lock().status = status;
            if !steps.is_empty() {
                // Steps that are lost are chosen again.
                let _ = self.take_steps(steps).await;
            } else if is_calm {
                let _ = published.wait_for(|it| it.image.version() > version).await;
            }
        }
    }

    async fn take_steps(&self, steps: Vec<Step>) -> Result<(), ControlError> {
        let deciding = self.decide(move |draft, sessions| {
            let now = now();
            for step in steps {
                let is_fit = |leader, isr: &[NodeId]| sessions.is_fit_to_lead(leader, isr, now);
                moves::take(draft, step, &is_fit);
            }
            sessions.close_unregistered(draft.image());
            sessions.review_damage();
            Ok(())
        });
        deciding.await.map(drop)
    }

    pub fn record_usage(&self, report: ReportUsage) -> Result<(), ControlError> {
        self.with_sessions(|_| ())?;
        if self.image().broker(report.broker).is_some() {
            self.mover.lock().record(report.broker, report.usage, now());
        }
        Ok(())
    }

    /// What is wanted is as of now, and how far it has come is as of the mover's last look.
    pub async fn moves_status(&self) -> Result<MovesStatus, ControlError> {
        self.decide(|_, _| Ok(())).await?;
        let image = self.image();
        let (mut status, seen) = (image.moves().status(), self.mover.lock().status.clone());
        let is_current = (&seen.departures, seen.balance) == (&status.departures, status.balance);
        if is_current && image.moves().is_busy() {
            let rate = status.rate;
            status = seen;
            status.rate = rate;
        }
        Ok(status)
    }
}
