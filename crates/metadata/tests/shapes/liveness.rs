//! A sample of the call by which brokers bear witness.

use highwater_metadata::liveness::{Pulse, PulseReply};
use highwater_protocol::{BrokerEpoch, NodeId};

use crate::pins::Pins;

pub fn pin(pins: &mut Pins) {
    let pulse = Pulse {
        broker: NodeId(4),
        epoch: BrokerEpoch(9),
        is_silent: [(NodeId(1), true), (NodeId(2), false)].into(),
        is_disk_late: true,
    };
    let reply = PulseReply {
        are_other_disks_prompt: true,
    };
    pins.call("Pulse", pulse, Ok(reply));
}
