//! Chooses the times at which a trajectory is sampled to find its peaks.

use std::f64::consts::{SQRT_2, TAU};

use dmrac_control::guidance::derivatives::TRANSITION_SECONDS;
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::guidance::waypoints::DENSE_INTERVAL;

/// How many samples cover one period, or one transition between steps. They find a sine's peak to within 0.01%.
const SAMPLES: usize = 512;
/// A sum of sinusoids may never repeat. It is sampled over this many periods of the slowest one, during which their
/// peaks nearly coincide at some time.
const BEAT_PERIODS: f64 = 200.0;
/// The number of samples of such a sum, and roughly the most for a list of waypoints. They take a fraction of a second.
const MAX_SAMPLES: usize = 200_000;
/// However long the list, two sparse waypoints have this many samples between them. Dense ones get proportionally
/// fewer.
const MIN_SEGMENT_SAMPLES: usize = 8;

/// Calls `visit` with enough times, up to `until`, to show every peak of `trajectory`.
pub(super) fn visit_sample_times(trajectory: &Trajectory, until: f64, visit: &mut dyn FnMut(f64)) {
    let mut sample_evenly = |from: f64, seconds: f64, count: usize| {
        let times = (0..=count).map(|step| from + seconds.min(until - from) * step as f64 / count as f64);
        times.filter(|_| from <= until).for_each(&mut *visit);
    };
    match trajectory {
        Trajectory::Hover { .. } => sample_evenly(0.0, 0.0, 1),
        Trajectory::Circle { period, .. } | Trajectory::Figure8 { period, .. } => sample_evenly(0.0, *period, SAMPLES),
        Trajectory::Sinusoids { waves, .. } => {
            let periods = waves.iter().map(|wave| TAU / wave.frequency.abs()).filter(|period| period.is_finite());
            // An irrational number of periods keeps the samples from falling on the same few phases.
            sample_evenly(0.0, periods.fold(0.0, f64::max) * BEAT_PERIODS * SQRT_2, MAX_SAMPLES);
        }
        Trajectory::Steps { values, hold } => (0..=values.len())
            .for_each(|step| sample_evenly(step as f64 * hold, TRANSITION_SECONDS.min(*hold), SAMPLES)),
        Trajectory::Waypoints(points) => {
            let times = points.times();
            for pair in times.windows(2) {
                let (span, share) = (pair[1] - pair[0], MAX_SAMPLES / times.len());
                let least = (MIN_SEGMENT_SAMPLES as f64 * (span / DENSE_INTERVAL).min(1.0)).ceil() as usize;
                sample_evenly(pair[0], span, share.clamp(least, SAMPLES));
            }
            // The ramps that start and stop the motion extend beyond the first and the last point.
            [0.0, times[times.len() - 1]]
                .into_iter()
                .for_each(|end| sample_evenly(end - TRANSITION_SECONDS / 2.0, TRANSITION_SECONDS, SAMPLES));
        }
        Trajectory::Sequence(legs) => {
            let mut start = 0.0;
            for (index, leg) in legs.iter().enumerate() {
                let seconds = (until - start).min(if index + 1 < legs.len() { leg.seconds } else { f64::INFINITY });
                if seconds < 0.0 {
                    break;
                }
                let ease = TRANSITION_SECONDS.min(seconds);
                (0..=SAMPLES).for_each(|step| visit(start + ease * step as f64 / SAMPLES as f64));
                visit_sample_times(&leg.trajectory, seconds, &mut |t| visit(start + t.max(0.0)));
                // A periodic path may have spent its first period fading in, so a later period is sampled too.
                if !matches!(leg.trajectory, Trajectory::Waypoints(_) | Trajectory::Sequence(_)) {
                    visit_sample_times(&leg.trajectory, seconds - ease, &mut |t| visit(start + ease + t));
                }
                start += leg.seconds;
            }
        }
    }
}
