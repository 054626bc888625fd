//! What flights show of an airframe, with the uncertainty of each figure. A figure that is too uncertain to fly on is
//! left out.
//!
//! The main error is not noise. Wind adds lift and drag along the thrust axis, which a log cannot tell from another mass
//! or a slower motor. But the same air also pushes across the axis, where the rotors cannot, so that side force measures
//! how far the figures may be off. Both effects along the axis grow with the square of the airspeed, and the side force
//! with the airspeed itself. A steady updraught leaves no side force, and is not allowed for.
//!
//! Each uncertainty is the half-width of an interval that is meant to hold the truth in at least 95% of flights.

use anyhow::Result;
use dmrac_control::adaptation::model::Calibration;
use serde::Serialize;

use super::Recording;
use super::calibration::{FOLDS, Fit, Timing};

/// Fewer seconds of flight than this leave no full turn for each fold.
const MIN_SECONDS: f64 = 10.0;
/// The share of the hover thrust that is uncertain in any flight, mostly from the nearness of the ground.
const HOVER_FLOOR: f64 = 0.02;
/// That share for each g² of mean squared side force. The simulated airframes from 30 g to 3 kg need up to 1.6.
const HOVER_PER_SIDE_FORCE: f64 = 2.5;
/// That share for each m/s of mean climb: the drag along a rotor's axis is about 1 m/s² at that speed.
const HOVER_PER_CLIMB: f64 = 0.1;
/// The multiple of the quarters' largest deviation. In a steady drift, the two ends deviate by a third more than the
/// quarters do, and a drift that began before the flight is larger still.
const DRIFT_FACTOR: f64 = 2.0;
/// The most that may be uncertain in a hover thrust that is reported. The controller learns an error of a tenth during
/// the take-off.
const MAX_HOVER_SHARE: f64 = 0.1;
/// The seconds of the delay, of the lag and of their sum that are uncertain in any flight. The first two trade against
/// each other, and a motor that lags in speed is not quite a lag in thrust.
const TIME_FLOORS: [f64; 3] = [0.01, 0.01, 0.005];
/// Those seconds for each g² of mean squared side force.
const TIME_PER_SIDE_FORCE: f64 = 0.1;
/// Those seconds for the share of the fast force that the thrust leaves unexplained. The controller answers gusts and
/// noise with thrust, which biases the fit by up to 40 ms where half is unexplained.
const TIME_PER_UNEXPLAINED: f64 = 0.06;
/// The most seconds that may be uncertain in a time that is reported. The default law tolerates an error of 30 ms.
const MAX_TIME: f64 = 0.03;
/// Student's t for 95%, with the four degrees of freedom of five folds.
const STUDENT: f64 = 2.78;

/// Each figure is `None` if the flights do not support it. Its uncertainty is then given if there is one.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimates {
    /// The mean command that carries the weight: newtons in a log, and a share of the range in a CSV file.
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
    /// The best fit, however uncertain. A model's residual may be measured from any thrust, so it serves for that.
    #[serde(skip)]
    pub calibration: Calibration,
}

fn hover_uncertainty(fit: &Fit) -> Option<f64> {
    // The quarters differ by chance, and where the vehicle changes in flight, as when its battery sags.
    let drift = fit.quarters.iter().map(|quarter| (quarter - fit.hover).abs()).fold(0.0, f64::max);
    let share = HOVER_FLOOR + HOVER_PER_SIDE_FORCE * fit.side_force + HOVER_PER_CLIMB * fit.climb.abs();
    (fit.seconds >= MIN_SECONDS).then_some(share * fit.hover + DRIFT_FACTOR * drift)
}

/// Of the delay, the lag and their sum.
fn times(timing: Timing) -> [f64; 3] {
    [timing.delay, timing.lag, timing.delay + timing.lag]
}

fn time_uncertainties(fit: &Fit) -> Option<[f64; 3]> {
    let whole = fit.timing.filter(|timing| !timing.at_limit && fit.seconds >= MIN_SECONDS)?;
    let folds: Vec<[f64; 3]> = fit.folds.iter().map(|fold| fold.map(times)).collect::<Option<_>>()?;
    let bias = TIME_PER_SIDE_FORCE * fit.side_force + TIME_PER_UNEXPLAINED * (1.0 - whole.explained);
    Some(std::array::from_fn(|at| {
        let variance = folds.iter().map(|fold| (fold[at] - times(whole)[at]).powi(2)).sum::<f64>() / (FOLDS - 1) as f64;
        TIME_FLOORS[at] + bias + STUDENT * (variance / FOLDS as f64).sqrt()
    }))
}

impl Estimates {
    /// `recordings` are of one multirotor, and all logs or all CSV files.
    pub fn of(recordings: &[Recording]) -> Result<Self> {
        let fit = Fit::of(recordings)?;
        let (hover_uncertainty, uncertainties) = (hover_uncertainty(&fit), time_uncertainties(&fit));
        let [delay_uncertainty, motor_lag_uncertainty, latency_uncertainty] =
            [0, 1, 2].map(|at| uncertainties.map(|all| all[at]));
        let time = |at: usize| {
            fit.timing.zip(uncertainties).filter(|(_, all)| all[at] <= MAX_TIME).map(|(timing, _)| times(timing)[at])
        };
        Ok(Self {
            hover: hover_uncertainty.filter(|half| *half <= MAX_HOVER_SHARE * fit.hover).map(|_| fit.hover),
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
