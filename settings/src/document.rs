//! A TOML file or preset, merged with its `base` and with the changes from the command line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::key_errors::deserialize;
use crate::kind::Kind;
use crate::source::{MAX_DEPTH, Source};

const COMMAND_LINE: &str = "the command line";
/// The keys whose values are paths, in whichever table they are.
const PATH_KEYS: [&str; 4] = ["model", "data", "waypoints", "credentials"];
/// The keys with which a scenario can include a file or preset of another kind.
const INCLUDES: [(&str, Kind); 2] = [("controller", Kind::Controller), ("quadrotor", Kind::Quadrotor)];
/// The tables whose keys select one of several forms, such as `trajectory.circle` or `trajectory.hover`.
const TABLES_WITH_FORMS: [&str; 2] = ["trajectory", "attitude"];

#[derive(Clone, Debug)]
pub struct Document {
    /// The preset's name, or the file's name without its ending.
    pub name: String,
    kind: Kind,
    /// The folder that its relative paths start from.
    folder: PathBuf,
    /// The keys that have not yet been taken.
    pub table: Table,
    /// The keys that callers have asked to take. They are valid, so the error for an unknown key lists them too.
    taken_keys: Vec<String>,
    /// Where its values come from, for messages: the file or preset itself, other files, and the command line.
    origins: Vec<String>,
    /// What a message puts before a key of `table`, such as `controller.`.
    key_prefix: String,
}

impl Document {
    /// `source` is the name of a preset or the path of a file.
    pub fn load(kind: Kind, source: &str) -> Result<Self> {
        ensure!(
            kind.preset(source).is_none() || !Path::new(source).is_file(),
            "{source:?} is both a preset and a file. Write ./{source} for the file, or rename it to use the preset"
        );
        Self::load_from(kind, source, Path::new(""), 0)
    }

    /// Loads a preset or file that this document names. A path is relative to this document's folder.
    pub fn load_named(&self, kind: Kind, source: &str) -> Result<Self> {
        self.blame(Self::load_from(kind, source, &self.folder, 1))
    }

    fn load_from(kind: Kind, source: &str, folder: &Path, depth: usize) -> Result<Self> {
        ensure!(depth < MAX_DEPTH, "the files' bases form a circle, or a chain of more than {MAX_DEPTH}");
        let (Source { table, label }, path) = (Source::read(kind, source, folder)?, folder.join(source));
        let mut document = Self {
            name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            kind,
            folder: path.parent().unwrap_or(folder).into(),
            table: Table::new(),
            taken_keys: Vec::new(),
            origins: vec![label],
            key_prefix: String::new(),
        };
        let resolved = document.resolve(kind, table, depth);
        document.table = resolved.with_context(|| document.origins[0].clone())?;
        Ok(document)
    }

    /// Returns `table` merged over its `base`, with the files and presets that it includes read in.
    fn resolve(&mut self, kind: Kind, mut table: Table, depth: usize) -> Result<Table> {
        let mut merged = match table.remove("base") {
            None => Table::new(),
            Some(Value::String(source)) => {
                let base = Self::load_from(kind, &source, &self.folder, depth + 1).context("base")?;
                self.origins.extend(base.origins.into_iter().filter(|origin| !origin.starts_with("preset ")));
                base.table
            }
            Some(other) => bail!("base: must be the name of a preset or a file, in quotes, not {other}"),
        };
        for (key, included_kind) in INCLUDES.into_iter().filter(|_| kind == Kind::Scenario) {
            let included = match table.get(key) {
                Some(name @ Value::String(_)) => Table::from_iter([("base".into(), name.clone())]),
                Some(Value::Table(inner)) if inner.contains_key("base") => inner.clone(),
                _ => continue,
            };
            // A newly named controller or quadrotor replaces the base's, and inherits none of its keys.
            merged.remove(key);
            table.insert(key.into(), self.resolve(included_kind, included, depth).context(key)?.into());
        }
        self.make_paths_absolute(&mut table)?;
        merge(&mut merged, table);
        Ok(merged)
    }

