//! The `dmrac` command: argument parsing and printing.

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

/// Deep Model Reference Adaptive Control: adapts on the vehicle, learns on the ground.
///
/// CONFIG and SCENARIO are a TOML file or the name of a preset; `dmrac init` lists the presets.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  dmrac demo\n  dmrac sim fan --out results\n  dmrac onboard hummingbird --offboard http://127.0.0.1:14500"
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<commands::Command>,
    /// Print one JSON object a line on standard output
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
