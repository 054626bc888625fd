//! Flags that several commands share.
//!
//! A flag that overrides a file works by setting the file's key, so the same code checks the value wherever it came
//! from.

use anyhow::Result;
use dmrac_control::Law;
use dmrac_settings::Document;

/// Parses the name of a law.
pub fn law(name: &str) -> Result<String> {
    Law::named(name).map(|law| law.name.into())
}

#[derive(clap::Args)]
pub struct Assignments {
    /// Override one key of the file or preset. Write a key inside a table as TABLE.KEY. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl Assignments {
    pub fn apply(&self, document: &mut Document) -> Result<()> {
        self.set.iter().try_for_each(|assignment| document.assign(assignment))
    }
}

#[derive(clap::Args)]
pub struct ControllerFlags {
    /// The control law to use; `dmrac laws` lists them
    #[arg(long, value_name = "NAME", value_parser = law)]
    law: Option<String>,
    /// Start with this learned model (a .safetensors file)
    #[arg(long, value_name = "FILE")]
    model: Option<String>,
    /// Stop learning: `training` keeps the network fixed, and `all` also stops the output layer from adapting
    #[arg(long, value_parser = ["training", "all"])]
    freeze: Option<String>,
}

impl ControllerFlags {
    /// `prefix` leads to the controller's keys: it is `controller.` in a scenario, and empty in a controller's own
    /// file.
    pub fn apply(&self, document: &mut Document, prefix: &str) -> Result<()> {
        for (key, value) in [("law", &self.law), ("onboard.model", &self.model), ("adaptation.freeze", &self.freeze)] {
            value.iter().for_each(|value| document.set(&format!("{prefix}{key}"), value.as_str()));
        }
        Ok(())
    }
}

#[cfg(feature = "ground")]
#[derive(clap::Args)]
pub struct Flights {
    /// The flights: dmrac's own logs (.mcap), or CSV files
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<std::path::PathBuf>,
    /// A description of the CSV files' columns, units and axes; `dmrac init nanobench` prints an example
    #[arg(long, value_name = "FILE-OR-PRESET")]
    columns: Option<String>,
}

#[cfg(feature = "ground")]
impl Flights {
    pub fn open(&self) -> Result<Vec<dmrac_lab::recorded::Recording>> {
        use dmrac_lab::recorded::{Columns, Recording};
        let columns = self.columns.as_deref().map(Columns::load).transpose()?;
        self.logs.iter().map(|path| Recording::open(path, columns.as_ref())).collect()
    }
}

/// Random seeds, written as `3`, `1,5,9` or `0..8`. A range does not include its end.
#[cfg(feature = "ground")]
#[derive(Clone)]
pub struct Seeds(pub Vec<u64>);

#[cfg(feature = "ground")]
impl std::str::FromStr for Seeds {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        use anyhow::Context;
        /// This keeps a mistyped range from using up the memory.
        const MAX_SEEDS: usize = 10_000;
        let number = |text: &str| {
            text.trim().parse::<u64>().with_context(|| format!("{text:?} is not a seed, which is a whole number"))
        };
        let mut seeds = Vec::new();
        for part in text.split(',') {
            match part.split_once("..") {
                Some((first, end)) => seeds.extend((number(first)?..number(end)?).take(MAX_SEEDS + 1)),
                None => seeds.push(number(part)?),
            }
            anyhow::ensure!(
                (1..=MAX_SEEDS).contains(&seeds.len()),
                "give 1 to {MAX_SEEDS} seeds. A range does not include its end, so 0..8 is 0 to 7"
            );
        }
        seeds.sort_unstable();
        seeds.dedup();
        Ok(Self(seeds))
    }
}

/// Applies `--seconds`: sets a flight's length, and moves `scored_from` so that the same fraction is scored.
#[cfg(feature = "ground")]
pub fn set_seconds(document: &mut Document, seconds: Option<f64>) {
    let number = |key: &str| {
        document.table.get(key).and_then(|value| value.as_float().or(value.as_integer().map(|whole| whole as f64)))
    };
    if let Some(seconds) = seconds {
        let scored_share = number("scored_from").zip(number("seconds")).map_or(0.0, |(from, all)| from / all);
        document.set("seconds", seconds);
        document.set("scored_from", seconds * scored_share);
    }
}
