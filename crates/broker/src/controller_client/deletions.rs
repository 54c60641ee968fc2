//! Gets deletions of records, groups and offsets into the cluster's events.
//!
//! Those requests need no controller, so they only leave a note here, and a task passes it on.
//! Applications such as Kafka Streams delete all day. So each user may cause a few events at once
//! and then one now and then, and whatever it deletes meanwhile is summed up in its next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_host::now;
use highwater_metadata::deletions::{Deletion, DeletionKind, DeletionSummary};
use highwater_security::Principal;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout_at;
use tracing::{info, warn};

use super::ControllerClient;
use super::link::DECISION_TIMEOUT;

const OF_A_USER: Rate = Rate {
    burst: 20,
    interval: Duration::from_secs(120),
};
const OF_THE_BROKER: Rate = Rate {
    burst: 100,
    interval: Duration::from_secs(10),
};

/// Further users share an account, whose events name nobody.
const ACCOUNTS_MAX: usize = 1_000;

const LOGGED_ID_BYTES_MAX: usize = 200;

struct Rate {
    burst: u32,
    interval: Duration,
}

/// The time by which all the events so far are paid for, at one in each interval.
#[derive(Clone, Copy, Default)]
struct Debt(Option<Instant>);

impl Debt {
    fn next_turn(self, rate: &Rate, now: Instant) -> Instant {
        let owed = self.0.map(|until| until.saturating_duration_since(now));
        let credit = rate.interval * (rate.burst - 1);
        now + owed.unwrap_or_default().saturating_sub(credit)
    }

    fn charge(&mut self, rate: &Rate, now: Instant) {
        self.0 = Some(self.0.unwrap_or(now).max(now) + rate.interval);
    }
}

/// Each kind has its own, so that an application's routine does not delay a rarer deletion.
type Owner = (Option<Principal>, DeletionKind);

#[derive(Default)]
struct Account {
    untold: DeletionSummary,
    debt: Debt,
}

#[derive(Default)]
struct Accounts {
    by_owner: BTreeMap<Owner, Account>,
    debt: Debt,
}

impl Accounts {
    fn add(&mut self, author: Option<&Principal>, deletion: Deletion<'_>) {
        let mut owner = (author.cloned(), deletion.kind());
        if self.by_owner.len() >= ACCOUNTS_MAX && !self.by_owner.contains_key(&owner) {
            owner.0 = None;
        }
        self.by_owner.entry(owner).or_default().untold.add(deletion);
    }

    /// The next event, of the user that has had the fewest lately. Or else when to ask again.
    fn take(&mut self, now: Instant) -> Result<(Owner, DeletionSummary), Option<Instant>> {
        (self.by_owner).retain(|_, it| !it.untold.is_empty() || it.debt.0 > Some(now));
        let waiting = (self.by_owner.iter_mut()).filter(|(_, it)| !it.untold.is_empty());
        let (owner, account) = waiting.min_by_key(|(_, it)| it.debt.0).ok_or(None)?;
        let own_turn = account.debt.next_turn(&OF_A_USER, now);
        let turn = own_turn.max(self.debt.next_turn(&OF_THE_BROKER, now));
        if turn > now {
            return Err(Some(turn));
        }
        account.debt.charge(&OF_A_USER, now);
        self.debt.charge(&OF_THE_BROKER, now);
        Ok((owner.clone(), std::mem::take(&mut account.untold)))
    }
}

#[derive(Default)]
pub(crate) struct Deletions {
    accounts: Mutex<Accounts>,
    added: Notify,
}

impl Deletions {
    /// Logs each, and never waits.
    pub fn note(&self, author: Option<&Principal>, deletions: &[Deletion<'_>]) {
        let by = author.map_or(String::new(), |it| format!(" (by {:?})", it.as_str()));
        for &deletion in deletions {
            info!("{}{by}", tell(deletion));
        }
        let mut accounts = self.accounts.lock();
        (deletions.iter()).for_each(|&deletion| accounts.add(author, deletion));
        self.added.notify_one();
    }
}

fn tell(deletion: Deletion<'_>) -> String {
    let quoted = |id: &str| format!("{:?}", &id[..id.floor_char_boundary(LOGGED_ID_BYTES_MAX)]);
    match deletion {
        Deletion::Records(topic, index, until) => {
            format!("{topic}-{index}: deleting the records before offset {until}, on request")
        }
        Deletion::Group(id) => format!("deleted group {}", quoted(id)),
        Deletion::Offset(id, topic, index) => {
            format!(
                "{topic}-{index}: deleted the offset of group {}",
                quoted(id)
            )
        }
    }
}

impl ControllerClient {
    pub async fn record_deletions(self: Arc<Self>) {
        loop {
            let taken = self.deletions.accounts.lock().take(now());
            let added = self.deletions.added.notified();
            match taken {
                Ok((owner, summary)) => self.record(owner, summary).await,
                Err(Some(turn)) => drop(timeout_at(turn.into(), added).await),
                Err(None) => added.await,
            }
        }
    }

    /// Waits for a controller as long as it takes.
    async fn record(&self, (author, kind): Owner, summary: DeletionSummary) {
        let mut received = self.metadata.received.subscribe();
        let known = received.borrow().history().totals().events;
        let event = summary.into_event(kind, self.broker.id, known);
        let mut channel = self.link.channel_for_change(author);
        match channel.call(&event, DECISION_TIMEOUT).await {
            // The next event may read the same, and must not pass for a copy of this one.
            Ok(version) => drop(received.wait_for(|it| it.version() >= version).await),
            Err(refusal) => warn!("a deletion is missing from the events: {refusal}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The users whose events leave now.
    fn drain(accounts: &mut Accounts, now: Instant) -> Vec<Option<Principal>> {
        Vec::from_iter(std::iter::from_fn(|| Some(accounts.take(now).ok()?.0.0)))
    }

    #[test]
    fn a_flood_makes_few_events_and_delays_nobody_else() {
        let (mut accounts, start) = (Accounts::default(), Instant::now());
        let [flooder, operator] = ["flooder", "operator"].map(Principal::user);
        let mut events = 0;
        for second in 0..=3600 {
            accounts.add(Some(&flooder), Deletion::Group("g"));
            events += drain(&mut accounts, start + Duration::from_secs(second)).len();
        }
        assert_eq!(events, 20 + 30);

        let later = start + Duration::from_secs(3601);
        accounts.add(Some(&flooder), Deletion::Group("g"));
        accounts.add(Some(&operator), Deletion::Group("billing"));
        assert_eq!(drain(&mut accounts, later), [Some(operator)]);
        let turn = accounts.take(later).err().flatten().unwrap();
        assert_eq!(drain(&mut accounts, turn), [Some(flooder)]);
    }

    #[test]
    fn many_users_are_bounded_together_and_then_forgotten() {
        let (mut accounts, start) = (Accounts::default(), Instant::now());
        for user in 0..5_000 {
            accounts.add(
                Some(&Principal::user(&user.to_string())),
                Deletion::Group("g"),
            );
        }
        assert_eq!(accounts.by_owner.len(), ACCOUNTS_MAX + 1);
        assert_eq!(drain(&mut accounts, start).len(), 100);
        for hour in 1..=12 {
            drain(&mut accounts, start + Duration::from_hours(hour));
        }
        assert!(accounts.by_owner.is_empty());
    }
}
