//! Finds the active controller and calls it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_metadata::control::{ActFor, ClaimChange, ConfirmVersion, ControlCall, ControlError};
use highwater_metadata::upgrade::VoterLevels;
use highwater_protocol::{ErrorCode, Hello, NodeId, Refusal};
use highwater_rpc::{ConnectError, Connection, RpcError};
use highwater_security::Principal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::locator::Locator;
use crate::state::{BrokerContext, MetadataCache};

/// The target until some controller is known.
const NOBODY: NodeId = NodeId(-1);

const CONNECT_TIMEOUT: Duration = Duration::from_millis(750);

/// The pause after every voter has been tried.
const ROUND_PAUSE: Duration = Duration::from_millis(50);

/// An eager caller's pause grows to that by this much each round, since the election that follows
/// a killed controller takes only a few syncs.
const EAGER_PAUSE_STEP: Duration = Duration::from_millis(2);

/// An election takes fewer rounds. After this many, the controllers may have changed.
const ROUNDS_BEFORE_SEARCH: u32 = 20;

/// For a call that waits for a commit.
pub(super) const DECISION_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct ControllerLink {
    broker: Arc<BrokerContext>,
    pub locator: Arc<Locator>,
    /// The last controller to answer with authority.
    active: watch::Sender<Option<NodeId>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("controller {0}: {1}")]
    Unanswered(NodeId, RpcError),
    #[error("no controller is active")]
    NoActiveController,
    #[error(transparent)]
    Refused(Refusal),
}

impl ControllerLink {
    pub fn new(broker: Arc<BrokerContext>, metadata: Arc<MetadataCache>) -> Self {
        Self {
            locator: Arc::new(Locator::new(broker.clone(), metadata)),
            broker,
            active: watch::Sender::new(None),
        }
    }

    /// Whether most voters are of another cluster than this broker.
    pub fn is_foreign(&self) -> bool {
        self.locator.is_foreign()
    }

    pub fn channel(&self) -> Channel<'_> {
        let mut active = self.active.subscribe();
        let known = *active.borrow_and_update();
        let target = known.unwrap_or_else(|| self.voter_after(NOBODY));
        Channel {
            link: self,
            active,
            target,
            connection: None,
            claim: None,
            author: None,
            tried: BTreeSet::new(),
            failed_rounds: 0,
            pause_step: ROUND_PAUSE,
        }
    }

    /// For the one caller that clients wait for in a failover. Each round costs new connections.
    pub(super) fn eager_channel(&self) -> Channel<'_> {
        Channel {
            pause_step: EAGER_PAUSE_STEP,
            ..self.channel()
        }
    }

    /// A channel for one client's change. A call that it has given up on cannot act once a
    /// later one has been answered.
    pub(super) fn channel_for_change(&self, author: Option<Principal>) -> Channel<'_> {
        Channel {
            claim: Some(ClaimChange::from_random(self.broker.host.random())),
            author,
            ..self.channel()
        }
    }

    /// Asks a question on behalf of a client. A change goes through [`super::ControllerClient::make_change`].
    pub async fn ask<C: ControlCall>(
        &self,
        call: &C,
        deadline: Instant,
    ) -> Result<C::Output, Refusal> {
        self.ask_for(None, call, deadline).await
    }

    /// The same for a change that is safe to repeat, and whose events name `author`.
    pub async fn ask_for<C: ControlCall>(
        &self,
        author: Option<Principal>,
        call: &C,
        deadline: Instant,
    ) -> Result<C::Output, Refusal> {
        let mut channel = Channel {
            author,
            ..self.channel()
        };
        timeout_at(deadline, channel.call(call, DECISION_TIMEOUT))
            .await
            .unwrap_or_else(|_| Err(timed_out()))
    }

    async fn connect(&self, voter: NodeId) -> Result<Connection, RpcError> {
        let hello = Hello {
            node: Some(voter),
            founding: self.broker.founding(),
        };
        let Some(endpoint) = self.locator.candidates().remove(&voter) else {
            self.locator.search_soon();
            return Err(std::io::Error::other("its address is not known").into());
        };
        let greeted = self
            .broker
            .controller_connector
            .greet(&endpoint, hello, CONNECT_TIMEOUT)
            .await;
        if let Err(ConnectError::WrongPeer(_)) = &greeted {
            self.locator.search_soon();
        }
        let (connection, _) = greeted?;
        // This comes first, since the metadata of such a cluster may not even decode.
        let cluster_level = connection.peer_levels().unwrap_or_default().cluster;
        if let Err(too_old) = cluster_level.check_supported() {
            self.broker.signals.fail(too_old.into());
            return Err(Refusal::new(ErrorCode::UnsupportedVersion, too_old.to_string()).into());
        }
        Ok(connection)
    }

    pub(super) async fn voter_levels(&self) -> VoterLevels {
        let ask = |voter| async move {
            let levels = self
                .connect(voter)
                .await
                .ok()
                .and_then(|it| it.peer_levels());
            (voter, levels.map(|levels| levels.newest))
        };
        join_all(self.locator.controllers().into_keys().map(ask))
            .await
            .into_iter()
            .collect()
    }

    fn voter_after(&self, id: NodeId) -> NodeId {
        let voters = self.locator.candidates();
        let later = voters.keys().find(|&&voter| voter > id);
        later.or(voters.keys().next()).copied().unwrap_or(id)
    }
}

pub(super) fn timed_out() -> Refusal {
    let message = "No active controller answered in time. The request may still take effect.";
    Refusal::new(ErrorCode::RequestTimedOut, message)
}

