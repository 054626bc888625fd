//! Keeps adaptation from winding up against a limit.

/// The tracking error, unless adapting on it would ask for more of what the limits already withhold.
pub(crate) fn unwound(error: f64, withheld: f64) -> f64 {
    if error * withheld < 0.0 { 0.0 } else { error }
}
