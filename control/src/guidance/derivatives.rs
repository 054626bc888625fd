//! Scalar signals with their first four derivatives, and a smooth transition from one such signal to another.
//!
//! A multirotor's feed-forward needs the position's derivatives up to the snap, so all four are computed analytically.
//! A transition from `a(t)` to `b(t)` that takes `T` seconds is
//!
//! ```text
//! y = a + w(s)·(b - a)        s = t/T        dw/ds = 630·s⁴·(1 - s)⁴
//! ```
//!
//! The weight `w` rises from 0 to 1, and its first four derivatives are zero at both ends. So `y` is continuous up to
//! its fourth derivative.

/// A value followed by its first four time derivatives. For a position they are velocity, acceleration, jerk and snap.
pub type Derivatives = [f64; 5];

/// The seconds that a multirotor takes for the transition from one part of a trajectory to the next. A step of 1 m then
/// needs an acceleration of only 0.6 m/s².
pub const TRANSITION_SECONDS: f64 = 4.0;
/// The binomial coefficients in Leibniz's rule for the derivatives of a product.
const BINOMIAL: [&[f64]; 5] =
    [&[1.0], &[1.0, 1.0], &[1.0, 2.0, 1.0], &[1.0, 3.0, 3.0, 1.0], &[1.0, 4.0, 6.0, 4.0, 1.0]];

/// Returns a signal that stays at `value`.
pub(super) fn constant(value: f64) -> Derivatives {
    [value, 0.0, 0.0, 0.0, 0.0]
}

/// Returns `amplitude · sin(frequency·t + phase)`, with the frequency in rad/s.
pub(super) fn sine(amplitude: f64, frequency: f64, phase: f64, t: f64) -> Derivatives {
    let (sin, cos) = (frequency * t + phase).sin_cos();
    let mut factor = amplitude;
    [sin, cos, -sin, -cos, sin].map(|wave| {
        let derivative = factor * wave;
        factor *= frequency;
        derivative
    })
}

/// Returns the signal `elapsed` seconds into a transition that takes `duration` seconds.
///
/// `from` and `to` are the two signals at that same instant.
pub(super) fn transition(from: Derivatives, to: Derivatives, elapsed: f64, duration: f64) -> Derivatives {
    if elapsed >= duration {
        return to;
    }
    let s = elapsed / duration;
    let (q, dq_ds) = (s * (1.0 - s), 1.0 - 2.0 * s);
    let weight = [
        s.powi(5) * (126.0 + s * (-420.0 + s * (540.0 + s * (-315.0 + s * 70.0)))),
        630.0 * q.powi(4) / duration,
        2520.0 * q.powi(3) * dq_ds / duration.powi(2),
        2520.0 * q * q * (3.0 - 14.0 * q) / duration.powi(3),
        15120.0 * q * dq_ds * (1.0 - 7.0 * q) / duration.powi(4),
    ];
    std::array::from_fn(|n| {
        from[n] + (0..=n).map(|k| BINOMIAL[n][k] * weight[k] * (to[n - k] - from[n - k])).sum::<f64>()
    })
}
