//! `dmrac bench`: runs the benchmarks, and judges whether this computer can hold a loop rate.

use anyhow::Result;
use dmrac_control::check;
use dmrac_lab::bench::{self, TICK, WAKE_UP};

use crate::output::Output;

/// The fraction of a period that the latest wake-up and the slowest tick may take together. The rest is a margin for
/// the link, and for delays that a short test does not meet.
const BUDGET: f64 = 0.5;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dmrac bench --rate 500\n  dmrac bench --only train")]
pub struct Arguments {
    /// The rate of the control loop to test for
    #[arg(long, value_name = "HZ", default_value_t = 100.0)]
    rate: f64,
    /// Run only the benchmarks whose names begin with this: wake-up, tick, swap, sim, forward, train or buffer
    #[arg(long, value_name = "PREFIX")]
    only: Option<String>,
}

pub fn run(Arguments { rate, only }: Arguments, output: Output) -> Result<()> {
    check::within("--rate", rate, 10.0, 10_000.0)?;
    output
        .text(format!("{:44} {:>10} {:>10} {:>10}", "benchmark (microseconds per call)", "median", "99.9%", "worst"))?;
    let mut worst = Vec::new();
    bench::run(&only.unwrap_or_default(), rate, |measure| {
        let [tail, maximum] = [measure.p999_microseconds, measure.worst_microseconds]
            .map(|time| time.map_or("-".into(), |time| format!("{time:.2}")));
        if [TICK, WAKE_UP].contains(&&*measure.name) {
            worst.push(measure.worst_microseconds.unwrap_or(measure.microseconds));
        }
        output.text(format!("{:44} {:>10.2} {tail:>10} {maximum:>10}", measure.name, measure.microseconds))?;
        output.object(&measure)
    })?;
    let [wake_up, tick] = worst[..] else { return Ok(()) };
    let share = (wake_up + tick) * 1e-6 * rate;
    let verdict = if share <= BUDGET { "holds" } else { "does not reliably hold" };
    output.text(format!(
        "\nThis computer {verdict} {rate} Hz: the latest wake-up and the default law's slowest tick together take \
         {:.0}% of a period, and the limit is {:.0}%.",
        100.0 * share,
        100.0 * BUDGET
    ))
}
