//! Flags that several commands share. Each sets a key of the file, so that one check covers both.

use anyhow::Result;
use dmrac_control::Law;
use dmrac_settings::Document;

pub fn law(name: &str) -> Result<String> {
    Law::named(name).map(|law| law.name.into())
}

#[derive(clap::Args)]
pub struct Assignments {
    /// Change one key of the file; may be repeated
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
    /// The law to fly; `dmrac laws` lists them
    #[arg(long, value_name = "NAME", value_parser = law)]
    law: Option<String>,
    /// A model to start with
    #[arg(long, value_name = "FILE")]
    model: Option<String>,
    /// Switch off training, or all adaptation
    #[arg(long, value_parser = ["training", "all"])]
    freeze: Option<String>,
}

impl ControllerFlags {
    /// The controller's keys begin with `prefix`.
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
    /// MCAP logs of dmrac, or CSV files
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<std::path::PathBuf>,
    /// What the CSV files' columns, units and frames are; `dmrac init nanobench` prints an example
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

/// Seeds, as `3`, `1,5,9` or `0..8`, which ends before 8.
#[cfg(feature = "ground")]
#[derive(Clone)]
pub struct Seeds(pub Vec<u64>);

#[cfg(feature = "ground")]
impl std::str::FromStr for Seeds {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        use anyhow::Context;
        const MOST: usize = 10_000;
        let number = |text: &str| text.trim().parse::<u64>().with_context(|| format!("{text:?} is not a seed"));
        let mut seeds = Vec::new();
        for part in text.split(',') {
            match part.split_once("..") {
                Some((first, end)) => seeds.extend((number(first)?..number(end)?).take(MOST + 1)),
                None => seeds.push(number(part)?),
            }
            anyhow::ensure!((1..=MOST).contains(&seeds.len()), "give 1 to {MOST} seeds; 0..8 ends before 8");
        }
        seeds.sort_unstable();
        seeds.dedup();
        Ok(Self(seeds))
    }
}

/// Sets a flight's length, and keeps the share of it that is scored.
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
