//! `dmrac completions`: prints a shell's script for tab completion.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  dmrac completions bash > ~/.local/share/bash-completion/completions/dmrac")]
pub struct Arguments {
    /// The shell to write the script for
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments, _: Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Arguments::command(), "dmrac", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
