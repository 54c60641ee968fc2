//! What idle replicas cost the periodic work.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::fixture::Fixture;
use crate::api::Parts;
use crate::log_tasks::Checkpointer;

/// A checkpoint ends by putting the disk's reserve back.
async fn await_checkpoint(parts: &Parts) {
    let directory = &parts.partitions.directories[0];
    directory.release_reserve();
    parts.broker.signals.checkpoint.notify_one();
    while !directory.path().join("highwater.reserve").exists() {
        sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn a_checkpoint_takes_no_lock_of_an_idle_replica() {
    let fixture = Fixture::start().await;
    let parts = &fixture.parts;
    let checkpointer = Arc::new(Checkpointer {
        broker: parts.broker.clone(),
        metadata: parts.metadata.clone(),
        partitions: parts.partitions.clone(),
        rollback_guard: parts.rollback_guard.clone(),
    });
    let _running = parts.broker.host.spawn(checkpointer.run());
    await_checkpoint(parts).await;

    // The coordinator may still be loading the other one.
    let idle = parts.partitions.matching(|it| !it.topic.starts_with("__"));
    let locks = Vec::from_iter(idle.iter().map(|partition| partition.hold_lock()));
    assert_eq!(locks.len(), 2);
    let ended = timeout(Duration::from_secs(60), await_checkpoint(parts)).await;
    assert!(ended.is_ok(), "the checkpoint waits for a lock");
}
