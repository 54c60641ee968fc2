//! Creates and changes links for an operator.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::Image;
use highwater_metadata::link::{
    AlterLinks, ChangeLink, CheckSource, CreateLink, Link, LinkChange, LinkEdit, SourceAccess,
    SourceCheck, check_link_name,
};
use highwater_protocol::{ErrorCode, Refusal};
use tokio::time::Instant;

use super::check::check_against;
use super::choice::matcher;
use super::source::Source;
use super::{Links, Trouble};
use crate::security::Author;

const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

fn invalid(trouble: Trouble) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, trouble)
}

fn check_throttle(throttle: Option<u64>) -> Result<(), Refusal> {
    match throttle {
        Some(0) => Err(invalid(
            "A throttle of 0 copies nothing. Pause the link.".into(),
        )),
        _ => Ok(()),
    }
}

impl Links {
    pub async fn create(
        self: Arc<Self>,
        call: CreateLink,
        author: Option<Author>,
    ) -> Result<(), Refusal> {
        check_link_name(&call.name)?;
        check_throttle(call.throttle)?;
        matcher(&call.pattern).map(drop).map_err(invalid)?;
        let link = Arc::new(Link {
            id: call.id,
            name: call.name.into(),
            source_cluster_id: self.reach(&call.source, None).await?,
            source: call.source,
            pattern: call.pattern,
            copies_acls: call.copies_acls,
            throttle: call.throttle,
            is_paused: false,
        });
        self.decide(LinkEdit::Create(link.clone()), author).await?;
        // The link's status tells of whatever fails here, and it is tried again.
        if let Ok(open) = self.open(&link).await {
            let _ = open.follow_catalogue().await;
            let _ = open.follow_offsets().await;
        }
        Ok(())
    }

    pub async fn change(
        self: Arc<Self>,
        ChangeLink { name, change }: ChangeLink,
        author: Option<Author>,
    ) -> Result<(), Refusal> {
        match &change {
            LinkChange::Throttle(throttle) => check_throttle(*throttle)?,
            LinkChange::Source(access) => {
                let link = self
                    .confirmed_image()
                    .await?
                    .links()
                    .require(&name)?
                    .clone();
                (self.reach(access, Some(link.source_cluster_id.clone()))).await?;
            }
            _ => {}
        }
        self.decide(LinkEdit::Change(name, change), author).await
    }

    pub async fn check(self: Arc<Self>, call: CheckSource) -> Result<SourceCheck, Refusal> {
        let (image, broker) = (self.metadata.image(), &self.broker);
        let checking = check_against(&broker.host, call, &image, &broker.settings.explicit);
        checking.await.map_err(invalid)
    }

    /// Returns the source's cluster id.
    async fn reach(&self, access: &SourceAccess, meant: Option<String>) -> Result<String, Refusal> {
        let source = Source::open(&self.broker.host, access.clone(), meant).await;
        let source = source.map_err(invalid)?;
        let layout = source.layout(Some(&[])).await.map_err(invalid)?;
        (layout.check_is_other_than(&self.metadata.image())).map_err(invalid)?;
        Ok(layout.cluster_id)
    }

    /// Metadata that shows every change that was made before this call.
    pub(super) async fn confirmed_image(&self) -> Result<Arc<Image>, Refusal> {
        let deadline = Instant::now() + CHANGE_TIMEOUT;
        self.controller.confirmed_image(deadline).await
    }

    /// By the time it returns, every broker that answers acts on the change.
    pub(super) async fn decide(
        self: &Arc<Self>,
        edit: LinkEdit,
        author: Option<Author>,
    ) -> Result<(), Refusal> {
        let (call, deadline) = (AlterLinks(vec![edit]), Instant::now() + CHANGE_TIMEOUT);
        let (results, version) = self.controller.make_change(call, author, deadline).await;
        results.into_iter().collect::<Result<(), _>>()?;
        self.metadata.wait_for_applied(version, deadline).await;
        self.inspect_all(&self.metadata.image()).await;
        Ok(())
    }
}
