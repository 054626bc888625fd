//! The servers that expose a simulated plant to a controller in another process, and the loop that paces the flight.
//!
//! [`PlantServer`] serves every plant. [`MavlinkServer`] and [`MotionCapture`] serve any plant whose state has the form
//! of a multirotor's.

mod mavlink;
mod motion_capture;
mod plant_protocol;
mod socket;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dmrac_control::Input;

pub use self::mavlink::MavlinkServer;
pub use self::motion_capture::MotionCapture;
pub use self::plant_protocol::PlantServer;
use crate::Simulation;

/// The flight is abandoned if the controller is silent for this long before its first command, or at any time in lock
/// step. It leaves time to start the daemon by hand after the simulator.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(10);
/// While the plant waits for a command, it sends its state again this often, in case a datagram was lost.
const RESEND_PERIOD: Duration = Duration::from_millis(200);

/// How the simulation's time relates to the clock.
#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// The plant waits for each command. It runs at most `speed` times as fast as the clock.
    LockStep { speed: f64 },
    /// The plant keeps to the clock, and a command that comes late acts late.
    RealTime,
}

/// A protocol by which a simulated vehicle sends states to its controller and receives commands.
pub trait Server {
    /// Sends the state that was measured at time `stamp`. Then applies each command that arrives, until the answer to
    /// this state has come or the `deadline` has passed. Returns whether the answer came.
    fn exchange(&mut self, simulation: &mut Simulation, stamp: f64, input: &Input, deadline: Instant) -> Result<bool>;
}

/// Flies until the simulation is over or `each_tick` returns `Break`. Every state that is sent is also passed to
/// `each_state`. Returns the number of commands that came late.
pub fn fly(
    simulation: &mut Simulation,
    server: &mut dyn Server,
    pace: Pace,
    mut each_state: impl FnMut(f64, &Input),
    mut each_tick: impl FnMut(&Simulation) -> ControlFlow<()>,
) -> Result<u64> {
    let (speed, lock_step) = match pace {
        Pace::LockStep { speed } => (speed, true),
        Pace::RealTime => (1.0, false),
    };
    let period = Duration::try_from_secs_f64(simulation.period() / speed).context("the speed must be positive")?;
    let (mut tick_due, mut last_answer) = (Instant::now(), Instant::now());
    let (mut has_answered, mut late_commands) = (false, 0);
    while !simulation.is_over() && each_tick(simulation).is_continue() {
        // Even in real time, a vehicle that starts in the air is frozen until its first command, or it would fall.
        let waits = lock_step || !(has_answered || simulation.is_landed());
        if let Some((stamp, input)) = simulation.measure() {
            loop {
                each_state(stamp, &input);
                let deadline =
                    if waits { Instant::now() + RESEND_PERIOD } else { tick_due.max(Instant::now()) + period / 2 };
                if server.exchange(simulation, stamp, &input, deadline)? {
                    if waits && !has_answered {
                        tick_due = Instant::now();
                    }
                    (last_answer, has_answered) = (Instant::now(), true);
                    break;
                }
                ensure!(
                    (has_answered && !lock_step) || last_answer.elapsed() < CONTROLLER_TIMEOUT,
                    "no command came for {} s. Check that `dmrac onboard` is running at that address, with a \
                     controller for this kind of plant",
                    CONTROLLER_TIMEOUT.as_secs()
                );
                if !waits || each_tick(simulation).is_break() {
                    late_commands += u64::from(has_answered);
                    break;
                }
            }
        }
        tick_due += period;
        std::thread::sleep(tick_due.saturating_duration_since(Instant::now()));
        simulation.advance();
    }
    Ok(late_commands)
}
