//! Finds from flights how a multirotor's thrust follows its commands.
//!
//! The specific force along the thrust axis is regressed on the command. The slow part of both gives the curve and the
//! hover command. The fast part gives the delay and the lag, as the pair from a grid that explains it best, with
//! terms for the air beside it, since drag would otherwise pass for lag.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use dmrac_control::GRAVITY;
use dmrac_control::adaptation::model::Calibration;
use dmrac_control::dynamics::actuator::Lag;
use dmrac_control::math::low_pass::smoothing_factor;
use nalgebra::{SMatrix, SVector, Vector3};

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

/// The delay and the lag are also found for each of this many folds, which take turns at this many seconds of flight.
/// That is several times the memory of the filters, so the folds' errors are nearly independent.
pub(super) const FOLDS: usize = 5;
const TURN: f64 = 2.0;

/// The best fit, and the evidence from which [`super::Estimates`] judges how far it can be trusted.
pub(super) struct Fit {
    pub calibration: Calibration,
    /// The mean command that carries the weight: newtons in a log, and a share of the range in a CSV file.
    pub hover: f64,
    /// The same in each quarter of the flying time.
    pub quarters: [f64; 4],
    pub seconds: f64,
    /// The mean square of the slow specific force across the thrust axis, in g². Only the air can push that way.
    pub side_force: f64,
    /// The mean speed along the thrust axis, m/s.
    pub climb: f64,
    pub timing: Option<Timing>,
    pub folds: [Option<Timing>; FOLDS],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub delay: f64,
    pub lag: f64,
    /// The share of the fast force that the thrust explains.
    pub explained: f64,
    /// Whether the delay or the lag is the longest on the grid, so that the true one may be longer.
    pub at_limit: bool,
}

/// The force, and then what else moves it: the speed along the axis, the square of that across it, and the axis's
/// level parts, by which a steady wind blows along it.
type Outcome = SVector<f64, 5>;

