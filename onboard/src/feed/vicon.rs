//! Receives Vicon's UDP stream, and shares it with the other daemons on this computer.
//!
//! Only one socket can receive what is sent to a port. The first daemon to bind it passes each datagram on to those
//! that ask, and when it goes, the next to find the port free takes its place within a few frames.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_proto::address::{Feed, any_port, reachable};
use dmrac_proto::vicon;

use super::{Sighting, Source};
use crate::source_clock::now;

const WAIT: Duration = Duration::from_millis(15);
/// What a daemon sends to ask for copies, this often in seconds. It is forgotten after five times as long.
const REQUEST: &[u8] = b"copy";
const REQUEST_EVERY: f64 = 0.2;
const MAX_FOLLOWERS: usize = 256;
/// Seconds of frames from which their rate is first measured.
const RATE_SECONDS: f64 = 1.0;
/// A larger step of the frame number is a wrong number, or a Tracker that was started again.
const MAX_STEP: i32 = 1000;

/// Makes time of frame numbers. A wrong number gives a wrong time, which the source clock then repairs.
#[derive(Default)]
struct FrameClock {
    /// Seconds between frames: as the user gave it, and as measured.
    given: Option<f64>,
    measured: Option<f64>,
    /// As measured up to the last frame, whose number only the next frame shows to be right.
    unconfirmed: Option<f64>,
    /// The last frame, and the frames since the one that arrived at `start`.
    last: Option<u32>,
    frames: f64,
    start: f64,
    t: f64,
}

impl FrameClock {
    fn time(&mut self, frame: u32, arrival: f64) -> Option<f64> {
        let step = self.last.replace(frame).map(|last| frame.wrapping_sub(last) as i32);
        match step.filter(|step| (-MAX_STEP..MAX_STEP).contains(step)) {
            Some(step) => self.frames += f64::from(step),
            None => (self.frames, self.start) = (0.0, arrival),
        }
        let advances = step > Some(0);
        self.measured = self.unconfirmed.take().filter(|_| advances).or(self.measured);
        if advances && arrival - self.start >= RATE_SECONDS && self.frames > 0.0 {
            self.unconfirmed = Some((arrival - self.start) / self.frames);
        }
        self.t += self.given.or(self.measured)? * step.map_or(0.0, f64::from);
        Some(self.t)
    }
}

pub(super) struct Vicon {
    feed: Feed,
    socket: UdpSocket,
    /// Whether `socket` has the stream's own port.
    leads: bool,
    followers: Vec<(SocketAddr, f64)>,
    asked: f64,
    clock: FrameClock,
}

fn bind(address: SocketAddr) -> std::io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket.set_read_timeout(Some(WAIT)).map(|()| socket)
}

impl Vicon {
    pub fn open(feed: &Feed) -> Result<Self> {
        let first = bind(feed.address);
        let leads = !first.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
        let socket = if leads { first } else { bind(any_port(reachable(feed.address))) };
        let socket = socket
            .with_context(|| format!("cannot listen on {}, which must be an address of this computer", feed.address))?;
        let clock = FrameClock { given: feed.rate.map(f64::recip), ..FrameClock::default() };
        Ok(Self { feed: feed.clone(), socket, leads, followers: Vec::new(), asked: f64::MIN, clock })
    }

    fn follow(&mut self, silent: bool) {
        if let Some(socket) = silent.then(|| bind(self.feed.address).ok()).flatten() {
            (self.socket, self.leads) = (socket, true);
        } else if silent || now() - self.asked > REQUEST_EVERY {
            self.socket.send_to(REQUEST, reachable(self.feed.address)).ok();
            self.asked = now();
        }
    }

    fn lead(&mut self, datagram: &[u8], sender: SocketAddr) {
        let asks = datagram == REQUEST && (sender.ip().is_loopback() || sender.ip() == self.feed.address.ip());
        self.followers
            .retain(|(follower, asked)| now() - asked < 5.0 * REQUEST_EVERY && !(asks && *follower == sender));
        if asks && self.followers.len() < MAX_FOLLOWERS {
            self.followers.push((sender, now()));
        } else if datagram != REQUEST {
            self.followers.iter().for_each(|(follower, _)| drop(self.socket.send_to(datagram, follower)));
        }
    }
}

impl Source for Vicon {
    fn poll(&mut self, seen: &mut dyn FnMut(Sighting)) -> Result<()> {
        let mut buffer = [0; 2048];
        let received = self.socket.recv_from(&mut buffer).ok().map(|(len, sender)| (&buffer[..len], sender));
        match received {
            Some((datagram, sender)) if self.leads => self.lead(datagram, sender),
            _ if !self.leads => self.follow(received.is_none()),
            _ => {}
        }
        if let Some((frame, objects)) = received.and_then(|(datagram, _)| vicon::decode(datagram)) {
            let mut objects = objects.peekable();
            let t = objects.peek().and_then(|_| self.clock.time(frame, now()));
            for object in objects {
                let wanted = vicon::is_named(&object, &self.feed.object);
                seen(Sighting { name: &String::from_utf8_lossy(object.name), wanted, t, pose: object.pose });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frame_rate_is_measured_through_bursts_repeats_and_a_number_that_wraps() {
        let mut clock = FrameClock::default();
        let mut time = |count: u32| clock.time(count.wrapping_sub(1000), f64::from(count.next_multiple_of(3)) / 119.88);
        let times: Vec<f64> = (0..2000).filter_map(&mut time).collect();
        assert!((times[times.len() - 1] - times[times.len() - 1001] - 1000.0 / 119.88).abs() < 0.01);
        assert!(time(1999) == times.last().copied() && time(1997) < times.last().copied());
    }

    #[test]
    fn one_wrong_frame_number_costs_no_later_frame() {
        for error in [5, 15, 300, 50_000, 1 << 30].into_iter().flat_map(|error| [error, -error]) {
            let (mut frames, mut clock) = (FrameClock::default(), crate::source_clock::SourceClock::default());
            for count in 0..400_u32 {
                let (arrival, frame) =
                    (f64::from(count) * 0.01, count.wrapping_add_signed(error * i32::from(count == 200)));
                let steady = frames.time(frame, arrival).map(|t| clock.steady(t, arrival));
                assert!(count <= 200 || (arrival - clock.local(steady.unwrap())).abs() < 0.01, "{error} at {count}");
            }
        }
    }
}
