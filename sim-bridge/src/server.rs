//! Flies a simulation with a controller in another process, over the plant protocol.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset, Interrupted, TimedOut, WouldBlock};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dmrac_proto::plant::{self, MAX_DATAGRAM};

use crate::Simulation;

/// A controller that is silent for this long is gone, or was never there.
const PATIENCE: Duration = Duration::from_secs(10);
/// In lock step, a state with no answer after this long is sent again.
const RESEND: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// The plant waits for each command. It runs at most `speed` times as fast as the clock.
    LockStep { speed: f64 },
    /// The plant keeps to the clock, and a late command acts late.
    RealTime,
}

struct Link {
    socket: UdpSocket,
    controller: SocketAddr,
    state: Vec<u8>,
    answer: Vec<u8>,
    last_heard: Instant,
}

impl Link {
    fn new(controller: SocketAddr) -> Result<Self> {
        let local: SocketAddr = match controller {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let socket = UdpSocket::bind(local)?;
        socket.connect(controller)?;
        Ok(Self { socket, controller, state: Vec::new(), answer: vec![0; MAX_DATAGRAM], last_heard: Instant::now() })
    }

    /// Sends the state, and applies commands until the one for `stamp` has come or the `deadline` has passed.
    fn exchange(&mut self, simulation: &mut Simulation, stamp: f64, deadline: Instant) -> Result<bool> {
        ensure!(
            self.last_heard.elapsed() < PATIENCE,
            "no command from udp://{} for {PATIENCE:?}: is `dmrac onboard` running there, for this kind of vehicle?",
            self.controller
        );
        quietly(self.socket.send(&self.state))?;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(left.max(Duration::from_micros(1))))?;
            match quietly(self.socket.recv(&mut self.answer))? {
                Some(len) => {
                    let (answered, command) =
                        plant::decode_command(&self.answer[..len]).context("a command is malformed")?;
                    self.last_heard = Instant::now();
                    simulation.command(&command)?;
                    if answered >= stamp {
                        return Ok(true);
                    }
                }
                None if left.is_zero() => return Ok(false),
                None => {}
            }
        }
    }
}

/// Silence, and nobody listening yet, are not errors.
fn quietly(result: std::io::Result<usize>) -> std::io::Result<Option<usize>> {
    match result {
        Err(error)
            if [WouldBlock, TimedOut, Interrupted, ConnectionRefused, ConnectionReset].contains(&error.kind()) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Flies until the simulation is over or `each_tick` breaks. Returns how many commands came late.
pub fn fly(
    simulation: &mut Simulation,
    controller: SocketAddr,
    pace: Pace,
    mut each_tick: impl FnMut(&Simulation) -> ControlFlow<()>,
) -> Result<u64> {
    let mut link = Link::new(controller)?;
    let (speed, patient) = match pace {
        Pace::LockStep { speed } => (speed, true),
        Pace::RealTime => (1.0, false),
    };
    let period = Duration::try_from_secs_f64(simulation.period() / speed).context("the speed must be positive")?;
    // The clock starts with the first command.
    let mut due: Option<Instant> = None;
    let mut late = 0;
    while !simulation.is_over() && each_tick(simulation).is_continue() {
        if let Some((stamp, input)) = simulation.measure() {
            plant::encode_state(stamp, &input, &mut link.state)?;
            match due {
                Some(due) if !patient => {
                    late += u64::from(!link.exchange(simulation, stamp, due.max(Instant::now() + period / 2))?)
                }
                _ => {
                    link.last_heard = Instant::now();
                    while !link.exchange(simulation, stamp, Instant::now() + RESEND)? {
                        if each_tick(simulation).is_break() {
                            return Ok(late);
                        }
                    }
                }
            }
            let end_of_tick = due.unwrap_or_else(|| Instant::now() + period);
            std::thread::sleep(end_of_tick.saturating_duration_since(Instant::now()));
            due = Some(end_of_tick + period);
        }
        simulation.advance();
    }
    Ok(late)
}
