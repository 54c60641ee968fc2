//! `highwater brokers` and `highwater balance`: show a plan, give the controller its order, and
//! watch it being carried out.

pub mod balance;
pub mod brokers;
mod decommission;
mod preview;
mod watch;

use std::time::Duration;

use anyhow::{Context, Result};
use highwater_metadata::Image;
use highwater_metadata::moves::{BrokerSurvey, GiveOrder, Order, SurveyBrokers};

use crate::arguments::parse_bytes;
use crate::client::{Bootstrap, Client};

/// A broker gives the controllers 10 s to take an order, and a survey takes less.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, clap::Args)]
struct Throttle {
    /// The most that a broker sends or receives per second for these moves, such as 20M. By
    /// default the controller chooses
    #[arg(long = "throttle", value_name = "BYTES", value_parser = parse_bytes)]
    bytes_per_second: Option<u64>,
}

/// Learns of the other brokers first, since the one that is asked may be the one that goes.
async fn connect(bootstrap: &Bootstrap) -> Result<Client> {
    let mut client = Client::connect(bootstrap.clone()).await?;
    client.brokers().await?;
    Ok(client)
}

async fn survey(client: &mut Client) -> Result<(BrokerSurvey, Image)> {
    let survey = client.call(&SurveyBrokers, CALL_TIMEOUT).await?;
    let image = survey
        .image()
        .context("the broker's metadata is not whole")?;
    Ok((survey, image))
}

async fn give(client: &mut Client, order: Order, throttle: Throttle) -> Result<()> {
    let call = GiveOrder {
        order,
        bytes_per_second: throttle.bytes_per_second,
    };
    Ok(client.call(&call, CALL_TIMEOUT).await??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_is_a_positive_number_with_an_optional_unit() {
        assert_eq!(parse_bytes("1500"), Ok(1500));
        assert_eq!(parse_bytes(" 20m "), Ok(20 << 20));
        assert_eq!(parse_bytes("1 GiB"), Ok(1 << 30));
        for bad in ["", "0", "M", "-1", "1.5M", "20Mbit", "99999999999999G"] {
            assert!(parse_bytes(bad).is_err(), "{bad}");
        }
    }
}
