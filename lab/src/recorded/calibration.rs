//! Identifies from flights how a multirotor's thrust follows its commands.
//!
//! The specific force along the thrust axis is regressed on the command, in two frequency bands. The slow band gives
//! the thrust curve and the hover command. The fast band gives the delay and the motor lag, as the pair on a grid that
//! explains the force best. Both regressions include aerodynamic terms, because drag would otherwise be mistaken for
//! lag.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use dmrac_control::GRAVITY;
use dmrac_control::adaptation::model::Calibration;
use dmrac_control::dynamics::actuator::Lag;
use dmrac_control::math::low_pass::smoothing_factor;
use nalgebra::{SMatrix, SVector, Vector3};

use super::Recording;
use super::track::TrackPoint;

/// The track is resampled at this period, s, which is also the grid's step in delay. It is half a tick at 100 Hz.
const STEP: f64 = 0.005;
/// The number of delays on the grid, which reach 0.1 s, and its lags in seconds.
const DELAYS: usize = 21;
const LAGS: [f64; 15] = [0.0, 0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.07, 0.085, 0.1, 0.125, 0.15];
/// The slow band is below this frequency, rad/s. There, a typical delay and lag shift the phase by only a few degrees.
const SLOW: f64 = 3.0;
/// The fast band is centred on this frequency, rad/s. A higher one shows the timing more clearly, but has less of the
/// command in it and more of the velocity's noise.
const FAST: f64 = 5.0;
/// The time that the filters get to settle after a gap, s. It is 3.5 time constants of the fast band's filters.
const SETTLING: f64 = 0.7;
/// The candidate thrust curves: proportional to the command, to its square, or to the square of command times voltage.
const CURVES: [Curve; 3] = [
    Curve { squared: false, battery: false },
    Curve { squared: true, battery: false },
    Curve { squared: true, battery: true },
];
/// If the thrust explains less than this fraction of the fast force's variance, no delay or lag is estimated. The best
/// point of the grid would then be decided mostly by noise.
const MIN_EXPLAINED: f64 = 0.2;
/// The delay and the lag are also fitted to each of this many folds of the data, whose scatter shows their uncertainty.
pub(super) const FOLDS: usize = 5;
/// The folds take turns in blocks of this many seconds. That is several times the filters' memory, so the folds' errors
/// are nearly independent.
const BLOCK: f64 = 2.0;

struct Curve {
    squared: bool,
    battery: bool,
}

/// The best fit, and the statistics from which [`super::Estimates`] computes its uncertainty.
pub(super) struct ThrustFit {
    pub calibration: Calibration,
    /// The mean command that carries the weight: newtons in a log, and a fraction of the range in a CSV file.
    pub hover: f64,
    /// The same in each quarter of the flying time.
    pub quarters: [f64; 4],
    /// The flying time.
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
    /// The fraction of the fast force's variance that the thrust explains.
    pub explained: f64,
    /// Whether the delay or the lag is the longest on the grid, so that the true one may be longer.
    pub at_limit: bool,
}

/// The specific force along the thrust axis, and then four aerodynamic regressors for it: the speed along the axis, the
/// squared speed across it, and the axis's two horizontal components, through which a steady wind blows along it.
type Signals = SVector<f64, 5>;

/// Calls `visit` at each step with the seconds since a gap, the signals, the specific force across the thrust axis, and
/// the point whose commands hold.
fn resample(recording: &Recording, mut visit: impl FnMut(f64, Signals, Vector3<f64>, &TrackPoint)) -> Result<()> {
    let (mut before, mut began, mut steps) = (TrackPoint::default(), 0.0, 0.0);
    recording.track(|now| {
        if now.dt == 0.0 {
            (began, steps) = (now.t, 0.0);
        }
        let (axis, velocity) = ((before.axis + now.axis).normalize(), (before.velocity + now.velocity) / 2.0);
        let specific = (now.velocity - before.velocity) / now.dt + Vector3::z() * GRAVITY;
        let force = specific.dot(&axis);
        let signals = Signals::new(force, velocity.dot(&axis), velocity.cross(&axis).norm_squared(), axis.x, axis.y);
        while began + (steps + 0.5) * STEP < now.t {
            visit(steps * STEP, signals, specific - axis * force, &before);
            steps += 1.0;
        }
        before = *now;
    })
}

/// The squared partial correlation of the force with a candidate thrust `d`, after the aerodynamic terms have been
/// regressed out of both. It is zero if they correlate negatively. With `s` for the signals, `own` is `Σ d²`, `shared`
/// is `Σ d·s` and `products` is `Σ ss'`.
fn explained(own: f64, shared: &Signals, products: &SMatrix<f64, 5, 5>) -> f64 {
    let rest =
        (products.fixed_view::<4, 4>(1, 1) + SMatrix::<f64, 4, 4>::identity() * 1e-6).try_inverse().unwrap_or_default();
    let (drive, force) = (shared.fixed_rows::<4>(1), products.fixed_view::<4, 1>(1, 0));
    let both = shared[0] - drive.dot(&(rest * force));
    let (dd, ff) = (own - drive.dot(&(rest * drive)), products[0] - force.dot(&(rest * force)));
    (both * both.abs() / dd / ff).max(0.0)
}

