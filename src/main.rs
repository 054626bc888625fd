//! The `dmrac` binary. It parses arguments and prints results; the other crates do the work.

mod commands;
mod console;
mod output;
mod shutdown;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::console::Stream;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Deep Model Reference Adaptive Control: makes a vehicle follow its reference when its model is wrong.
///
/// A controller (CONFIG) gives a vehicle's nominal model and its control law. A scenario (SCENARIO) describes a
/// simulated flight: a plant, its disturbances, and the controller that flies it. Either can be a TOML file or the name
/// of a built-in preset. `dmrac init` lists the presets.
#[derive(Parser)]
#[command(
    version,
    after_help = "To begin:
  dmrac demo                          Watch three simulated quadrotors learn
  dmrac sim fan --out results         Fly one scenario, and write a report
  dmrac init hummingbird > mine.toml  Start a controller for your own vehicle
  dmrac onboard mine.toml             Run it, for your simulator to connect to"
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<commands::Command>,
    /// Print results as JSON, one object on each line
    #[arg(long, global = true)]
    json: bool,
}

fn main() -> ExitCode {
    let Arguments { command, json } = Arguments::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_writer(|| Stream::Error)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let command = shutdown::survive_file_size_limit().and_then(|()| command.map_or_else(commands::default, Ok));
    let code = match command.and_then(|command| command.run(output::Output { json })) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            Stream::Error.line(format_args!("error: {error:#}")).ok();
            ExitCode::FAILURE
        }
    };
    console::flush();
    code
}
