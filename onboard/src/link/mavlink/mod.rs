//! Flies through PX4 or ArduCopter. It never arms and never changes a mode, so the pilot's switch always wins.
//!
//! [`Protocol`] holds all the logic. This file gives it a port, a clock and a pose feed.

mod authority;
mod check;
mod checklist;
mod mocap;
mod parameters;
mod port;
mod protocol;
mod session;
mod setpoints;
mod settings;
mod telemetry;

use std::time::SystemTime;

use anyhow::Result;
use dmrac_control::signal::MultirotorInput;
use dmrac_control::status::Status;
use dmrac_control::{Command, Input};
use dmrac_proto::address::Transport;
use dmrac_proto::autopilot::{self, MavlinkReader};
use rtrb::Producer;

pub use self::check::{Check, Verdict};
use self::port::Port;
pub use self::protocol::{Outbox, Plan, Protocol};
pub use self::settings::{Settings, ThrottleSettings};
pub use super::notice::{Notice, Severity};
use super::{Link, Received};
use crate::Configuration;
use crate::feed::Follower;
use crate::source_clock::now;

impl Plan {
    pub fn of(Configuration { control, onboard, .. }: &Configuration) -> Self {
        let settings = onboard.mavlink.unwrap_or_default();
        Self { settings, airframe: control.multirotor.clone(), has_feed: onboard.pose.is_some() }
    }
}

struct Outlets {
    reader: MavlinkReader<Port>,
    notices: Producer<Notice>,
}

impl Outbox for Outlets {
    fn send(&mut self, frame: &[u8]) {
        self.reader.get_mut().send(frame);
    }

    fn tell(&mut self, notice: Notice) {
        self.notices.push(notice).ok();
    }
}

pub(crate) struct Mavlink {
    pub protocol: Protocol,
    outlets: Outlets,
    feed: Option<Follower>,
}

impl Mavlink {
    pub fn open(transport: &Transport, plan: Plan, feed: Option<Follower>, notices: Producer<Notice>) -> Result<Self> {
        let reader = MavlinkReader::new(Port::open(transport)?);
        Ok(Self { protocol: Protocol::new(plan), outlets: Outlets { reader, notices }, feed })
    }

    /// Waits a moment for one message, and sends what is due.
    pub fn poll(&mut self) -> Option<(f64, MultirotorInput)> {
        if let Ok(Some((header, message))) = autopilot::read(&mut self.outlets.reader) {
            // Other programs may send to this port too, and must not draw the setpoints away from the autopilot.
            if self.protocol.take(header, &message, now(), &mut self.outlets) || self.protocol.autopilot().is_none() {
                self.outlets.reader.get_mut().answer_last_sender();
            }
        }
        self.protocol.unix_clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() - now();
        self.protocol.poll(self.feed.as_mut().and_then(Follower::fix), now(), &mut self.outlets)
    }
}

impl Link for Mavlink {
    fn url(&self) -> String {
        self.outlets.reader.get_ref().url()
    }

    fn receive(&mut self) -> Received {
        self.poll().map_or(Received::Nothing, |(t, state)| Received::State(t, Input::Multirotor(state)))
    }

    fn send(&mut self, _: f64, command: &Command, status: Status) {
        self.protocol.command(command, status.phase, now(), &mut self.outlets);
    }

    fn leave(&mut self) {
        while !self.protocol.leave(now()) {
            self.poll();
        }
    }
}
