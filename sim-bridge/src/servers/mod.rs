//! Flies a simulation with a controller in another process.

mod autopilot;
mod capture;
mod datagrams;

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset};
use std::net::{SocketAddr, UdpSocket};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dmrac_control::Input;
use dmrac_proto::address::{any_port, is_passing};

pub use self::autopilot::Piloted;
pub use self::capture::Capture;
pub use self::datagrams::PlantServer;
use crate::Simulation;

/// A controller that is silent for this long before its first command, or in lock step, is not there.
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

/// How a simulated vehicle appears to its controller.
pub trait Face {
    /// Sends the state, and applies commands until the one for it has come or the `deadline` has passed. Returns
    /// whether it came.
    fn exchange(&mut self, simulation: &mut Simulation, stamp: f64, input: &Input, deadline: Instant) -> Result<bool>;
}

/// A socket that talks to one controller. Silence, and nobody listening yet, are not errors.
struct Wire(UdpSocket);

impl Wire {
    fn to(controller: SocketAddr) -> Result<Self> {
        let socket = UdpSocket::bind(any_port(controller))?;
        socket.connect(controller)?;
        Ok(Self(socket))
    }

    fn quietly(result: std::io::Result<usize>) -> std::io::Result<Option<usize>> {
        match result {
            Err(error) if is_passing(&error) || [ConnectionRefused, ConnectionReset].contains(&error.kind()) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn send(&self, datagram: &[u8]) -> Result<()> {
        Ok(Self::quietly(self.0.send(datagram)).map(drop)?)
    }

    /// The next datagram, unless none has come by the `deadline`.
    fn receive<'a>(&self, buffer: &'a mut [u8], deadline: Instant) -> Result<Option<&'a [u8]>> {
        // A socket's time-out is only good to a few milliseconds, so a short wait polls.
        self.0.set_nonblocking(deadline < Instant::now() + RESEND / 2)?;
        self.0.set_read_timeout(Some(RESEND / 4))?;
        loop {
            let late = Instant::now() >= deadline;
            match Self::quietly(self.0.recv(buffer))? {
                Some(len) => return Ok(Some(&buffer[..len])),
                None if late => return Ok(None),
                None => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }
}

/// Flies until the simulation is over or `each_tick` breaks, and shows `each_state` every state that is measured.
/// Returns how many commands came late.
pub fn fly(
    simulation: &mut Simulation,
    face: &mut dyn Face,
    pace: Pace,
    mut each_state: impl FnMut(f64, &Input),
    mut each_tick: impl FnMut(&Simulation) -> ControlFlow<()>,
) -> Result<u64> {
    let (speed, patient) = match pace {
        Pace::LockStep { speed } => (speed, true),
        Pace::RealTime => (1.0, false),
    };
    let period = Duration::try_from_secs_f64(simulation.period() / speed).context("the speed must be positive")?;
    let (mut due, mut heard, mut answered, mut late) = (Instant::now(), Instant::now(), false, 0);
    while !simulation.is_over() && each_tick(simulation).is_continue() {
        // A vehicle in the air waits there for its first command. One on the ground need not.
        let waits = patient || !(answered || simulation.is_landed());
        if let Some((stamp, input)) = simulation.measure() {
            loop {
                each_state(stamp, &input);
                let deadline = if waits { Instant::now() + RESEND } else { due.max(Instant::now()) + period / 2 };
                if face.exchange(simulation, stamp, &input, deadline)? {
                    due = if waits && !answered { Instant::now() } else { due };
                    (heard, answered) = (Instant::now(), true);
                    break;
                }
                ensure!(
                    (answered && !patient) || heard.elapsed() < PATIENCE,
                    "no command for {PATIENCE:?}: is `dmrac onboard` running at that address, for this kind of vehicle?"
                );
                if !waits || each_tick(simulation).is_break() {
                    late += u64::from(answered);
                    break;
                }
            }
        }
        due += period;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        simulation.advance();
    }
    Ok(late)
}
