//! What a simulated plant must provide.
//!
//! A plant has two types. Its table in a scenario implements [`PlantKind`], which checks the keys and builds the plant.
//! The running plant implements [`Plant`]. The simulation supplies everything else: the clock, the delays of states and
//! commands, the test for a crash, and the score.

use anyhow::Result;
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::signal::{Outputs, StateForm};
use dmrac_control::{Command, Config, Input};
use nalgebra::UnitQuaternion;

use crate::parts::faults::Faults;
use crate::parts::rate_loop::RateTuning;
use crate::parts::sensors::Sensors;
use crate::parts::wind::WindParameters;
use crate::score::Truth;

/// A plant's table in a scenario, such as `[quadrotor]`. The type must also derive `Clone`, `Debug` and `Deserialize`,
/// with `deny_unknown_fields`.
pub(crate) trait PlantKind {
    /// The form of the plant's states and commands. Only a controller of the same form is allowed to fly it.
    fn state_form(&self) -> StateForm;

    /// The SI unit of the tracking error. Tables and charts show `m` as cm, `rad` as mrad, and any other unit as it is.
    fn error_unit(&self) -> &'static str;

    /// Whether the plant models the scenario's `[wind]` and `[faults]`. If it does not, those tables are refused.
    fn models_wind_and_faults(&self) -> bool {
        false
    }

    /// Checks the table's values. An error starts with the key, and the caller puts the table's name before it.
    fn check(&self) -> Result<()>;

    /// Builds the plant at its starting state. [`Self::check`] has passed. An error starts with the whole path of the
    /// key, such as `start`.
    fn build(&self, conditions: &Conditions) -> Result<Box<dyn Plant>>;
}

/// What a plant is built from, beside its own table. All but `start` has been checked.
pub(crate) struct Conditions<'a> {
    /// The scenario's `start`. The plant decides what it means, checks it, and has a default for it.
    pub start: Option<&'a [f64]>,
    /// The trajectory that the flight is scored against: the scenario's, or else the controller's own.
    pub trajectory: &'a Trajectory,
    /// Whether the trajectory is the scenario's. If so, the plant must send the reference with each state.
    pub sends_reference: bool,
    pub sensors: Sensors,
    pub wind: &'a WindParameters,
    pub faults: &'a Faults,
    /// The controller's configuration. It says which commands will come, and its nominal model defines the score and
    /// the true residual. The plant's own dynamics must not depend on it.
    pub controller: &'a Config,
    /// The seed of all the plant's noise. See [`crate::parts::random`].
    pub seed: u64,
}

/// A running plant. On each tick the simulation calls `measure`, then `error` and `is_wrecked`, then `advance`. Times
/// are in seconds from the start of the flight.
pub(crate) trait Plant: Send {
    /// The command that acts until the controller's first one arrives. Every later command must have the same form
    /// and length.
    fn initial_command(&self) -> Command;

    /// The state at time `t` with sensor noise added, and the reference if [`Conditions::sends_reference`] is set.
    fn measure(&mut self, t: f64) -> Input;

    /// Integrates from `t` to `t + dt`. `command` is the mean of the delayed commands over that interval, in the order
    /// of [`Command::values`].
    fn advance(&mut self, t: f64, dt: f64, command: &Outputs);

    /// The true outputs, their reference and the true residual at time `t`, for reports.
    fn truth(&self, t: f64) -> Truth;

    /// The distance of the true outputs from their reference. This runs on every tick, so a plant may override it to
    /// save the cost of [`Self::truth`].
    fn error(&self, t: f64) -> f64 {
        self.truth(t).error()
    }

    /// Whether the plant has crashed for a reason of its own, such as hitting the ground. The simulation itself
    /// detects a tracking error that is too large.
    fn is_wrecked(&self) -> bool {
        false
    }

    /// Whether the plant rests on the ground.
    fn is_landed(&self) -> bool {
        false
    }

    /// Switches to body-rate commands, which pass through an autopilot's rate loop with this tuning. Returns whether
    /// the plant supports that. Only a plant that the simulated autopilots fly needs it.
    fn use_rate_loop(&mut self, _: RateTuning) -> bool {
        false
    }

    /// The attitude target of that rate loop, if the loop keeps one.
    fn attitude_target(&self) -> Option<UnitQuaternion<f64>> {
        None
    }
}
