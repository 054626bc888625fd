use std::path::PathBuf;

use anyhow::{Context, Result};
use dmrac_settings::Kind;
use dmrac_settings::files::write_new;
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac init hummingbird > my-drone.toml\n  dmrac init wing-rock --kind scenario --out my-test.toml"
)]
pub struct Arguments {
    preset: Option<String>,
    /// Where several kinds have a preset of this name [default: the first that has]
    #[arg(long, value_parser = Kind::ALL.map(Kind::name))]
    kind: Option<String>,
    /// Write a new file, not standard output
    #[arg(long, value_name = "FILE", requires = "preset")]
    out: Option<PathBuf>,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let mut kinds = Kind::ALL.into_iter().filter(|kind| arguments.kind.as_ref().is_none_or(|name| name == kind.name()));
    let Some(name) = arguments.preset else {
        return kinds.try_for_each(|kind| {
            output.object(&json!({"kind": kind.name(), "presets": kind.presets()}))?;
            output.text(format!("{}: {}", kind.name(), kind.presets().join(", ")))
        });
    };
    let text = kinds
        .find_map(|kind| kind.preset(&name))
        .with_context(|| format!("no preset {name:?}; `dmrac init` lists them"))?;
    match arguments.out {
        Some(path) => write_new(&path, text.as_bytes()),
        None => output.text(text.trim_end()).and(output.object(&json!({"preset": name, "text": text}))),
    }
}
