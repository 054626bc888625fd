//! Finds from flights how a multirotor's thrust follows its commands.
//!
//! The specific force along the thrust axis is regressed on the command. The slow part of both gives the curve and the
//! hover command. The fast part gives the delay and the lag, as the pair from a grid that explains it best, with the
//! airspeed along the axis as a second term, since drag would otherwise pass for lag.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use dmrac_control::delay::Lag;
use dmrac_control::model::Calibration;
use dmrac_control::{GRAVITY, blend};
use serde::Serialize;

use super::Recording;
use super::track::Moment;

/// Everything is resampled at this period, in seconds, which is also the grid's step in delay.
const STEP: f64 = 0.005;
const DELAYS: usize = 21;
const LAGS: [f64; 15] = [0.0, 0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.07, 0.085, 0.1, 0.125, 0.15];
/// The fast part lies between these, rad/s, and counts this many seconds after a gap.
const BAND: [f64; 2] = [3.0, 25.0];
const SETTLING: f64 = 0.7;
/// Each curve: whether thrust goes with the command's square, and with the voltage's.
const CURVES: [(bool, bool); 3] = [(false, false), (true, false), (true, true)];
/// Below this share of the fast force explained, the flights do not show the delay and the lag.
const MIN_EXPLAINED: f64 = 0.2;

#[derive(Clone, Copy, Serialize)]
pub struct Estimates {
    /// The mean command that carries the weight: newtons in a log, and a share of the range in a CSV file.
    pub hover: f64,
    /// In seconds. Their sum is more certain than either.
    pub delay: Option<f64>,
    pub motor_lag: Option<f64>,
    #[serde(skip)]
    pub calibration: Calibration,
}

#[derive(Clone, Copy, Default)]
struct Filter {
    smooth: [f64; 2],
    slow: f64,
}

impl Filter {
    fn at(value: f64) -> Self {
        Self { smooth: [value; 2], slow: value }
    }

    /// Returns the fast part.
    fn push(&mut self, value: f64, [slow, smooth]: [f64; 2]) -> f64 {
        self.smooth[0] += smooth * (value - self.smooth[0]);
        self.smooth[1] += smooth * (self.smooth[0] - self.smooth[1]);
        self.slow += slow * (self.smooth[1] - self.slow);
        self.smooth[1] - self.slow
    }
}

/// Calls `visit` at each step with the seconds since a gap, the force, the airspeed, and the moment whose commands hold.
fn resample(recordings: &[Recording], mut visit: impl FnMut(f64, f64, f64, &Moment)) -> Result<()> {
    recordings.iter().try_for_each(|recording| {
        let (mut before, mut began, mut steps) = (Moment::default(), 0.0, 0.0);
        recording.moments(|now| {
            if now.dt == 0.0 {
                (began, steps) = (now.t, 0.0);
            }
            let axis = (before.axis + now.axis).normalize();
            let force = (now.velocity - before.velocity).dot(&axis) / now.dt + GRAVITY * axis.z;
            while began + (steps + 0.5) * STEP < now.t {
                visit(steps * STEP, force, (now.velocity + before.velocity).dot(&axis) / 2.0, &before);
                steps += 1.0;
            }
            before = *now;
        })
    })
}

fn shares() -> [f64; 2] {
    BAND.map(|bandwidth| blend(bandwidth, STEP))
}

