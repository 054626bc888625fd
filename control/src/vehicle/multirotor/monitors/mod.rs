//! The monitors that give the supervisor its facts about a multirotor. Each is handed signals and time, and nothing else.

pub(super) mod consistency;
mod correlation;
pub(super) mod ground;
pub(super) mod motion;
pub(super) mod oscillation;
pub(super) mod response;
pub(super) mod screen;
mod swings;
pub(super) mod tracking;
pub(super) mod tumble;

/// How long a condition has held without a break.
#[derive(Clone, Copy, Default)]
pub(crate) struct Timer(f64);

impl Timer {
    /// Returns the seconds for which `condition` has now held.
    pub fn run(&mut self, condition: bool, dt: f64) -> f64 {
        self.0 = if condition { self.0 + dt } else { 0.0 };
        self.0
    }

    pub fn seconds(self) -> f64 {
        self.0
    }
}
