//! Conditional integration, which keeps the adaptive weights from winding up against a limit.

/// Returns the tracking `error`, or zero if adapting on it would ask for more of what a limit has already `withheld`.
pub(crate) fn without_windup(error: f64, withheld: f64) -> f64 {
    if error * withheld < 0.0 { 0.0 } else { error }
}