/// The curve that suits the slow part best, and the mean command at hover.
fn curve(recordings: &[Recording]) -> Result<(Calibration, f64)> {
    let curves = CURVES.map(|(squared, battery)| Calibration { squared, battery, ..Calibration::linear(1.0) });
    let (mut filters, mut products, mut totals, shares) = ([Filter::default(); 4], [[0.0; 2]; 3], [0.0; 2], shares());
    resample(recordings, |since, force, _, moment| {
        let [a, b, c] = curves.map(|curve| moment.drive(&curve));
        for (filter, (value, start)) in filters.iter_mut().zip([(a, a), (b, b), (c, c), (force, GRAVITY)]) {
            *filter = if since == 0.0 { Filter::at(start) } else { *filter };
            filter.push(value, shares);
        }
        for ([own, shared], drive) in products.iter_mut().zip(&filters) {
            (*own, *shared) = (*own + drive.slow * drive.slow, *shared + drive.slow * filters[3].slow);
        }
        totals = [totals[0] + a, totals[1] + force];
    })?;
    ensure!(totals[0] > 0.0 && totals[1] > 0.0, "no multirotor flies in these files");
    // A log's commands are thrust itself.
    let candidates = if recordings[0].columns.is_some() { CURVES.len() } else { 1 };
    let explained = |at: &usize| products[*at][1].powi(2) / products[*at][0];
    let best = (0..candidates).rev().max_by(|a, b| explained(a).total_cmp(&explained(b))).unwrap_or(0);
    let hover = GRAVITY * products[best][0] / products[best][1];
    Ok((Calibration { hover, ..curves[best] }, GRAVITY * totals[0] / totals[1]))
}

/// The delay and the lag, if the flights show them.
fn timing(recordings: &[Recording], curve: &Calibration) -> Result<Option<(f64, f64)>> {
    let (lags, shares) = (LAGS.map(|lag| Lag::new(lag, STEP)), shares());
    let (mut filters, mut motors, mut past) = ([Filter::default(); 3], [0.0; LAGS.len()], VecDeque::new());
    // Of the thrust with itself, the force and the airspeed; and of those two with each other.
    let (mut sums, mut others) = ([[[0.0; LAGS.len()]; 3]; DELAYS], [0.0; 3]);
    resample(recordings, |since, force, airspeed, moment| {
        let values = [GRAVITY * moment.drive(curve) / curve.hover, force, airspeed];
        if since == 0.0 {
            (filters, motors) = ([values[0], values[0], airspeed].map(Filter::at), [0.0; LAGS.len()]);
        }
        let [asked, force, airspeed] = std::array::from_fn(|at| filters[at].push(values[at], shares));
        past.truncate(DELAYS - 1);
        past.push_front(std::array::from_fn::<_, { LAGS.len() }, _>(|at| lags[at].follow(&mut motors[at], asked)));
        if since > SETTLING {
            for (sums, thrusts) in sums.iter_mut().zip(&past) {
                for (at, thrust) in thrusts.iter().enumerate() {
                    sums.iter_mut().zip([*thrust, force, airspeed]).for_each(|(sums, other)| sums[at] += thrust * other);
                }
            }
            others = [others[0] + force * force, others[1] + force * airspeed, others[2] + airspeed * airspeed];
        }
    })?;
    let explained = |&(delay, lag): &(usize, usize)| {
        let ([own, force, airspeed], [ff, fa, aa]) = (sums[delay].map(|sums| sums[lag]), others);
        let (own, shared) = (own - airspeed * airspeed / aa, force - airspeed * fa / aa);
        (shared * shared.abs() / own / (ff - fa * fa / aa)).max(0.0)
    };
    let grid = (0..DELAYS).flat_map(|delay| (0..LAGS.len()).map(move |lag| (delay, lag)));
    let best = grid.max_by(|a, b| explained(a).total_cmp(&explained(b))).filter(|best| explained(best) > MIN_EXPLAINED);
    Ok(best.map(|(delay, lag)| (delay as f64 * STEP, LAGS[lag])))
}

impl Estimates {
    /// `recordings` are of one multirotor, and all logs or all CSV files.
    pub fn of(recordings: &[Recording]) -> Result<Self> {
        let (curve, hover) = curve(recordings)?;
        let (delay, motor_lag) = timing(recordings, &curve)?.unzip();
        let calibration = Calibration { delay: delay.unwrap_or(0.0), lag: motor_lag.unwrap_or(0.0), ..curve };
        Ok(Self { hover, delay, motor_lag, calibration })
    }
}
