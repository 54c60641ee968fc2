//! Finds the source's leader for each partition that is led here, and keeps fetchers running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Task;
use highwater_metadata::Image;
use highwater_metadata::link::{Checkpoint, Progress, SourceUpdate, Stop};
use highwater_protocol::{Endpoint, LeaderEpoch, PartitionId, TopicId};
use tokio::time::{Instant, sleep_until};

use super::OpenLink;
use super::fetcher::{Fetcher, Route};
use super::layout::{Layout, SourceLeader};

const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// For each of the source's brokers. One fetches while the other appends.
const FETCHERS: i32 = 2;

/// The time at which a copy was caught up is stored this often at most, and at least.
const CHECKPOINT_INTERVAL_MS: (i64, i64) = (60_000, 6 * 3_600_000);

/// Each by the partition and our own leader epoch, with its topic's name and the source's id.
type Led = BTreeMap<(PartitionId, LeaderEpoch), (Arc<str>, Option<TopicId>)>;

type Fetchers = BTreeMap<(Endpoint, i32), (Vec<Route>, Task<()>)>;

impl OpenLink {
    pub async fn route_partitions(&self) {
        let mut images = self.links.metadata.applied.subscribe();
        let (mut led, mut leaders, mut fetchers) = (Led::new(), BTreeMap::new(), Fetchers::new());
        let mut due = Instant::now();
        loop {
            let now_led = self.led(&images.borrow_and_update().clone());
            if now_led != led || due <= Instant::now() {
                led = now_led;
                let is_settled = self.find_leaders(&led, &mut leaders).await;
                self.start_and_stop(&led, &leaders, &mut fetchers);
                self.store_times(&led).await;
                due = Instant::now()
                    + if is_settled {
                        REFRESH_INTERVAL
                    } else {
                        RETRY_PAUSE
                    };
            }
            tokio::select! {
                biased;
                () = sleep_until(due) => {}
                _ = images.changed() => {}
                () = self.notes.reroute.notified() => due = due.min(Instant::now() + RETRY_PAUSE),
            }
        }
    }

    /// The partitions that this broker has to copy.
    fn led(&self, image: &Image) -> Led {
        let (links, mut led, mut all) = (image.links(), Led::new(), BTreeSet::new());
        for id in links.topics_of(&self.link.name) {
            let Some((topic, linked)) = image.topic(id).zip(links.topic(id)) else {
                continue;
            };
            let partitions = topic.partitions();
            for (id, state) in partitions.filter(|(_, it)| it.leader == Some(self.links.broker.id))
            {
                all.insert((id, state.leader_epoch));
                if !matches!(links.progress(id), Some(Progress::Stopped(_))) {
                    let source = (topic.name.clone(), linked.source_id);
                    led.insert((id, state.leader_epoch), source);
                }
            }
        }
        self.notes.keep_only(|key| all.contains(key));
        led
    }

    /// Returns whether every partition has a leader.
    async fn find_leaders(
        &self,
        led: &Led,
        leaders: &mut BTreeMap<PartitionId, SourceLeader>,
    ) -> bool {
        let ids = BTreeSet::from_iter(led.keys().map(|(id, _)| *id));
        leaders.retain(|id, _| ids.contains(id));
        if led.is_empty() {
            return true;
        }
        let names = BTreeSet::from_iter(led.values().map(|(name, _)| &**name));
        let names = Vec::from_iter(names);
        let mut layout = self.source.layout(Some(&names)).await;
        // A stop is for good, and one broker may still know an earlier topic of the name.
        let mut remade = BTreeSet::new();
        for (name, source_id) in led.values() {
            let topic = layout.as_ref().ok().and_then(|it| it.topics.get(&**name));
            remade.extend(topic.filter(|it| !it.may_be(*source_id)).map(|_| name));
        }
        if !remade.is_empty() {
            layout = self.source.layout(Some(&names)).await;
        }

        let (mut is_settled, mut stops) = (layout.is_ok(), Vec::new());
        for (&(id, epoch), (name, source_id)) in led {
            let layout: Result<&Layout, _> = layout.as_ref().map_err(Clone::clone);
            let topic = layout.clone().and_then(|layout| layout.topic(name));
            if topic.is_ok_and(|topic| !topic.may_be(*source_id)) {
                leaders.remove(&id);
                let stop = SourceUpdate::Progress(id, epoch, Progress::Stopped(Stop::Recreated));
                stops.extend(remade.contains(name).then_some(stop));
                is_settled = false;
                continue;
            }
            match layout.and_then(|layout| layout.leader(name, id.index)) {
                // The broker that answered may lag behind.
                Ok(leader) if leaders.get(&id).is_some_and(|it| it.epoch > leader.epoch) => {}
                Ok(leader) => drop(leaders.insert(id, leader.clone())),
                Err(trouble) => {
                    is_settled = false;
                    (self.notes).update((id, epoch), |seen| seen.trouble = Some(trouble));
                }
            }
            is_settled &= self.links.partitions.get(id).is_some();
        }
        let _ = self.tell_controller(stops).await;
        is_settled
    }

    fn start_and_stop(
        &self,
        led: &Led,
        leaders: &BTreeMap<PartitionId, SourceLeader>,
        fetchers: &mut Fetchers,
    ) {
        let mut wanted = BTreeMap::<_, Vec<_>>::new();
        for (&(id, leader_epoch), &(_, source_id)) in led {
            if let Some((leader, partition)) = leaders.get(&id).zip(self.links.partitions.get(id)) {
                let key = (leader.address.clone(), id.index % FETCHERS);
                wanted.entry(key).or_default().push(Route {
                    partition,
                    leader_epoch,
                    source_id,
                    source_epoch: leader.epoch,
                });
            }
        }
        fetchers.retain(|key, (routes, _)| wanted.get(key) == Some(&*routes));
        for (key, routes) in wanted {
            fetchers.entry(key).or_insert_with_key(|(address, _)| {
                let fetcher = Fetcher::new(self.clone(), address.clone(), &routes);
                (routes, self.links.broker.host.spawn(fetcher.run()))
            });
        }
    }

    /// From these times the next leader tells whether the source may have removed a tombstone.
    async fn store_times(&self, led: &Led) {
        let (image, (least_ms, most_ms)) = (self.image(), CHECKPOINT_INTERVAL_MS);
        let updates = Vec::from_iter(led.keys().filter_map(|&(id, epoch)| {
            let &Progress::Copying(stored) = image.links().progress(id)? else {
                return None;
            };
            let time_ms = self.tombstone_time_ms(id.topic);
            let interval_ms = time_ms.map_or(most_ms, |ms| (ms / 4).clamp(least_ms, most_ms));
            let caught_up_at_ms = self.notes.seen((id, epoch)).caught_up_at_ms;
            let later = Progress::Copying(Checkpoint {
                caught_up_at_ms,
                ..stored
            });
            (caught_up_at_ms - stored.caught_up_at_ms > interval_ms)
                .then_some(SourceUpdate::Progress(id, epoch, later))
        }));
        let _ = self.tell_controller(updates).await;
    }
}