    /// An absolute path still holds when a file in another folder uses this one as its base.
    fn make_paths_absolute(&self, table: &mut Table) -> Result<()> {
        for (key, value) in table {
            match value {
                Value::String(path) if PATH_KEYS.contains(&key.as_str()) => {
                    *path =
                        std::path::absolute(self.folder.join(&*path)).context(key.clone())?.to_string_lossy().into();
                }
                Value::Table(inner) => self.make_paths_absolute(inner)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A copy of this scenario with `changes` merged over it. `entry` is their name in messages, such as `vehicles[2]`.
    pub fn with(&self, entry: &str, changes: Table) -> Result<Self> {
        let mut changed = Self { key_prefix: format!("{entry}: "), ..self.clone() };
        for (key, _) in INCLUDES {
            if changes.get(key).is_some_and(|included| included.is_str() || included.get("base").is_some()) {
                changed.table.remove(key);
            }
        }
        let resolved = changed.resolve(Kind::Scenario, changes, 0);
        let changes = changed.blame(resolved)?;
        merge(&mut changed.table, changes);
        Ok(changed)
    }

    /// The string at a dotted `key`, if there is one.
    pub fn text(&self, key: &str) -> Option<String> {
        let mut keys = key.split('.');
        let first = self.table.get(keys.next()?)?;
        keys.try_fold(first, |value, key| value.get(key))?.as_str().map(String::from)
    }

    /// Sets the value at a dotted `key`.
    pub fn put(&mut self, key: &str, value: impl Into<Value>) {
        let nested =
            key.rsplit('.').fold(value.into(), |inner, key| Table::from_iter([(key.trim().into(), inner)]).into());
        if let Value::Table(changes) = nested {
            merge(&mut self.table, changes);
        }
    }

    /// Sets the value at a dotted `key` for a command-line flag. Later errors then mention the command line.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.put(key, value);
        if !self.origins.iter().any(|origin| origin == COMMAND_LINE) {
            self.origins.push(COMMAND_LINE.into());
        }
    }

    /// Applies one `--set KEY=VALUE`. A value that is not valid TOML is taken as a string, so it needs no quotes.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let Some((key, value)) = assignment.split_once('=') else {
            bail!("--set {assignment}: write KEY=VALUE, with no spaces around the = sign");
        };
        let (key, value) = (key.trim(), value.trim().parse().unwrap_or_else(|_| Value::from(value.trim())));
        let is_include = self.kind == Kind::Scenario && INCLUDES.iter().any(|(include, _)| *include == key);
        ensure!(
            !(is_include && value.is_str()),
            "--set {assignment}: --set changes single keys, as in {key}.KEY=VALUE. To use another {key}, write a \
             scenario file whose `base` is this scenario, with {key} = {value}"
        );
        self.set(key, value);
        Ok(())
    }

    /// Removes the table under `key`, and returns it as a document of its own. It is empty if the key is absent.
    pub fn split_off(&mut self, key: &str) -> Result<Self> {
        let table = self.take(key)?.unwrap_or_default();
        Ok(Self { table, taken_keys: Vec::new(), key_prefix: format!("{}{key}.", self.key_prefix), ..self.clone() })
    }

    /// Removes the value under `key`, and deserialises it.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        self.taken_keys.push(key.into());
        let value = self.table.remove(key);
        value.map(|value| self.blame(deserialize(key, &value, &[]))).transpose()
    }

    /// Deserialises all the keys that have not been taken.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        self.blame(deserialize("", &self.table.clone().into(), &self.taken_keys))
    }

    /// Says where an error is. The error must begin with a key of this document, and this puts the file's name and the
    /// enclosing keys before it.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        let others =
            if self.origins.len() > 1 { format!(" (with {})", self.origins[1..].join(", ")) } else { String::new() };
        result.map_err(|error| anyhow!("{}{others}: {}{error:#}", self.origins[0], self.key_prefix))
    }
}

/// Merges tables key by key, and lets any other value replace the old one. One of the [`TABLES_WITH_FORMS`] is also
/// replaced if the new table has different keys, since a merge would give it two forms at once.
fn merge(into: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (into.get_mut(&key), change) {
            (Some(Value::Table(old)), Value::Table(new))
                if !TABLES_WITH_FORMS.contains(&&*key) || old.keys().eq(new.keys()) =>
            {
                merge(old, new)
            }
            (_, change) => drop(into.insert(key, change)),
        }
    }
}
