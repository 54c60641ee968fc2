//! `highwater elect`: ends an offline partition's wait for an eligible replica.

use anyhow::{Context, Result, ensure};
use highwater_protocol::messages::elect_leaders_request::TopicPartitions;
use highwater_protocol::messages::{ElectLeadersRequest, TopicName};

use crate::arguments::parse_topic;
use crate::client::{ANSWER_TIMEOUT, Bootstrap, Client, Rejection, narrow};
use crate::terminal::print;

const UNCLEAN: i8 = 1;

const HELP: &str = "\
This is an unclean election. The running replica with the most complete log becomes the
leader. Records that only the missing replicas hold are lost, even if they were acknowledged.

Examples:
  highwater elect orders
  highwater elect orders --partition 3";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Arguments {
    /// The topic that has an offline partition
    #[arg(value_parser = parse_topic)]
    topic: TopicName,
    /// The partition to elect a leader for. By default, each one that has no leader
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

pub async fn run(
    Arguments {
        topic,
        partition,
        bootstrap,
    }: Arguments,
) -> Result<()> {
    let mut client = Client::connect(bootstrap).await?;
    let leaders = narrow(client.leaders(&topic, false).await?, &topic, partition)?;
    let offline: Vec<_> = leaders
        .into_iter()
        .filter(|(_, leader)| leader.is_none())
        .map(|(index, _)| index)
        .collect();
    let name = topic.as_str();
    ensure!(
        !offline.is_empty(),
        "nothing to elect: what you named of {name} has a leader"
    );

    let request = ElectLeadersRequest::default()
        .with_election_type(UNCLEAN)
        .with_timeout_ms(ANSWER_TIMEOUT.as_millis() as i32)
        .with_topic_partitions(Some(vec![
            TopicPartitions::default()
                .with_topic(topic.clone())
                .with_partitions(offline),
        ]));
    let response = client.ask_once(&request, 2 * ANSWER_TIMEOUT).await?;
    Rejection::check(response.error_code, None)?;

    let mut outcome = Ok(());
    for result in response
        .replica_election_results
        .iter()
        .flat_map(|topic| &topic.partition_result)
    {
        let index = result.partition_id;
        match Rejection::check(result.error_code, result.error_message.as_ref()) {
            Ok(()) => print(format_args!(
                "Elected a leader for {name}-{index}. Records may have been lost."
            ))?,
            refused => {
                outcome =
                    outcome.and(refused.with_context(|| format!("no leader for {name}-{index}")))
            }
        }
    }
    outcome
}