/// One caller's connection to whichever controller is active.
pub(crate) struct Channel<'a> {
    link: &'a ControllerLink,
    active: watch::Receiver<Option<NodeId>>,
    target: NodeId,
    connection: Option<Connection>,
    /// Made on each new connection.
    claim: Option<ClaimChange>,
    /// Named on each new connection.
    author: Option<Principal>,
    /// The voters that have failed in this round.
    tried: BTreeSet<NodeId>,
    failed_rounds: u32,
    pause_step: Duration,
}

impl Channel<'_> {
    /// Repeats the call until the active controller answers, so it must be safe to repeat.
    pub async fn call<C: ControlCall>(
        &mut self,
        call: &C,
        limit: Duration,
    ) -> Result<C::Output, Refusal> {
        loop {
            match self.attempt(call, limit).await {
                Ok(output) => return Ok(output),
                Err(CallError::Refused(refusal)) => return Err(refusal),
                Err(CallError::Unanswered(..) | CallError::NoActiveController) => {}
            }
        }
    }

    /// Tries one controller, and picks the next to try if that fails.
    pub async fn attempt<C: ControlCall>(
        &mut self,
        call: &C,
        limit: Duration,
    ) -> Result<C::Output, CallError> {
        if !self.tried.is_empty() && self.tried.len() >= self.link.locator.candidates().len() {
            self.failed_rounds += 1;
            if self.failed_rounds.is_multiple_of(ROUNDS_BEFORE_SEARCH) {
                self.link.locator.search_soon();
            }
            sleep(ROUND_PAUSE.min(self.pause_step * self.failed_rounds)).await;
            self.tried.clear();
        }
        let (link, target) = (self.link, self.target);
        let elsewhere = async {
            while self.active.changed().await.is_ok() {
                if let Some(active) = self
                    .active
                    .borrow_and_update()
                    .filter(|&active| active != target)
                {
                    return Some(active);
                }
            }
            None
        };
        let outcome = tokio::select! {
            biased;
            outcome = exchange(link, target, self.connection.take(), self.claim, self.author.as_ref(), call, limit) => outcome,
            // Another caller has found the successor, and this one may be frozen.
            Some(active) = elsewhere => {
                self.target = active;
                return Err(CallError::NoActiveController);
            }
        };

        let (connection, answer) = match outcome {
            Ok((connection, Ok(output))) => (connection, Ok(output)),
            Ok((connection, Err(ControlError::Refused(refusal)))) => {
                (connection, Err(CallError::Refused(refusal)))
            }
            Ok((connection, Err(ControlError::NotController { leader }))) => {
                self.move_on(leader);
                // A claim ends with its controller's term.
                let is_of_use = self.target == target && self.claim.is_none();
                self.connection = is_of_use.then_some(connection);
                return Err(CallError::NoActiveController);
            }
            Err(error) => {
                self.move_on(None);
                return Err(match target == NOBODY {
                    true => CallError::NoActiveController,
                    false => CallError::Unanswered(target, error),
                });
            }
        };
        self.connection = Some(connection);
        self.tried.clear();
        self.failed_rounds = 0;
        link.active
            .send_if_modified(|active| active.replace(target) != Some(target));
        answer
    }

    fn move_on(&mut self, hint: Option<NodeId>) {
        self.tried.insert(self.target);
        let voters = self.link.locator.candidates();
        if hint.is_some_and(|id| !voters.contains_key(&id)) {
            self.link.locator.search_soon();
        }
        let hint = hint.filter(|id| voters.contains_key(id));
        let mut ids = hint.into_iter().chain(voters.keys().copied());
        let untried = ids.find(|id| !self.tried.contains(id));
        self.target = untried
            .or(hint)
            .unwrap_or_else(|| self.link.voter_after(self.target));
    }

    /// Waits until the controller closes the idle connection. Safe to cancel.
    pub async fn closed(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.closed().await;
            self.connection = None;
        }
    }
}

async fn exchange<C: ControlCall>(
    link: &ControllerLink,
    target: NodeId,
    connection: Option<Connection>,
    claim: Option<ClaimChange>,
    author: Option<&Principal>,
    call: &C,
    limit: Duration,
) -> Result<(Connection, C::Reply), RpcError> {
    let (mut connection, claim, author) = match connection {
        Some(connection) => (connection, None, None),
        None => (link.connect(target).await?, claim, author),
    };
    if let Some(author) = author.filter(|_| connection.may_call::<ActFor>()) {
        let principal = author.to_string();
        if let Err(error) = connection
            .call(&ActFor { principal }, CONNECT_TIMEOUT)
            .await?
        {
            return Ok((connection, Err(error)));
        }
    }
    // A controller of the first release takes no claims.
    if let Some(claim) = claim.filter(|_| connection.may_call::<ClaimChange>())
        && let Err(error) = connection.call(&claim, CONNECT_TIMEOUT).await?
    {
        return Ok((connection, Err(error)));
    }
    // Only the active controller's release is a reason to give up.
    if !connection.may_call::<C>() {
        let is_active = connection.call(&ConfirmVersion, limit).await?;
        let message = format!("Controller {target} must be restarted on a newer release first.");
        let refusal = Refusal::new(ErrorCode::InvalidUpdateVersion, message);
        return Ok((connection, is_active.and(Err(refusal.into()))));
    }
    let reply = connection.call(call, limit).await?;
    Ok((connection, reply))
}
