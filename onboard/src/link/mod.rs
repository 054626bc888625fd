//! Vehicle links: where states come from and commands go. They run on the real-time thread.

pub mod mavlink;
mod notice;
mod plant;

use anyhow::Result;
use dmrac_control::status::Status;
use dmrac_control::{Command, Dropped, Input};
use dmrac_proto::address::SimulatedLink;
use rtrb::Producer;

pub(crate) use self::notice::{Notice, Severity};
use crate::Configuration;
use crate::feed::Follower;

#[expect(clippy::large_enum_variant, reason = "the tick's thread cannot allocate")]
pub(crate) enum Received {
    Nothing,
    State(f64, Input),
    Dropped(Dropped),
}

pub(crate) trait Link: Send {
    /// The URL that reaches it.
    fn url(&self) -> String;

    /// Waits a moment for a state.
    fn receive(&mut self) -> Received;

    /// Answers the last state.
    fn send(&mut self, stamp: f64, command: &Command, status: Status);

    /// Leaves the vehicle safe before the daemon stops, and returns once it is. It needs no tick, so it also serves
    /// after the tick has failed.
    fn leave(&mut self) {}

    /// The last state's time was not after the one before. Returns whether it begins a new flight, and if so gives it
    /// again.
    fn restarts(&mut self) -> bool {
        false
    }
}

pub(crate) fn open(configuration: &Configuration, notices: Producer<Notice>) -> Result<Box<dyn Link>> {
    let Configuration { control, onboard, .. } = configuration;
    let feed = Follower::of(onboard)?;
    Ok(match SimulatedLink::parse(&onboard.link)? {
        SimulatedLink::Plant(address) => {
            Box::new(plant::Plant::bind(address, control.vehicle()?.state_form(), feed, notices)?)
        }
        SimulatedLink::Mavlink(transport) => {
            Box::new(mavlink::Mavlink::open(&transport, mavlink::Plan::of(configuration), feed, notices)?)
        }
    })
}
