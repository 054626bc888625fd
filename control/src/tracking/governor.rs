//! Keeps a command as smooth as the motors need, by slowing the loop that drives it.
//!
//! The best gains depend on the sensors' noise and on the air, which nobody knows beforehand. The governor integrates
//! the excess of the squared change from tick to tick over its budget, so in the long run the RMS change meets the
//! budget, or the loop runs at full speed. The start of an oscillation slows it too.

/// The change of speed in a second at twice the budget's square.
const RATE: f64 = 0.06;
/// One tick counts for at most this many squared budgets, so that a step of the reference changes little.
const MAX_EXCESS: f64 = 25.0;
/// Below this speed the roughness is the reference's own, unless its square is this many budgets: an oscillation.
const LOW_SPEED: f64 = 0.55;
const OSCILLATION: f64 = 6.0;
const MIN_SPEED: f64 = 0.3;
/// With adaptation frozen, the noise and the margin that it used are free for the feedback.
const FROZEN_SPEED: f64 = 1.3;

pub(crate) struct Governor {
    budget: f64,
    /// The factor on the loop's bandwidth.
    pub speed: f64,
}

impl Governor {
    pub fn new(budget: f64) -> Self {
        Self { budget, speed: 1.0 }
    }

    /// `most` is a further limit on the budget.
    pub fn update(&mut self, change: f64, most: f64, dt: f64, frozen: bool) {
        let allowed = if self.speed > LOW_SPEED { 1.0 } else { OSCILLATION };
        let excess = ((change / self.budget.min(most)).powi(2) - allowed).min(MAX_EXCESS);
        self.speed = (self.speed - RATE * dt * excess).clamp(MIN_SPEED, if frozen { FROZEN_SPEED } else { 1.0 });
    }
}
