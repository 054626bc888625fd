//! A signal with its first four derivatives.

/// A value and its first four derivatives.
pub type Jet = [f64; 5];

/// Seconds in which a multirotor moves from one part of a trajectory to the next.
pub const EASE: f64 = 4.0;
pub(crate) const BINOMIAL: [&[f64]; 5] =
    [&[1.0], &[1.0, 1.0], &[1.0, 2.0, 1.0], &[1.0, 3.0, 3.0, 1.0], &[1.0, 4.0, 6.0, 4.0, 1.0]];

pub(crate) fn still(value: f64) -> Jet {
    [value, 0.0, 0.0, 0.0, 0.0]
}

pub(crate) fn sine(amplitude: f64, frequency: f64, phase: f64, t: f64) -> Jet {
    let (sin, cos) = (frequency * t + phase).sin_cos();
    let mut size = amplitude;
    [sin, cos, -sin, -cos, sin].map(|wave| {
        let derivative = size * wave;
        size *= frequency;
        derivative
    })
}

/// Moves from one jet to another in `span` seconds, of which `since` have passed, with four continuous derivatives.
pub(crate) fn mix(from: Jet, to: Jet, since: f64, span: f64) -> Jet {
    if since >= span {
        return to;
    }
    // The weight is the integral of 630 q⁴, where q = s(1 - s), and Leibniz's rule gives the product's derivatives.
    let s = since / span;
    let (q, dq) = (s * (1.0 - s), 1.0 - 2.0 * s);
    let weight = [
        s.powi(5) * (126.0 + s * (-420.0 + s * (540.0 + s * (-315.0 + s * 70.0)))),
        630.0 * q.powi(4) / span,
        2520.0 * q.powi(3) * dq / span.powi(2),
        2520.0 * q * q * (3.0 - 14.0 * q) / span.powi(3),
        15120.0 * q * dq * (1.0 - 7.0 * q) / span.powi(4),
    ];
    std::array::from_fn(|n| {
        from[n] + (0..=n).map(|k| BINOMIAL[n][k] * weight[k] * (to[n - k] - from[n - k])).sum::<f64>()
    })
}
