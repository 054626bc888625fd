//! The subcommands. Each has a module of its own, and a line in the `commands!` list below.

use anyhow::Result;

use crate::output::Output;

mod flags;
#[cfg(feature = "ground")]
mod results;

/// Defines the `Command` enum and its dispatch. Each entry has the command's help, its name, its module, and the Cargo
/// feature that it needs, if any. The module must have a type `Arguments` and a function `run`.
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
    /// Fly a small simulated fleet that learns, and write a report (the default command)
    Demo in demo if "ground",
    /// Run the controller, which answers a vehicle's or a simulator's states with commands
    Onboard in onboard,
    /// Tell a running controller to take off, fly the mission, hold, land, or change its law
    Order in order,
    /// Test a motion-capture feed or an autopilot link before flight, with the propellers off
    Probe in probe,
    /// Run the training service, which learns models from the vehicles' flights
    Offboard in offboard if "ground",
    /// Inspect and manage the training service's models and vehicles
    Fleet in fleet if "ground",
    /// Simulate a scenario's vehicles for running `dmrac onboard` controllers to fly
    SimBridge in sim_bridge if "ground",
    /// Simulate a scenario together with its controller, as fast as possible
    Sim in sim if "ground",
    /// Compare control laws on the same scenarios
    Compare in compare if "ground",
    /// Tune a law's gains in simulation, and write a controller file with them
    Tune in tune if "ground",
    /// Write an HTML report on flight logs
    Report in report if "ground",
    /// Replay a flight log, or see what another law or model would have estimated on it
    Replay in replay if "ground",
    /// Convert a flight log to CSV
    Export in export if "ground",
    /// Learn a model from flight logs or CSV files
    Train in train if "ground",
    /// Measure how well a model predicts flights that it was not trained on
    Evaluate in evaluate if "ground",
    /// Test whether this computer can hold a loop rate, and time the controller and training
    Bench in bench if "ground",
    /// List the presets, or print one as a commented file to start from
    Init in init,
    /// Check a configuration file, and print what it describes
    Check in check,
    /// List the control laws, or print a controller's gains
    Laws in laws,
    /// Print a shell's script for tab completion
    Completions in completions,
}

/// The command that runs when none is given.
pub fn default() -> Result<Command> {
    #[cfg(feature = "ground")]
    return Ok(Command::Demo(demo::Arguments::default()));
    #[cfg(not(feature = "ground"))]
    anyhow::bail!("give a command; `dmrac --help` lists them. The default one, `demo`, is not in this build")
}