/// Calls `visit` at each step with the seconds since a gap, the outcome, the specific force across the thrust axis, and
/// the moment whose commands hold.
fn resample(recording: &Recording, mut visit: impl FnMut(f64, Outcome, Vector3<f64>, &Moment)) -> Result<()> {
    let (mut before, mut began, mut steps) = (Moment::default(), 0.0, 0.0);
    recording.moments(|now| {
        if now.dt == 0.0 {
            (began, steps) = (now.t, 0.0);
        }
        let (axis, velocity) = ((before.axis + now.axis).normalize(), (before.velocity + now.velocity) / 2.0);
        let specific = (now.velocity - before.velocity) / now.dt + Vector3::z() * GRAVITY;
        let force = specific.dot(&axis);
        let outcome = Outcome::new(force, velocity.dot(&axis), velocity.cross(&axis).norm_squared(), axis.x, axis.y);
        while began + (steps + 0.5) * STEP < now.t {
            visit(steps * STEP, outcome, specific - axis * force, &before);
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

/// All that the slow part shows. The curve is the one that best explains it within each flight.
fn curve(recordings: &[Recording]) -> Result<Fit> {
    let curves = CURVES.map(|(squared, battery)| Calibration { squared, battery, ..Calibration::linear(1.0) });
    // Of each curve's drive and then the outcome: the sums, and the products about each flight's own means.
    let (mut totals, mut scatter, share) =
        (SVector::<f64, 8>::zeros(), SMatrix::<f64, 8, 8>::zeros(), smoothing_factor(SLOW, STEP));
    // The sums of the command and the force after each second, and that of the squared side force.
    let (mut history, mut steps, mut side, mut side_squares) = (Vec::new(), 0_usize, Vector3::zeros(), 0.0);
    for recording in recordings {
        let (mut slow, mut sums, mut count) = (SVector::<f64, 8>::zeros(), SVector::<f64, 8>::zeros(), 0.0_f64);
        resample(recording, |since, outcome, across, moment| {
            let values =
                SVector::from_iterator(curves.iter().map(|curve| moment.drive(curve)).chain(outcome.iter().copied()));
            slow = slow.lerp(&values, share.max(STEP / (since + STEP)));
            (scatter, sums, count) = (scatter + slow * slow.transpose(), sums + slow, count + 1.0);
            side = side.lerp(&across, share.max(STEP / (since + STEP)));
            (steps, side_squares) =
                (steps + 1, side_squares + if since > SETTLING { side.norm_squared() } else { 0.0 });
            if steps.is_multiple_of((1.0 / STEP) as usize) {
                history.push([0, 3].map(|at| totals[at] + sums[at]));
            }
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
    let until =
        |quarter: usize| (quarter * history.len() / 4).checked_sub(1).map_or([0.0; 2], |second| history[second]);
    let in_quarter = |quarter: usize| {
        let ([drive, force], [drive_before, force_before]) = (until(quarter + 1), until(quarter));
        GRAVITY * (drive - drive_before) / (force - force_before)
    };
    Ok(Fit {
        calibration: Calibration { hover: hover(best), ..curves[best] },
        hover: hover(0),
        quarters: std::array::from_fn(in_quarter),
        seconds: steps as f64 * STEP,
        side_force: side_squares / steps as f64 / GRAVITY.powi(2),
        climb: totals[4] / steps as f64,
        timing: None,
        folds: [None; FOLDS],
    })
}

/// Products of the fast parts: for each delay and lag, of the thrust with itself and with the outcome; and of that with
/// itself.
#[derive(Clone, Default)]
struct Products {
    thrusts: [[(f64, Outcome); LAGS.len()]; DELAYS],
    outcomes: SMatrix<f64, 5, 5>,
}

/// The delay and the lag that explain these folds best, if they show them.
fn best_timing(folds: &[Products]) -> Option<Timing> {
    let outcomes = folds.iter().map(|fold| fold.outcomes).sum();
    let timing = |(delay, lag): (usize, usize)| {
        let products = || folds.iter().map(|fold| fold.thrusts[delay][lag]);
        let explained =
            explained(products().map(|(own, _)| own).sum(), &products().map(|(_, shared)| shared).sum(), &outcomes);
        let at_limit = delay + 1 == DELAYS || lag + 1 == LAGS.len();
        Timing { delay: delay as f64 * STEP, lag: LAGS[lag], explained, at_limit }
    };
    let grid = (0..DELAYS).flat_map(|delay| (0..LAGS.len()).map(move |lag| (delay, lag)));
    grid.map(timing).max_by(|a, b| a.explained.total_cmp(&b.explained)).filter(|best| best.explained > MIN_EXPLAINED)
}

fn fast_products(recordings: &[Recording], curve: &Calibration) -> Result<Vec<Products>> {
    let (lags, share) = (LAGS.map(|lag| Lag::new(lag, STEP)), smoothing_factor(FAST, STEP));
    let (mut filters, mut motors, mut past) = ([SVector::<f64, 6>::zeros(); 2], [0.0; LAGS.len()], VecDeque::new());
    let (mut folds, mut seconds) = (vec![Products::default(); FOLDS], 0.0);
    let mut visit = |since: f64, outcome: Outcome, _, moment: &Moment| {
        let values = outcome.push(GRAVITY * moment.drive(curve) / curve.hover);
        let smooth = filters[0].lerp(&values, share.max(STEP / (since + STEP)));
        filters = [smooth, if since == 0.0 { smooth } else { filters[1].lerp(&smooth, share) }];
        let fast: SVector<f64, 6> = filters[0] - filters[1];
        past.truncate(DELAYS - 1);
        past.push_front(std::array::from_fn::<_, { LAGS.len() }, _>(|at| lags[at].follow(&mut motors[at], fast[5])));
        if since > SETTLING {
            let (outcome, fold): (Outcome, _) =
                (fast.fixed_rows::<5>(0).into(), &mut folds[(seconds / TURN) as usize % FOLDS]);
            for ((own, shared), thrust) in fold.thrusts.iter_mut().flatten().zip(past.iter().flatten()) {
                (*own, *shared) = (*own + thrust * thrust, *shared + outcome * *thrust);
            }
            fold.outcomes += outcome * outcome.transpose();
            seconds += STEP;
        }
    };
    recordings.iter().try_for_each(|recording| resample(recording, &mut visit))?;
    Ok(folds)
}

impl Fit {
    /// `recordings` are of one multirotor, and all logs or all CSV files.
    pub fn of(recordings: &[Recording]) -> Result<Self> {
        let mut fit = curve(recordings)?;
        let folds = fast_products(recordings, &fit.calibration)?;
        (fit.timing, fit.folds) = (best_timing(&folds), std::array::from_fn(|fold| best_timing(&folds[fold..=fold])));
        (fit.calibration.delay, fit.calibration.lag) =
            fit.timing.map_or((0.0, 0.0), |timing| (timing.delay, timing.lag));
        Ok(fit)
    }
}
