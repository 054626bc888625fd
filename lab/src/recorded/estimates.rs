//! Estimates an airframe's hover thrust, delay and motor lag from flights, each with an uncertainty. An estimate that
//! is too uncertain to fly with is left out.
//!
//! The main error is not noise. Wind adds lift and drag along the thrust axis, which a log cannot tell from another
//! mass or a slower motor. But the same air also pushes across the axis, where the rotors cannot, so that side force
//! measures how far the figures may be off. Both effects along the axis grow with the square of the airspeed, and the
//! side force with the airspeed itself. A steady updraught leaves no side force, and is not allowed for.
//!
//! Each uncertainty is the half-width of an interval that is meant to hold the truth in at least 95% of flights.

use anyhow::Result;
use dmrac_control::adaptation::model::Calibration;
use serde::Serialize;

use super::Recording;
use super::calibration::{FOLDS, ThrustFit, Timing};

/// The least flight time, s. With less, not every fold of the timing fit would get a whole block.
const MIN_SECONDS: f64 = 10.0;
/// The relative uncertainty of the hover thrust in any flight, mostly because of ground effect.
const HOVER_FLOOR: f64 = 0.02;
/// The relative uncertainty that each g² of mean squared side force adds.
/// The simulated airframes from 30 g to 3 kg need up to 1.6.
const HOVER_PER_SIDE_FORCE: f64 = 2.5;
/// The relative uncertainty that each m/s of mean climb adds. The drag along a rotor's axis is about 1 m/s² at that
/// speed.
const HOVER_PER_CLIMB: f64 = 0.1;
/// The uncertainty includes this multiple of the largest difference between the whole flight's estimate and that of one
/// quarter of it. If the thrust changes steadily, the flight's ends differ by a third more than its quarters do, and a
/// change that began before the flight is larger still.
const TREND_FACTOR: f64 = 2.0;
/// The largest relative uncertainty of a hover thrust that is reported. The controller adapts to an error of a tenth
/// during the take-off.
const MAX_HOVER_UNCERTAINTY: f64 = 0.1;
/// The uncertainty of the delay, of the lag and of their sum in any flight, s. The fit can trade the first two against
/// each other, and a first-order lag in a motor's speed is not exactly one in its thrust.
const TIME_FLOORS: [f64; 3] = [0.01, 0.01, 0.005];
/// The uncertainty of a time that each g² of mean squared side force adds, s. It was fitted to simulated flights.
const TIME_PER_SIDE_FORCE: f64 = 0.1;
/// The uncertainty of a time, s, per unit of the fast force's variance that the thrust leaves unexplained. The
/// controller responds to gusts and noise with thrust, which biases the fit by up to 40 ms where half is unexplained.
const TIME_PER_UNEXPLAINED: f64 = 0.06;
/// The largest uncertainty of a time that is reported, s. The default law tolerates an error of 30 ms.
const MAX_TIME_UNCERTAINTY: f64 = 0.03;
/// Student's t for 95%, with the four degrees of freedom of five folds.
const STUDENT: f64 = 2.78;

/// An estimate is `None` if it is too uncertain. Its uncertainty is still given, if one could be computed.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimates {
    /// The mean command that carries the weight: newtons in a log, and a fraction of the range in a CSV file.
    pub hover: Option<f64>,
    pub hover_uncertainty: Option<f64>,
    /// In seconds.
    pub delay: Option<f64>,
    pub delay_uncertainty: Option<f64>,
    pub motor_lag: Option<f64>,
    pub motor_lag_uncertainty: Option<f64>,
    /// Their sum, which is more certain than either.
    pub latency: Option<f64>,
    pub latency_uncertainty: Option<f64>,
    /// The RMS specific force across the thrust axis, in g.
    pub side_force: f64,
    /// The best fit, however uncertain. It is good enough to define a model's residual, which absorbs its error.
    #[serde(skip)]
    pub calibration: Calibration,
}

fn hover_uncertainty(fit: &ThrustFit) -> Option<f64> {
    // The quarters differ by chance, and where the vehicle changes in flight, as when its battery sags.
    let trend = fit.quarters.iter().map(|quarter| (quarter - fit.hover).abs()).fold(0.0, f64::max);
    let relative = HOVER_FLOOR + HOVER_PER_SIDE_FORCE * fit.side_force + HOVER_PER_CLIMB * fit.climb.abs();
    (fit.seconds >= MIN_SECONDS).then_some(relative * fit.hover + TREND_FACTOR * trend)
}

/// The delay, the lag and their sum.
fn times(timing: Timing) -> [f64; 3] {
    [timing.delay, timing.lag, timing.delay + timing.lag]
}

fn time_uncertainties(fit: &ThrustFit) -> Option<[f64; 3]> {
    let whole = fit.timing.filter(|timing| !timing.at_limit && fit.seconds >= MIN_SECONDS)?;
    let folds: Vec<[f64; 3]> = fit.folds.iter().map(|fold| fold.map(times)).collect::<Option<_>>()?;
    let bias = TIME_PER_SIDE_FORCE * fit.side_force + TIME_PER_UNEXPLAINED * (1.0 - whole.explained);
    Some(std::array::from_fn(|at| {
        let variance = folds.iter().map(|fold| (fold[at] - times(whole)[at]).powi(2)).sum::<f64>() / (FOLDS - 1) as f64;
        TIME_FLOORS[at] + bias + STUDENT * (variance / FOLDS as f64).sqrt()
    }))
}

impl Estimates {
    /// The `recordings` must be of one multirotor, and either all logs or all CSV files.
    pub fn of(recordings: &[Recording]) -> Result<Self> {
        let fit = ThrustFit::of(recordings)?;
        let (hover_uncertainty, uncertainties) = (hover_uncertainty(&fit), time_uncertainties(&fit));
        let [delay_uncertainty, motor_lag_uncertainty, latency_uncertainty] =
            [0, 1, 2].map(|at| uncertainties.map(|all| all[at]));
        let time = |at: usize| {
            fit.timing
                .zip(uncertainties)
                .filter(|(_, all)| all[at] <= MAX_TIME_UNCERTAINTY)
                .map(|(timing, _)| times(timing)[at])
        };
        Ok(Self {
            hover: hover_uncertainty
                .filter(|uncertainty| *uncertainty <= MAX_HOVER_UNCERTAINTY * fit.hover)
                .map(|_| fit.hover),
            hover_uncertainty,
            delay: time(0),
            delay_uncertainty,
            motor_lag: time(1),
            motor_lag_uncertainty,
            latency: time(2),
            latency_uncertainty,
            side_force: fit.side_force.sqrt(),
            calibration: fit.calibration,
        })
    }
}
