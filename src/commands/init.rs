//! `dmrac init`: lists the presets, or prints one for the user to edit.

use std::path::PathBuf;

use anyhow::{Error, Result, anyhow};
use dmrac_settings::Kind;
use dmrac_settings::files::write_new;
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac init\n  dmrac init hummingbird > my-drone.toml\n  dmrac init wing-rock --kind scenario --out my-test.toml"
)]
pub struct Arguments {
    /// The preset to print. Without it, the presets are listed
    preset: Option<String>,
    /// The kind of preset. A controller and a scenario may have the same name [default: the first kind that has it]
    #[arg(long, value_parser = Kind::ALL.map(Kind::name))]
    kind: Option<String>,
    /// Write the preset to this new file instead of printing it
    #[arg(long, value_name = "FILE", requires = "preset")]
    out: Option<PathBuf>,
}

fn no_such_preset(name: &str, kinds: &[Kind]) -> Error {
    if let Some(other) = Kind::ALL.into_iter().find(|kind| kind.preset(name).is_some()) {
        return anyhow!("the preset {name} is {}. Leave out --kind, or give --kind {}", other.noun(), other.name());
    }
    match Kind::nearest_preset(name, kinds) {
        Some(meant) => anyhow!("there is no preset {name:?}. Did you mean {meant}?"),
        None => anyhow!("there is no preset {name:?}. `dmrac init` lists them"),
    }
}

pub fn run(Arguments { preset, kind, out }: Arguments, output: Output) -> Result<()> {
    let kinds: Vec<Kind> =
        Kind::ALL.into_iter().filter(|one| kind.as_ref().is_none_or(|name| name == one.name())).collect();
    let Some(name) = preset else {
        return kinds.iter().try_for_each(|kind| {
            output.object(&json!({"kind": kind.name(), "presets": kind.presets()}))?;
            output.text(format!("{}: {}\n  {}", kind.name(), kind.purpose(), kind.presets().join(", ")))
        });
    };
    let text = kinds.iter().find_map(|kind| kind.preset(&name)).ok_or_else(|| no_such_preset(&name, &kinds))?;
    match out {
        Some(path) => write_new(&path, text.as_bytes()),
        None => output.text(text.trim_end()).and(output.object(&json!({"preset": name, "text": text}))),
    }
}
