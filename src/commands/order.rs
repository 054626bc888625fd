use anyhow::Result;
use dmrac_onboard::background::orders::{self, Request};

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  dmrac order hold\n  dmrac order law indi --name quad-1")]
pub struct Arguments {
    #[command(subcommand)]
    order: Order,
    /// The name of the daemon to order. It is needed only if this user runs several
    #[arg(long, global = true)]
    name: Option<String>,
}

#[derive(clap::Subcommand)]
enum Order {
    /// Show the phase, the law, the model and any alerts
    Status,
    /// Climb to the take-off height, and hold there. The command returns when the take-off begins, and fails with the
    /// cause if it is refused
    #[command(alias = "takeoff")]
    TakeOff,
    /// Fly the trajectory from its start, taking off first if the vehicle is on the ground
    Mission,
    /// Brake, and hold the position. A linear plant keeps its present reference command
    Hold,
    /// Land here, and stop the motors. A linear plant's reference command returns to zero
    Land,
    /// Crossfade to another control law, in flight
    Law {
        #[arg(value_parser = super::flags::law)]
        law: String,
    },
}

pub fn run(Arguments { order, name }: Arguments, output: Output) -> Result<()> {
    let request = match order {
        Order::Status => Request::Status,
        Order::TakeOff => Request::TakeOff,
        Order::Mission => Request::Mission,
        Order::Hold => Request::Hold,
        Order::Land => Request::Land,
        Order::Law { law } => Request::Law(law),
    };
    let report = orders::send(name.as_deref(), &request)?;
    output.object(&report)?;
    if report.take_off_pending {
        tracing::warn!(
            "the take-off has not begun, because the vehicle's states have stopped or are very slow. The order stands, so \
             the vehicle may take off when they resume"
        );
    }
    if request != Request::Status {
        return output.text(format!("{} accepted the order", report.name));
    }
    let model = report.model.map_or("no model".into(), |version| format!("model {version}"));
    let status = report.status;
    output.text(format!(
        "{}: {:?} ({:?}), {} with {model}, adaptation {:?}",
        report.name, status.phase, status.phase_cause, report.law, status.fallback
    ))?;
    status.alerts.iter().try_for_each(|alert| output.text(format!("  {}", alert.message())))
}