/// Fits the slow band. It chooses the curve that best explains the force's variation within each flight.
fn fit_slow_band(recordings: &[Recording]) -> Result<ThrustFit> {
    let curves = CURVES.map(|Curve { squared, battery }| Calibration { squared, battery, ..Calibration::linear(1.0) });
    // Each vector holds the three curves' thrusts and then the signals. `totals` sums them, and `scatter` sums their
    // outer products about each flight's own mean.
    let (mut totals, mut scatter, gain) =
        (SVector::<f64, 8>::zeros(), SMatrix::<f64, 8, 8>::zeros(), smoothing_factor(SLOW, STEP));
    // `history` has the running sums of the command and of the force at the end of each second.
    let (mut history, mut steps, mut side, mut side_squares) = (Vec::new(), 0_usize, Vector3::zeros(), 0.0);
    for recording in recordings {
        let (mut slow, mut sums, mut count) = (SVector::<f64, 8>::zeros(), SVector::<f64, 8>::zeros(), 0.0_f64);
        resample(recording, |since, signals, across, point| {
            let values =
                SVector::from_iterator(curves.iter().map(|curve| point.drive(curve)).chain(signals.iter().copied()));
            slow = slow.lerp(&values, gain.max(STEP / (since + STEP)));
            (scatter, sums, count) = (scatter + slow * slow.transpose(), sums + slow, count + 1.0);
            side = side.lerp(&across, gain.max(STEP / (since + STEP)));
            (steps, side_squares) =
                (steps + 1, side_squares + if since > SETTLING { side.norm_squared() } else { 0.0 });
            if steps.is_multiple_of((1.0 / STEP) as usize) {
                history.push([0, 3].map(|at| totals[at] + sums[at]));
            }
        })?;
        (totals, scatter) = (totals + sums, scatter - sums * sums.transpose() / count.max(1.0));
    }
    ensure!(totals[0] > 0.0 && totals[3] > 0.0, "these files hold no flight of a multirotor");
    // A log's commands are already thrusts, so only the proportional curve applies to it.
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
    Ok(ThrustFit {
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

/// The sums that [`explained`] needs, for the fast band of one fold.
#[derive(Clone, Default)]
struct Products {
    /// For each delay and lag, `Σ d²` and `Σ d·s`.
    thrusts: [[(f64, Signals); LAGS.len()]; DELAYS],
    products: SMatrix<f64, 5, 5>,
}

/// The delay and the lag that explain these folds best, unless even those explain too little.
fn best_timing(folds: &[Products]) -> Option<Timing> {
    let products = folds.iter().map(|fold| fold.products).sum();
    let timing = |(delay, lag): (usize, usize)| {
        let sums = || folds.iter().map(|fold| fold.thrusts[delay][lag]);
        let explained = explained(sums().map(|(own, _)| own).sum(), &sums().map(|(_, shared)| shared).sum(), &products);
        let at_limit = delay + 1 == DELAYS || lag + 1 == LAGS.len();
        Timing { delay: delay as f64 * STEP, lag: LAGS[lag], explained, at_limit }
    };
    let grid = (0..DELAYS).flat_map(|delay| (0..LAGS.len()).map(move |lag| (delay, lag)));
    grid.map(timing).max_by(|a, b| a.explained.total_cmp(&b.explained)).filter(|best| best.explained > MIN_EXPLAINED)
}

fn fast_products(recordings: &[Recording], curve: &Calibration) -> Result<Vec<Products>> {
    let (lags, gain) = (LAGS.map(|lag| Lag::new(lag, STEP)), smoothing_factor(FAST, STEP));
    let (mut filters, mut motors, mut past) = ([SVector::<f64, 6>::zeros(); 2], [0.0; LAGS.len()], VecDeque::new());
    let (mut folds, mut seconds) = (vec![Products::default(); FOLDS], 0.0);
    let mut visit = |since: f64, signals: Signals, _, point: &TrackPoint| {
        let values = signals.push(GRAVITY * point.drive(curve) / curve.hover);
        let smooth = filters[0].lerp(&values, gain.max(STEP / (since + STEP)));
        filters = [smooth, if since == 0.0 { smooth } else { filters[1].lerp(&smooth, gain) }];
        let fast: SVector<f64, 6> = filters[0] - filters[1];
        past.truncate(DELAYS - 1);
        past.push_front(std::array::from_fn::<_, { LAGS.len() }, _>(|at| lags[at].follow(&mut motors[at], fast[5])));
        if since > SETTLING {
            let (signals, fold): (Signals, _) =
                (fast.fixed_rows::<5>(0).into(), &mut folds[(seconds / BLOCK) as usize % FOLDS]);
            for ((own, shared), thrust) in fold.thrusts.iter_mut().flatten().zip(past.iter().flatten()) {
                (*own, *shared) = (*own + thrust * thrust, *shared + signals * *thrust);
            }
            fold.products += signals * signals.transpose();
            seconds += STEP;
        }
    };
    recordings.iter().try_for_each(|recording| resample(recording, &mut visit))?;
    Ok(folds)
}

impl ThrustFit {
    /// The `recordings` must be of one multirotor, and either all logs or all CSV files.
    pub fn of(recordings: &[Recording]) -> Result<Self> {
        let mut fit = fit_slow_band(recordings)?;
        let folds = fast_products(recordings, &fit.calibration)?;
        (fit.timing, fit.folds) = (best_timing(&folds), std::array::from_fn(|fold| best_timing(&folds[fold..=fold])));
        (fit.calibration.delay, fit.calibration.lag) =
            fit.timing.map_or((0.0, 0.0), |timing| (timing.delay, timing.lag));
        Ok(fit)
    }
}
