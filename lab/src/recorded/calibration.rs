//! Finds from flights how a multirotor's thrust follows its commands.
//!
//! The specific force along the thrust axis is regressed on the command. The slow part of both gives the curve and the
//! hover command. The fast part gives the delay and the lag, as the pair from a grid that explains it best, with
//! terms for the air beside it, since drag would otherwise pass for lag.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use dmrac_control::delay::Lag;
use dmrac_control::model::Calibration;
use dmrac_control::{GRAVITY, blend};
use nalgebra::{SMatrix, SVector};
use serde::Serialize;

use super::Recording;
use super::track::Moment;

/// Everything is resampled at this period, in seconds, which is also the grid's step in delay.
const STEP: f64 = 0.005;
const DELAYS: usize = 21;
const LAGS: [f64; 15] = [0.0, 0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.07, 0.085, 0.1, 0.125, 0.15];
/// The slow part is below the first of these, rad/s. The fast part is around the second, and counts from this many
/// seconds after a gap.
const SLOW: f64 = 3.0;
const FAST: f64 = 5.0;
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

/// The force, and then what else moves it: the speed along the axis, the square of that across it, and the axis's
/// level parts, by which a steady wind blows along it.
type Outcome = SVector<f64, 5>;

/// Calls `visit` at each step with the seconds since a gap, the outcome, and the moment whose commands hold.
fn resample(recording: &Recording, mut visit: impl FnMut(f64, Outcome, &Moment)) -> Result<()> {
    let (mut before, mut began, mut steps) = (Moment::default(), 0.0, 0.0);
    recording.moments(|now| {
        if now.dt == 0.0 {
            (began, steps) = (now.t, 0.0);
        }
        let (axis, velocity) = ((before.axis + now.axis).normalize(), (before.velocity + now.velocity) / 2.0);
        let force = (now.velocity - before.velocity).dot(&axis) / now.dt + GRAVITY * axis.z;
        let outcome = Outcome::new(force, velocity.dot(&axis), velocity.cross(&axis).norm_squared(), axis.x, axis.y);
        while began + (steps + 0.5) * STEP < now.t {
            visit(steps * STEP, outcome, &before);
            steps += 1.0;
        }
        before = *now;
    })
}

/// The share of the force that a drive explains, once the rest of the outcome has explained what it can. The arguments
/// are products: of the drive with itself and with the outcome, and of that with itself.
fn explained(own: f64, shared: &Outcome, outcomes: &SMatrix<f64, 5, 5>) -> f64 {
    let rest =
        (outcomes.fixed_view::<4, 4>(1, 1) + SMatrix::<f64, 4, 4>::identity() * 1e-6).try_inverse().unwrap_or_default();
    let (drive, force) = (shared.fixed_rows::<4>(1), outcomes.fixed_view::<4, 1>(1, 0));
    let both = shared[0] - drive.dot(&(rest * force));
    let (dd, ff) = (own - drive.dot(&(rest * drive)), outcomes[0] - force.dot(&(rest * force)));
    (both * both.abs() / dd / ff).max(0.0)
}

/// The curve that best explains the slow part within each flight, and the mean command at hover.
fn curve(recordings: &[Recording]) -> Result<(Calibration, f64)> {
    let curves = CURVES.map(|(squared, battery)| Calibration { squared, battery, ..Calibration::linear(1.0) });
    // Of each curve's drive and then the outcome: the sums, and the products about each flight's own means.
    let (mut totals, mut scatter, share) =
        (SVector::<f64, 8>::zeros(), SMatrix::<f64, 8, 8>::zeros(), blend(SLOW, STEP));
    for recording in recordings {
        let (mut slow, mut sums, mut count) = (SVector::<f64, 8>::zeros(), SVector::<f64, 8>::zeros(), 0.0_f64);
        resample(recording, |since, outcome, moment| {
            let values =
                SVector::from_iterator(curves.iter().map(|curve| moment.drive(curve)).chain(outcome.iter().copied()));
            slow = slow.lerp(&values, share.max(STEP / (since + STEP)));
            (scatter, sums, count) = (scatter + slow * slow.transpose(), sums + slow, count + 1.0);
        })?;
        (totals, scatter) = (totals + sums, scatter - sums * sums.transpose() / count.max(1.0));
    }
    ensure!(totals[0] > 0.0 && totals[3] > 0.0, "no multirotor flies in these files");
    // A log's commands are thrust itself.
    let candidates = if recordings[0].columns.is_some() { CURVES.len() } else { 1 };
    let score = |at: &usize| {
        explained(
            scatter[(*at, *at)],
            &scatter.fixed_view::<5, 1>(3, *at).into(),
            &scatter.fixed_view::<5, 5>(3, 3).into(),
        )
    };
    let best = (0..candidates).rev().max_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(0);
    let hover = |at: usize| GRAVITY * totals[at] / totals[3];
    Ok((Calibration { hover: hover(best), ..curves[best] }, hover(0)))
}

/// The delay and the lag, if the flights show them.
fn timing(recordings: &[Recording], curve: &Calibration) -> Result<Option<(f64, f64)>> {
    let (lags, share) = (LAGS.map(|lag| Lag::new(lag, STEP)), blend(FAST, STEP));
    let (mut filters, mut motors, mut past) = ([SVector::<f64, 6>::zeros(); 2], [0.0; LAGS.len()], VecDeque::new());
    let (mut sums, mut outcomes) = ([[(0.0, Outcome::zeros()); LAGS.len()]; DELAYS], SMatrix::zeros());
    let mut visit = |since: f64, outcome: Outcome, moment: &Moment| {
        let values = outcome.push(GRAVITY * moment.drive(curve) / curve.hover);
        let smooth = filters[0].lerp(&values, share.max(STEP / (since + STEP)));
        filters = [smooth, if since == 0.0 { smooth } else { filters[1].lerp(&smooth, share) }];
        let fast: SVector<f64, 6> = filters[0] - filters[1];
        past.truncate(DELAYS - 1);
        past.push_front(std::array::from_fn::<_, { LAGS.len() }, _>(|at| lags[at].follow(&mut motors[at], fast[5])));
        if since > SETTLING {
            let outcome: Outcome = fast.fixed_rows::<5>(0).into();
            for ((own, shared), thrust) in sums.iter_mut().flatten().zip(past.iter().flatten()) {
                (*own, *shared) = (*own + thrust * thrust, *shared + outcome * *thrust);
            }
            outcomes += outcome * outcome.transpose();
        }
    };
    recordings.iter().try_for_each(|recording| resample(recording, &mut visit))?;
    let score = |&(delay, lag): &(usize, usize)| explained(sums[delay][lag].0, &sums[delay][lag].1, &outcomes);
    let grid = (0..DELAYS).flat_map(|delay| (0..LAGS.len()).map(move |lag| (delay, lag)));
    let best = grid.max_by(|a, b| score(a).total_cmp(&score(b))).filter(|best| score(best) > MIN_EXPLAINED);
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
