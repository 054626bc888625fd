//! The reference of a linear plant: the model `x_rm' = A_rm x_rm + B_rm r`, and its command `r`.
//!
//! In a mission, `r` is the last one that the plant sent, or the configured trajectory if it has sent none. A hold keeps
//! `r` constant. In every other phase `r` is zero, so a landing returns the plant to its equilibrium and keeps it there.

use nalgebra::DMatrix;

use super::trajectory::Trajectory;
use crate::dynamics::NOMINAL_PERIOD;
use crate::dynamics::actuator::steps;
use crate::dynamics::linear::flow::Flow;
use crate::math::differentiator::Differentiator;
use crate::signal::{Dropped, MAX_OUTPUTS, Outputs, States, zeros};
use crate::status::Phase;

/// A command that the plant sent is extrapolated for at most this many seconds, and is then held. That covers the delay,
/// the lag and one period of a slow sender.
const MAX_EXTRAPOLATION: f64 = 0.25;

/// Where `r` comes from.
#[derive(Clone)]
enum Source {
    /// The trajectory begins at this second of flight.
    Mission {
        since: f64,
    },
    Constant(Outputs),
}

/// The part of the reference that changes, which passes to the next controller when the law is changed in flight.
#[derive(Clone)]
pub(crate) struct ReferenceState {
    pub x_rm: States,
    source: Source,
    /// The time and the value of the last command that the plant sent.
    supplied: Option<(f64, Outputs)>,
    slopes: [Differentiator; MAX_OUTPUTS],
}

pub(crate) struct ReferenceModel {
    pub state: ReferenceState,
    trajectory: Trajectory,
    axes: usize,
    flow: Flow,
}

impl ReferenceModel {
    pub fn new(a: &DMatrix<f64>, b: &DMatrix<f64>, trajectory: Trajectory) -> Self {
        let source = Source::Mission { since: 0.0 };
        let state = ReferenceState { x_rm: zeros(a.nrows()), source, supplied: None, slopes: Default::default() };
        Self { state, trajectory, axes: b.ncols(), flow: Flow::new(a, b) }
    }

    /// Changes the source of `r` at the time `t`, when the phase has changed from `previous` to `phase`.
    pub fn begin_phase(&mut self, phase: Phase, previous: Phase, t: f64) {
        self.state.source = match phase {
            Phase::Mission => Source::Mission { since: t },
            Phase::Hold if previous != Phase::Standby => Source::Constant(self.command(t)),
            _ => Source::Constant(zeros(self.axes)),
        };
    }

    /// Takes a command from the plant, and returns whether it is finite and has the right length. If it is not, the
    /// previous one stays in force.
    pub fn supply(&mut self, t: f64, r: &Outputs) -> bool {
        if r.len() != self.axes || Dropped::unless_finite(r).is_err() {
            return false;
        }
        if let Some((then, last)) = self.state.supplied.replace((t, r.clone())).filter(|(then, _)| *then < t) {
            for ((slope, next), last) in self.state.slopes.iter_mut().zip(r).zip(last) {
                slope.update(next - last, t - then);
            }
        }
        true
    }

    /// The command `r` at the time `t`.
    pub fn command(&self, t: f64) -> Outputs {
        match (&self.state.source, &self.state.supplied) {
            (Source::Constant(r), _) => r.clone(),
            (Source::Mission { .. }, Some((then, r))) => {
                let seconds = (t - then).min(MAX_EXTRAPOLATION);
                r.iter().zip(&self.state.slopes).map(|(r, slope)| r + slope.value * seconds).collect()
            }
            (Source::Mission { since }, None) => {
                (0..self.axes).map(|axis| self.trajectory.sample(t - since, axis, 0.0, 0.0)[0]).collect()
            }
        }
    }

    /// Integrates `x_rm` over the `span` seconds from `start`.
    pub fn propagate(&mut self, mut x_rm: States, start: f64, span: f64) -> States {
        let (count, dt) = steps(span, NOMINAL_PERIOD);
        for step in 0..count {
            let r = self.command(start + (step as f64 + 0.5) * dt);
            self.flow.advance(&mut x_rm, &r, dt);
        }
        x_rm
    }
}
