//! Receives Vicon's UDP stream, and shares it with the other daemons on this computer.
//!
//! Only one socket can receive what is sent to a port. So the first daemon to bind the port relays each datagram to the
//! others, which subscribe to it. When that daemon exits, the next one to find the port free takes over within a few
//! frames.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_proto::address::{Feed, any_port, reachable};
use dmrac_proto::vicon;

use super::source::{ObjectReport, Source};
use crate::source_clock::now;

/// A little over one frame at 100 Hz. After this much silence, a subscriber tries to take the port.
const READ_TIMEOUT: Duration = Duration::from_millis(15);
/// The datagram with which a daemon subscribes.
const SUBSCRIBE: &[u8] = b"copy";
/// Seconds between renewals of a subscription. It expires after five periods, so a few lost renewals do no harm.
const SUBSCRIBE_PERIOD: f64 = 0.2;
/// Bounds the work of relaying each frame.
const MAX_SUBSCRIBERS: usize = 256;
/// The frame rate is first measured over this many seconds. A longer time is more accurate, and delays the first fix.
const RATE_SECONDS: f64 = 1.0;
/// A larger step in the frame number means a corrupt number, or that Vicon Tracker was restarted.
const MAX_STEP: i32 = 1000;

/// Turns frame numbers into times. A corrupt number gives a wrong time, which the `SourceClock` then corrects.
#[derive(Default)]
struct FrameClock {
    /// The frame period in seconds, as the user gave it and as it was measured.
    given: Option<f64>,
    measured: Option<f64>,
    /// The period as measured up to the last frame. It counts only once the next frame confirms that frame's number.
    unconfirmed: Option<f64>,
    /// The last frame's number.
    last: Option<u32>,
    /// How many frames have passed since the one that arrived at `start`.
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
    /// Whether `socket` is bound to the stream's port. Otherwise it receives copies from the daemon that is.
    owns_port: bool,
    /// Each subscriber, with the time of its last renewal.
    subscribers: Vec<(SocketAddr, f64)>,
    /// When this daemon last renewed its own subscription.
    subscribed_at: f64,
    clock: FrameClock,
}

fn bind(address: SocketAddr) -> std::io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket.set_read_timeout(Some(READ_TIMEOUT)).map(|()| socket)
}

impl Vicon {
    pub fn open(feed: &Feed) -> Result<Self> {
        let first = bind(feed.address);
        let owns_port = !first.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
        let socket = if owns_port { first } else { bind(any_port(reachable(feed.address))) };
        let socket = socket
            .with_context(|| format!("cannot listen on {}, which must be an address of this computer", feed.address))?;
        let clock = FrameClock { given: feed.rate.map(f64::recip), ..FrameClock::default() };
        Ok(Self { feed: feed.clone(), socket, owns_port, subscribers: Vec::new(), subscribed_at: f64::MIN, clock })
    }

    fn subscribe_or_take_port(&mut self, silent: bool) {
        if let Some(socket) = silent.then(|| bind(self.feed.address).ok()).flatten() {
            (self.socket, self.owns_port) = (socket, true);
        } else if silent || now() - self.subscribed_at > SUBSCRIBE_PERIOD {
            self.socket.send_to(SUBSCRIBE, reachable(self.feed.address)).ok();
            self.subscribed_at = now();
        }
    }

    fn relay(&mut self, datagram: &[u8], sender: SocketAddr) {
        let subscribes = datagram == SUBSCRIBE && (sender.ip().is_loopback() || sender.ip() == self.feed.address.ip());
        self.subscribers.retain(|(subscriber, subscribed_at)| {
            now() - subscribed_at < 5.0 * SUBSCRIBE_PERIOD && !(subscribes && *subscriber == sender)
        });
        if subscribes && self.subscribers.len() < MAX_SUBSCRIBERS {
            self.subscribers.push((sender, now()));
        } else if datagram != SUBSCRIBE {
            self.subscribers.iter().for_each(|(subscriber, _)| drop(self.socket.send_to(datagram, subscriber)));
        }
    }
}

impl Source for Vicon {
    fn poll(&mut self, on_object: &mut dyn FnMut(ObjectReport)) -> Result<()> {
        let mut buffer = [0; 2048];
        let received = self.socket.recv_from(&mut buffer).ok().map(|(len, sender)| (&buffer[..len], sender));
        match received {
            Some((datagram, sender)) if self.owns_port => self.relay(datagram, sender),
            _ if !self.owns_port => self.subscribe_or_take_port(received.is_none()),
            _ => {}
        }
        if let Some((frame, objects)) = received.and_then(|(datagram, _)| vicon::decode(datagram)) {
            let mut objects = objects.peekable();
            let t = objects.peek().and_then(|_| self.clock.time(frame, now()));
            for object in objects {
                let wanted = vicon::is_named(&object, &self.feed.object);
                on_object(ObjectReport { name: &String::from_utf8_lossy(object.name), wanted, t, pose: object.pose });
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
