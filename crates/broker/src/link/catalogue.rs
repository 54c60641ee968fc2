//! Follows the source's topics, their partitions and settings, and its ACLs.

use highwater_metadata::link::{SkippedTopic, SourceTopic, SourceUpdate};
use highwater_protocol::{ErrorCode, TopicId};
use highwater_security::acl::AclChange;

use super::choice::{choose_settings, choose_topics, defaults, settle_defaults};
use super::notes::Concern;
use super::{OpenLink, Trouble};

/// In one change of the metadata.
const TOPICS_AT_ONCE_MAX: usize = 100;

impl OpenLink {
    /// Returns the topics that could not be brought up to date. The ACLs come first, so that no
    /// topic is created without those that protect it. If they fail, the topics that are here
    /// are still followed, but the result is an error, which holds up a promotion.
    pub async fn follow_catalogue(&self) -> Result<Vec<SkippedTopic>, Trouble> {
        let acls = match self.link.copies_acls {
            true => self.follow_acls().await,
            false => Ok(None),
        };
        (self.notes).set_problem(Concern::Acls, acls.clone().unwrap_or_else(Some));
        let followed = self.follow_topics(acls.is_ok()).await;
        if let Ok(skipped) = &followed {
            self.notes.skipped.lock().clone_from(skipped);
        }
        (self.notes).set_problem(Concern::Topics, followed.as_ref().err().cloned());
        acls.map_err(|cause| format!("the ACLs come first: {cause}"))?;
        followed
    }

    async fn follow_topics(&self, may_create: bool) -> Result<Vec<SkippedTopic>, Trouble> {
        let (layout, image) = (self.source.layout(None).await?, self.image());
        let (link, broker) = (&self.link, &self.links.broker);
        let (names, mut skipped) = choose_topics(&layout, &link.pattern, &link.name, &image)?;
        let defaults = defaults(image.configs(), &broker.settings.explicit);
        let settings = self.source.topic_settings(&names).await?;

        let mut changed = Vec::new();
        for (name, settings) in settings {
            let (topic, here) = (layout.topic(&name)?, image.topic_named(&name));
            if here.is_none() && !may_create {
                let reason = "the ACLs come first".to_owned();
                skipped.push(SkippedTopic { name, reason });
                continue;
            }
            // Under our defaults it might lose records that the source keeps.
            let mut settings = match settings {
                Ok(settings) => settings,
                Err(trouble) => {
                    let reason = format!("its settings cannot be read: {trouble}");
                    skipped.push(SkippedTopic { name, reason });
                    continue;
                }
            };
            let linked = here.and_then(|here| image.links().topic(here.id));
            settle_defaults(&mut settings, |name| {
                linked?.configs.get(name).or(defaults.get(name))
            });
            let configs = choose_settings(&settings, &defaults).0;
            if linked.is_some_and(|linked| linked.configs == configs)
                && here.is_some_and(|here| here.partitions.len() >= topic.leaders.len())
            {
                continue;
            }
            changed.push(SourceTopic {
                id: here.map_or_else(|| TopicId::from_random(broker.host.random()), |it| it.id),
                name,
                source_id: linked.map_or(topic.id, |linked| linked.source_id),
                partitions: topic.leaders.len() as i32,
                replication_factor: here.is_none().then_some(topic.replication_factor),
                configs,
            });
        }

        for some in changed.chunks(TOPICS_AT_ONCE_MAX) {
            let updates = Vec::from_iter(some.iter().cloned().map(SourceUpdate::Topic));
            let results = self.tell_controller(updates).await?;
            for (topic, result) in some.iter().zip(results) {
                // Another broker may just have created it, and if not the next round says so.
                if let Err(refusal) = result
                    && !refusal.is(ErrorCode::TopicAlreadyExists)
                {
                    let (name, reason) = (topic.name.clone(), refusal.to_string());
                    skipped.push(SkippedTopic { name, reason });
                }
            }
        }
        Ok(skipped)
    }

    /// Says why some can never be here, if there are any.
    async fn follow_acls(&self) -> Result<Option<Trouble>, Trouble> {
        let Some((wanted, others)) = self.source.acls().await? else {
            return Ok(Some("the source has no authorizer".to_owned()));
        };
        let lacking = (others > 0).then(|| {
            format!("Highwater cannot hold {others} of the source's, which may include a Deny")
        });
        let image = self.image();
        let brought = image.links().acls(&self.link.name);
        let mut changes = Vec::new();
        for acl in wanted.iter().filter(|acl| !brought.contains(*acl)) {
            changes.push(AclChange::Add(acl.clone()));
        }
        changes.retain(|change| !image.acls().shows(change));
        for acl in brought.iter().filter(|acl| !wanted.contains(*acl)) {
            changes.push(AclChange::Remove(acl.clone()));
        }
        if changes.is_empty() {
            return Ok(lacking);
        }
        let mut results = (self.tell_controller(vec![SourceUpdate::Acls(changes)])).await?;
        let result = results.pop().unwrap_or(Ok(()));
        result.map(|()| lacking).map_err(|it| it.to_string())
    }
}
