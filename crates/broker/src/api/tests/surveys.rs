//! An operator's survey waits behind no client's work.

use std::sync::Arc;
use std::time::Duration;

use highwater_host::{CpuShare, Runtimes};
use highwater_metadata::link::DescribeLinks;
use highwater_metadata::moves::SurveyBrokers;
use highwater_metadata::survey::TakeSurvey;
use highwater_metadata::transactions::SurveyTransactions;
use highwater_metadata::upgrade::DescribeUpgrade;
use tokio::sync::RwLock;
use tokio::time::timeout;

use super::fixture::Fixture;

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn surveys_are_answered_while_clients_hold_every_compute_thread() {
    let runtimes = Runtimes::start().unwrap();
    let host = runtimes.host();
    let gate = Arc::new(RwLock::new(()));
    let closed = gate.blocking_write();
    let mut crowd = Vec::new();
    for share in [CpuShare::default(), CpuShare::presumed_costly()] {
        for _ in 0..host.data_threads() {
            let gate = gate.clone();
            crowd.push(host.compute(&share, move || drop(gate.blocking_read())));
        }
    }

    runtimes.run(async {
        // A failure opens the gate, or else the runtimes would wait for their threads for ever.
        let _closed = closed;
        let broker = Fixture::start_on(host).await;
        let (cluster, upgrade) = (TakeSurvey { topic: None }, DescribeUpgrade::default());
        let transactions = SurveyTransactions(TakeSurvey { topic: None });
        let (brokers, links) = (SurveyBrokers, DescribeLinks { name: None });
        let surveys = async {
            tokio::try_join!(
                broker.call(&cluster),
                broker.call(&transactions),
                broker.call(&upgrade),
                broker.call(&brokers),
                broker.call(&links),
            )
        };
        let answers = timeout(PATIENCE, surveys).await;
        let (status, ..) = answers.expect("a survey waits behind the crowd").unwrap();
        assert_eq!(Vec::from_iter(status.controllers.into_values()), [false]);
    });
}
