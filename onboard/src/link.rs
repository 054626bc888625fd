//! The real-time thread: a datagram in, a tick, a datagram out.

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dmrac_control::Dropped;
use dmrac_proto::plant::{self, MAX_DATAGRAM, StateDecoder};
use rtrb::Producer;

use crate::Pilot;

/// How often an idle link looks whether it should stop.
const WAKE: Duration = Duration::from_millis(100);
/// After this much silence, another sender whose time has gone back is a simulator that was started again.
const RESTART_SILENCE: Duration = Duration::from_millis(300);

/// Dropped states, by the index of their cause.
#[derive(Default)]
pub(crate) struct Counters([AtomicU64; Dropped::ALL.len()]);

impl Counters {
    pub fn get(&self, cause: Dropped) -> u64 {
        self.0[cause as usize].load(Ordering::Relaxed)
    }
}

#[derive(PartialEq)]
pub(crate) enum Ending {
    Stopped,
    /// The state that is kept belongs to a new flight.
    Restarted,
}

pub(crate) struct Link {
    socket: UdpSocket,
    decode: StateDecoder,
    state: Vec<u8>,
    answer: Vec<u8>,
    /// The length and sender of a state that is still to be answered.
    kept: Option<(usize, SocketAddr)>,
    /// Why states could not be read, for another thread to print and free.
    complaints: Producer<serde_json::Error>,
}

impl Link {
    pub fn bind(address: SocketAddr, decode: StateDecoder, complaints: Producer<serde_json::Error>) -> Result<Self> {
        let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on udp://{address}"))?;
        socket.set_read_timeout(Some(WAKE))?;
        Ok(Self {
            socket,
            decode,
            state: vec![0; MAX_DATAGRAM],
            answer: Vec::with_capacity(1024),
            kept: None,
            complaints,
        })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    pub fn fly(&mut self, pilot: &mut Pilot, dropped: &Counters, stop: &AtomicBool) -> Ending {
        let mut last: Option<(SocketAddr, Instant)> = None;
        while !stop.load(Ordering::Relaxed) {
            let Some((len, sender)) = self.kept.take().or_else(|| self.socket.recv_from(&mut self.state).ok()) else {
                continue;
            };
            let state = (self.decode)(&self.state[..len]).map_err(|error| {
                self.complaints.push(error).ok();
                Dropped::Malformed
            });
            match state.and_then(|(stamp, input)| Ok((stamp, pilot.tick(stamp, &input)?))) {
                Ok((stamp, command)) => {
                    // A command that cannot be sent is as good as lost on the way, and the next state gets a new one.
                    if plant::encode_command(stamp, &command, &mut self.answer).is_ok() {
                        self.socket.send_to(&self.answer, sender).ok();
                    }
                    last = Some((sender, Instant::now()));
                }
                Err(Dropped::Repeated | Dropped::OutOfOrder)
                    if last.is_some_and(|(plant, heard)| plant != sender && heard.elapsed() > RESTART_SILENCE) =>
                {
                    self.kept = Some((len, sender));
                    return Ending::Restarted;
                }
                Err(cause) => drop(dropped.0[cause as usize].fetch_add(1, Ordering::Relaxed)),
            }
        }
        Ending::Stopped
    }
}
