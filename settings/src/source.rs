//! Finds the preset or file that a user names, and explains the mistake if it is missing or of the wrong kind.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use toml::{Table, Value};

use crate::files;
use crate::key_errors::nearest;
use crate::kind::Kind;

/// The largest TOML file, in bytes. It keeps a log or a video that is given by mistake from being read into memory.
const MAX_BYTES: u64 = 1 << 20;
/// The longest chain of files in which each is the `base` of the one before. It also ends a circular chain.
pub(crate) const MAX_DEPTH: usize = 8;

/// One preset or file as it is written, without its base merged in.
pub(crate) struct Source {
    pub table: Table,
    /// What messages call it: `preset NAME`, or the file's path.
    pub label: String,
}

impl Source {
    /// Reads the preset `name`, or else the file of that name relative to `folder`.
    pub fn read(kind: Kind, name: &str, folder: &Path) -> Result<Self> {
        if let Some(text) = kind.preset(name) {
            return Ok(Self { table: text.parse()?, label: format!("preset {name}") });
        }
        let path = folder.join(name);
        if !path.exists() {
            return Err(Kind::not_found(name, &path, &[kind]));
        }
        let (table, label) = (read_table(&path)?, path.display().to_string());
        match mistaken_kind(kind, &table) {
            Some(found) => bail!(
                "{label} is {}, but {} is needed here. {}",
                found.noun(),
                kind.noun(),
                advice(found, kind, &label, &table)
            ),
            None => Ok(Self { table, label }),
        }
    }
}

fn read_table(path: &Path) -> Result<Table> {
    ensure!(!path.is_dir(), "{} is a folder, but a TOML file or the name of a preset is needed here", path.display());
    let parse = |text: String| Ok(text.parse()?);
    files::read_text(path, MAX_BYTES).and_then(parse).with_context(|| path.display().to_string())
}

/// The kind that a file really is, if its keys and its base show that it is not of the `needed` kind.
fn mistaken_kind(needed: Kind, table: &Table) -> Option<Kind> {
    let base = table.get("base").map(|base| base.as_str().unwrap_or_default());
    // If the base is not of the other kind, then the file is more likely to have one misplaced key.
    let base_agrees = |kind: Kind| base.is_none_or(|base| kind.preset(base).is_some());
    let found = Kind::ALL.into_iter().find(|kind| kind.matches_keys(table) && base_agrees(*kind));
    found.filter(|_| !needed.matches_keys(table))
}

/// Tells a user what to do, who gave the file or preset `name` of the kind `found` in place of the kind `needed`.
fn advice(found: Kind, needed: Kind, name: &str, table: &Table) -> String {
    match (found, needed) {
        (Kind::Controller | Kind::Quadrotor, Kind::Scenario) => {
            let is_linear = table.contains_key("linear") || table.get("base") == Some(&"wing-rock".into());
            format!(
                "A scenario names a plant and the controller that flies it. Start one with `dmrac init {} --kind \
                 scenario`, and set {} = {name:?} in it",
                if is_linear { "wing-rock" } else { "hummingbird" },
                found.name()
            )
        }
        (Kind::Scenario, Kind::Controller) => {
            let controller = match table.get("controller").and_then(Value::as_str) {
                Some(controller) => format!("Give the scenario's controller instead, which is {controller}"),
                None => "Give a controller instead (`dmrac init --kind controller` lists the presets)".into(),
            };
            format!("{controller}. To fly the scenario itself, run `dmrac sim {name}`")
        }
        (Kind::Suite, Kind::Scenario) => format!("To fly all the suite's scenarios, run `dmrac compare {name}`"),
        _ => format!("`dmrac init --kind {}` lists the presets to start from", needed.name()),
    }
}

impl Kind {
    /// Which of these `kinds` a preset or file is, judged by its keys or else by its base. If neither shows it, the
    /// answer is the first of the `kinds`.
    pub fn of(source: &str, kinds: &[Self]) -> Result<Self> {
        let of_preset = |name: &str| kinds.iter().copied().find(|kind| kind.preset(name).is_some());
        if let Some(kind) = of_preset(source) {
            return Ok(kind);
        }
        let mut path = PathBuf::from(source);
        if !path.exists() {
            return Err(Self::not_found(source, &path, kinds));
        }
        for _ in 0..MAX_DEPTH {
            let table = read_table(&path)?;
            let base = table.get("base").and_then(Value::as_str);
            let by_keys = kinds.iter().copied().find(|kind| kind.matches_keys(&table));
            match (by_keys.or(base.and_then(of_preset)), base.map(|base| path.with_file_name(base))) {
                (Some(kind), _) => return Ok(kind),
                (None, Some(next)) if next.is_file() => path = next,
                _ => break,
            }
        }
        Ok(kinds[0])
    }

    /// The preset of one of these `kinds` that a user most likely meant by `name`, which may be misspelt or have the
    /// ending of a file.
    pub fn nearest_preset(name: &str, kinds: &[Self]) -> Option<&'static str> {
        nearest(name.strip_suffix(".toml").unwrap_or(name), kinds.iter().flat_map(|kind| kind.presets()))
    }

    /// The error for a `name` that is neither a preset of these `kinds` nor the file `path`.
    fn not_found(name: &str, path: &Path, kinds: &[Self]) -> Error {
        if let Some((found, text)) = Self::ALL.into_iter().find_map(|kind| Some((kind, kind.preset(name)?))) {
            let advice = advice(found, kinds[0], name, &text.parse().unwrap_or_default());
            return anyhow!("the preset {name} is {}, but {} is needed here. {advice}", found.noun(), kinds[0].noun());
        }
        let hint = match (Self::nearest_preset(name, kinds), kinds) {
            (Some(preset), _) => format!("Did you mean the preset {preset}?"),
            (None, [kind]) => format!("The {} presets are {}", kind.name(), kind.presets().join(", ")),
            (None, _) => "`dmrac init` lists the presets".into(),
        };
        anyhow!("{}: there is no such file or preset. {hint}", path.display())
    }
}
