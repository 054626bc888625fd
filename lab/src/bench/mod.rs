//! The benchmarks of `dmrac bench`. They time the code that really runs: the control tick in a closed loop, the
//! onboard network, and the service's learner.

mod flying;
mod learning;

use std::time::Instant;

use anyhow::{Result, ensure};
use dmrac_control::adaptation::laws::LAWS;
use serde::Serialize;

/// The tails are reported only for a benchmark with at least this many timings, since fewer say little about them.
const MIN_TIMINGS_FOR_TAILS: usize = 200;

/// The result of one benchmark. This is a line of the JSON output.
#[derive(Serialize)]
pub struct Measure {
    pub name: String,
    /// The median time of one call.
    pub microseconds: f64,
    /// The 99.9th percentile and the maximum, if there are enough timings.
    pub p999_microseconds: Option<f64>,
    pub worst_microseconds: Option<f64>,
}

/// The timings of one benchmark, in microseconds per call.
#[derive(Default)]
struct Times(Vec<f64>);

impl Times {
    /// Times `work`, which makes this many `calls` of the code under test.
    fn of<T>(&mut self, calls: usize, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.0.push(start.elapsed().as_secs_f64() * 1e6 / calls as f64);
        result
    }

    fn named(mut self, name: String) -> Result<Measure> {
        ensure!(!self.0.is_empty(), "{name}: there was nothing to time");
        self.0.sort_by(f64::total_cmp);
        let at = |share: f64| self.0[(share * (self.0.len() - 1) as f64).round() as usize];
        let tail = |share| (self.0.len() >= MIN_TIMINGS_FOR_TAILS).then(|| at(share));
        Ok(Measure { name, microseconds: at(0.5), p999_microseconds: tail(0.999), worst_microseconds: tail(1.0) })
    }
}

/// Test data from -1 to 1, which looks random but is the same on every run.
fn wave(index: usize) -> f64 {
    (1.7 * (index * index % 10_007) as f64).sin()
}

/// A benchmark's name, and the function that runs it.
type Job = (String, Box<dyn FnOnce() -> Result<Times>>);

fn job(name: impl Into<String>, work: impl FnOnce() -> Result<Times> + 'static) -> Job {
    (name.into(), Box::new(work))
}

fn shape(widths: &[usize]) -> String {
    widths.iter().map(usize::to_string).collect::<Vec<_>>().join("-")
}

/// The benchmark of the default law's tick. This and [`WAKE_UP`] decide whether the computer holds a loop rate.
pub const TICK: &str = "tick/multirotor/predictive";
/// The benchmark of how late a sleeping thread wakes.
pub const WAKE_UP: &str = "wake-up";

fn jobs(rate: f64) -> Vec<Job> {
    let mut jobs = vec![job(WAKE_UP, move || flying::wake_up(rate))];
    for (kind, preset) in [("multirotor", "fan"), ("linear", "wing-rock")] {
        jobs.extend(
            LAWS.iter().map(|law| job(format!("tick/{kind}/{}", law.name), move || flying::tick(preset, law.name))),
        );
    }
    jobs.extend([
        job("swap/tick", || flying::swap().map(|[ticks, _]| ticks)),
        job("swap/fit", || flying::swap().map(|[_, fits]| fits)),
        job("sim/quadrotor/step", flying::simulation),
        job("forward/12-100-200-100", || Ok(learning::forward(&[12, 100, 200, 100]))),
        job("train/default", learning::default_step),
    ]);
    for (widths, batch) in [(&[12, 100, 200, 100, 3][..], 50), (&[6, 20, 20, 3], 50), (&[16, 64, 64, 16], 256)] {
        jobs.push(job(format!("train/{}/batch-{batch}/bayesian", shape(widths)), move || {
            learning::step(widths, batch)
        }));
    }
    jobs.push(job("buffer/admit/10000", || learning::buffer(20_000)));
    jobs.push(job("buffer/admit-and-evict/10000", || learning::buffer(10_000)));
    jobs
}

/// Runs the benchmarks whose names begin with `prefix`, and passes each result to `report`. `rate` is the control
/// loop's rate, Hz.
pub fn run(prefix: &str, rate: f64, mut report: impl FnMut(Measure) -> Result<()>) -> Result<()> {
    let chosen: Vec<Job> = jobs(rate).into_iter().filter(|(name, _)| name.starts_with(prefix)).collect();
    ensure!(
        !chosen.is_empty(),
        "--only: no benchmark's name begins with {prefix:?}. Try wake-up, tick, swap, sim, forward, train or buffer"
    );
    chosen.into_iter().try_for_each(|(name, work)| report(work()?.named(name)?))
}
