//! One file for each command.

mod check;
mod flags;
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
mod fleet;
#[cfg(feature = "ground")]
mod offboard;
#[cfg(feature = "ground")]
mod results;
#[cfg(feature = "ground")]
mod sim;
#[cfg(feature = "ground")]
mod sim_bridge;
#[cfg(feature = "ground")]
mod tune;

use anyhow::Result;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start the daemons on loopback, fly a small fleet, and write a report (the default)
    #[cfg(feature = "ground")]
    Demo(demo::Arguments),
    /// Run the control daemon
    Onboard(onboard::Arguments),
    /// Command a running daemon: take off, fly the mission, hold, land, or change law
    Order(order::Arguments),
    /// Show what a feed or link delivers, with the propellers off
    Probe(probe::Arguments),
    /// Run the training service
    #[cfg(feature = "ground")]
    Offboard(offboard::Arguments),
    /// Operate the service: status, history, pin, roll back, export, import, enrol, revoke
    #[cfg(feature = "ground")]
    Fleet(fleet::Arguments),
    /// Run simulated vehicles for running daemons
    #[cfg(feature = "ground")]
    SimBridge(sim_bridge::Arguments),
    /// Fly a scenario in one process, as fast as it goes
    #[cfg(feature = "ground")]
    Sim(sim::Arguments),
    /// Fly laws side by side
    #[cfg(feature = "ground")]
    Compare(compare::Arguments),
    /// Search a law's gains, and write a configuration
    #[cfg(feature = "ground")]
    Tune(tune::Arguments),
    /// Say whether this computer holds a loop rate, and time the tick, the network and training
    #[cfg(feature = "ground")]
    Bench(bench::Arguments),
    /// Print a preset as a commented file, or list the presets
    Init(init::Arguments),
    /// Validate a configuration, scenario or suite
    Check(check::Arguments),
    /// List the laws, or a configuration's gains
    Laws(laws::Arguments),
}

pub fn run(command: Option<Command>, output: Output) -> Result<()> {
    match command {
        #[cfg(feature = "ground")]
        None => demo::run(demo::Arguments::default(), output),
        #[cfg(not(feature = "ground"))]
        None => anyhow::bail!("this build has no demo; see `dmrac --help`"),
        #[cfg(feature = "ground")]
        Some(Command::Demo(arguments)) => demo::run(arguments, output),
        Some(Command::Onboard(arguments)) => onboard::run(arguments, output),
        #[cfg(feature = "ground")]
        Some(Command::Offboard(arguments)) => offboard::run(arguments, output),
        #[cfg(feature = "ground")]
        Some(Command::Fleet(arguments)) => fleet::run(arguments, output),
        #[cfg(feature = "ground")]
        Some(Command::SimBridge(arguments)) => sim_bridge::run(arguments, output),
        #[cfg(feature = "ground")]
        Some(Command::Sim(arguments)) => sim::run(arguments, output),
        #[cfg(feature = "ground")]
        Some(Command::Compare(arguments)) => compare::run(arguments, output),
        #[cfg(feature = "ground")]
        Some(Command::Tune(arguments)) => tune::run(arguments, output),
        #[cfg(feature = "ground")]
        Some(Command::Bench(arguments)) => bench::run(arguments, output),
        Some(Command::Order(arguments)) => order::run(arguments, output),
        Some(Command::Probe(arguments)) => probe::run(arguments, output),
        Some(Command::Init(arguments)) => init::run(arguments, output),
        Some(Command::Check(arguments)) => check::run(arguments, output),
        Some(Command::Laws(arguments)) => laws::run(arguments, output),
    }
}
