//! One file for each command.

use anyhow::Result;

use crate::output::Output;

mod flags;
#[cfg(feature = "ground")]
mod results;

/// Each command's help, its name, and the build that has it. Its module has `Arguments` and `run`.
macro_rules! commands {
    ($($(#[doc = $help:literal])* $name:ident in $module:ident $(if $feature:literal)?,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($(#[doc = $help])* $(#[cfg(feature = $feature)])? $name($module::Arguments),)*
        }

        impl Command {
            pub fn run(self, output: Output) -> Result<()> {
                match self {
                    $($(#[cfg(feature = $feature)])? Self::$name(arguments) => $module::run(arguments, output),)*
                }
            }
        }
    };
}

mod check;
mod completions;
mod init;
mod laws;
mod onboard;
mod order;
mod probe;

#[cfg(feature = "ground")]
mod bench;
#[cfg(feature = "ground")]
mod compare;
#[cfg(feature = "ground")]
mod demo;
#[cfg(feature = "ground")]
mod evaluate;
#[cfg(feature = "ground")]
mod export;
#[cfg(feature = "ground")]
mod fleet;
#[cfg(feature = "ground")]
mod offboard;
#[cfg(feature = "ground")]
mod replay;
#[cfg(feature = "ground")]
mod report;
#[cfg(feature = "ground")]
mod sim;
#[cfg(feature = "ground")]
mod sim_bridge;
#[cfg(feature = "ground")]
mod train;
#[cfg(feature = "ground")]
mod tune;

commands! {
    /// Start the daemons on loopback, fly a small fleet, and write a report (the default)
    Demo in demo if "ground",
    /// Run the control daemon
    Onboard in onboard,
    /// Command a running daemon: take off, fly the mission, hold, land, or change law
    Order in order,
    /// Show what a feed or link delivers, and run the pre-flight check, with the propellers off
    Probe in probe,
    /// Run the training service
    Offboard in offboard if "ground",
    /// Operate the service: status, history, pin, roll back, export, import, enrol, revoke
    Fleet in fleet if "ground",
    /// Run simulated vehicles for running daemons
    SimBridge in sim_bridge if "ground",
    /// Fly a scenario in one process, as fast as it goes
    Sim in sim if "ground",
    /// Fly laws side by side
    Compare in compare if "ground",
    /// Search a law's gains, and write a configuration
    Tune in tune if "ground",
    /// Write an HTML report on logs
    Report in report if "ground",
    /// Rerun a log, or see what another law or model would have predicted
    Replay in replay if "ground",
    /// Write a log as CSV
    Export in export if "ground",
    /// Learn a model from logs or CSV files
    Train in train if "ground",
    /// Score a model on other flights
    Evaluate in evaluate if "ground",
    /// Say whether this computer holds a loop rate, and time the tick, the network and training
    Bench in bench if "ground",
    /// Print a preset as a commented file, or list the presets
    Init in init,
    /// Validate a controller, scenario, suite, service or columns file
    Check in check,
    /// List the laws, or a configuration's gains
    Laws in laws,
    /// Print the completions for a shell
    Completions in completions,
}

/// What `dmrac` alone does.
pub fn default() -> Result<Command> {
    #[cfg(feature = "ground")]
    return Ok(Command::Demo(demo::Arguments::default()));
    #[cfg(not(feature = "ground"))]
    anyhow::bail!("this build has no demo; see `dmrac --help`")
}
