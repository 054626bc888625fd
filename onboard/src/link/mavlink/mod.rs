//! The link to a PX4 or ArduCopter autopilot. It never arms and never changes a mode, so the pilot can always take
//! control with the mode switch.
//!
//! [`Protocol`] holds all the logic, and does no input or output. This file gives it a port, a clock and a pose feed.
//!
//! The autopilot follows dmrac's setpoints only in the *external mode*: Offboard on PX4, and GUIDED on ArduCopter. To
//! *hand back* is to level the vehicle and stop commanding it, so that the autopilot's own controllers take over.

mod authority;
mod checklist;
mod mismatch;
mod outbox;
mod parameters;
mod port;
mod pose_monitor;
mod protocol;
mod reporter;
mod session;
mod setpoints;
mod settings;
mod telemetry;

use std::time::SystemTime;

use anyhow::{Context, Result};
use dmrac_control::signal::MultirotorInput;
use dmrac_control::status::Status;
use dmrac_control::{Command, Input};
use dmrac_proto::address::Transport;
use dmrac_proto::autopilot::{self, MavlinkReader};
use rtrb::Producer;

pub use self::outbox::Outbox;
use self::port::Port;
pub use self::protocol::Protocol;
pub use self::settings::{MavlinkConfig, Settings, ThrottleSettings};
use super::interface::{Inspection, Link, LinkConfig, LinkKind, Received};
use super::notice::Notice;
use crate::mocap::PoseFeed;
use crate::source_clock::now;

pub(super) const KIND: LinkKind = LinkKind {
    scheme: settings::SCHEME,
    example: "mavlink://127.0.0.1:14540",
    has_autopilot: true,
    check_table: Some(|table| table.read::<Settings>().map(drop)),
    check: |config| {
        let transport = Transport::parse(config.url).context("onboard.link")?;
        let mavlink = MavlinkConfig::of(config)?;
        config.control.map_or(Ok(()), |control| mavlink.check(control, &transport))
    },
    open: |config, feed, notices| Ok(Box::new(MavlinkLink::open(config, feed, notices)?)),
};

/// The port, and the queue of notices for the user.
struct Io {
    reader: MavlinkReader<Port>,
    notices: Producer<Notice>,
}

impl Outbox for Io {
    fn send(&mut self, frame: &[u8]) {
        self.reader.get_mut().send(frame);
    }

    fn notify(&mut self, notice: Notice) {
        self.notices.push(notice).ok();
    }
}

struct MavlinkLink {
    protocol: Protocol,
    io: Io,
    feed: Option<PoseFeed>,
    /// The time of the autopilot's state that was last inspected.
    inspected_t: Option<f64>,
}

impl MavlinkLink {
    fn open(config: &LinkConfig, feed: Option<PoseFeed>, notices: Producer<Notice>) -> Result<Self> {
        let reader = MavlinkReader::new(Port::open(&Transport::parse(config.url)?)?);
        Ok(Self {
            protocol: Protocol::new(MavlinkConfig::of(config)?),
            io: Io { reader, notices },
            feed,
            inspected_t: None,
        })
    }

    /// Waits briefly for one message, sends whatever is due, and returns a state if one needs a command.
    fn poll(&mut self) -> Option<(f64, MultirotorInput)> {
        if let Ok(Some((header, message))) = autopilot::read(&mut self.io.reader) {
            // Other programs may send to this port too. Once the autopilot is known, replies go only to its address.
            if self.protocol.receive(header, &message, now(), &mut self.io) || self.protocol.autopilot().is_none() {
                self.io.reader.get_mut().reply_to_last_sender();
            }
        }
        self.protocol.unix_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() - now();
        self.protocol.poll(self.feed.as_mut().and_then(PoseFeed::newest_fix), now(), &mut self.io)
    }
}

impl Link for MavlinkLink {
    fn url(&self) -> String {
        self.io.reader.get_ref().url()
    }

    fn receive(&mut self) -> Received {
        self.poll().map_or(Received::Nothing, |(t, state)| Received::State(t, Input::Multirotor(state)))
    }

    fn send(&mut self, _: f64, command: &Command, status: Status) {
        self.protocol.command(command, status.phase, now(), &mut self.io);
    }

    fn leave(&mut self) {
        while !self.protocol.leave(now()) {
            self.poll();
        }
    }

    /// Unlike `receive`, this also shows the attitude of an autopilot that has no position.
    fn inspect(&mut self) -> Inspection {
        let has_feed = self.feed.is_some();
        let from_feed = self.poll().filter(|_| has_feed).map(|(_, state)| (state.position, state.q_world_body));
        let new_estimate = self.protocol.estimate().filter(|new| self.inspected_t.replace(new.t) != Some(new.t));
        let pose = new_estimate.map(|estimate| {
            let (position, attitude) = from_feed.unwrap_or((estimate.position, estimate.q_world_body));
            let lacks_position = from_feed.is_none() && (has_feed || estimate.position_t.is_none());
            Inspection { lacks_position, ..Inspection::of_pose(estimate.t, position, attitude) }
        });
        Inspection {
            peer: self.protocol.autopilot().map(|(firmware, system)| format!("{}, system {system}", firmware.name())),
            checks: self.protocol.checks(now()).collect(),
            ..pose.unwrap_or_default()
        }
    }
}
