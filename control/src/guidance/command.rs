//! The reference command `r`: the plant's if it has sent one, else the configured trajectory.

use super::trajectory::Trajectory;
use crate::math::differentiator::Differentiator;
use crate::signal::{Dropped, MAX_OUTPUTS, Outputs};

/// A supplied command is carried forward along its slope for at most this many seconds, and then held.
const HORIZON: f64 = 0.25;

pub(crate) struct ReferenceCommand {
    trajectory: Trajectory,
    axes: usize,
    /// The last that the plant sent, and when.
    supplied: Option<(f64, Outputs)>,
    slopes: [Differentiator; MAX_OUTPUTS],
}

impl ReferenceCommand {
    pub fn new(trajectory: Trajectory, axes: usize) -> Self {
        Self { trajectory, axes, supplied: None, slopes: Default::default() }
    }

    /// Returns whether `r` has the right length and is finite. Otherwise the last one holds.
    pub fn supply(&mut self, t: f64, r: &Outputs) -> bool {
        if r.len() != self.axes || Dropped::unless_finite(r).is_err() {
            return false;
        }
        if let Some((then, last)) = self.supplied.replace((t, r.clone())).filter(|(then, _)| *then < t) {
            for ((slope, next), last) in self.slopes.iter_mut().zip(r).zip(last) {
                slope.update(next - last, t - then);
            }
        }
        true
    }

    pub fn at(&self, t: f64) -> Outputs {
        match &self.supplied {
            Some((then, r)) => {
                r.iter().zip(&self.slopes).map(|(r, slope)| r + slope.value * (t - then).min(HORIZON)).collect()
            }
            None => (0..self.axes).map(|axis| self.trajectory.sample(t, axis, 0.0, 0.0)[0]).collect(),
        }
    }
}
