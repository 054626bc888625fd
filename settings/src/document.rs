//! A file or preset, with everything that it is based on merged in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::{Kind, files};

const MAX_BYTES: u64 = 1 << 20;
/// The most files and presets that one document may draw on, in a chain.
const MAX_DEPTH: usize = 8;
const FLAGS: &str = "the command line";
/// The keys whose strings are paths.
const PATHS: [&str; 4] = ["model", "data", "waypoints", "credentials"];
/// The tables of a scenario that can name a file or preset of another kind.
const PARTS: [(&str, Kind); 2] = [("controller", Kind::Controller), ("quadrotor", Kind::Quadrotor)];

#[derive(Clone, Debug)]
pub struct Document {
    /// The preset's name, or the file's without its ending.
    pub name: String,
    /// The folder that relative paths in it start from.
    folder: PathBuf,
    pub table: Table,
    /// The file or preset, and then the other files that it draws on.
    origins: Vec<String>,
    /// The keys that lead to `table`, each followed by a dot.
    prefix: String,
}

impl Document {
    /// `source` is the name of a preset or else the path of a file.
    pub fn load(kind: Kind, source: &str) -> Result<Self> {
        Self::load_from(kind, source, Path::new(""), 0)
    }

    /// The preset or file that this document names.
    pub fn load_named(&self, kind: Kind, source: &str) -> Result<Self> {
        self.blame(Self::load_from(kind, source, &self.folder, 1))
    }

    /// Reads the text of a file, and nothing that it is based on.
    pub(crate) fn read_table(path: &Path) -> Result<Table> {
        let parse = |text: String| Ok(text.parse()?);
        files::read_text(path, MAX_BYTES).and_then(parse).with_context(|| path.display().to_string())
    }

    fn load_from(kind: Kind, source: &str, folder: &Path, depth: usize) -> Result<Self> {
        ensure!(depth < MAX_DEPTH, "the bases go round in a circle, or are more than {MAX_DEPTH} deep");
        let path = folder.join(source);
        let (table, origin) = match kind.preset(source) {
            Some(_) if path.is_file() && depth == 0 => {
                bail!("{source:?} is both a preset and a file; write ./{source} for the file")
            }
            Some(text) => (text.parse()?, format!("preset {source}")),
            None if path.exists() => (Self::read_table(&path)?, path.display().to_string()),
            None => bail!(
                "{}: no such file, and no {} preset; those are {}",
                path.display(),
                kind.name(),
                kind.presets().join(", ")
            ),
        };
        kind.check_is(&table).with_context(|| origin.clone())?;
        let mut document = Self {
            name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            folder: path.parent().unwrap_or(folder).into(),
            table: Table::new(),
            origins: vec![origin],
            prefix: String::new(),
        };
        let resolved = document.resolve(kind, table, depth);
        document.table = resolved.with_context(|| document.origins[0].clone())?;
        Ok(document)
    }

    /// Lays `table` over its `base`, if it names one.
    fn resolve(&mut self, kind: Kind, mut table: Table, depth: usize) -> Result<Table> {
        let mut merged = match table.remove("base") {
            None => Table::new(),
            Some(Value::String(source)) => {
                let base = Self::load_from(kind, &source, &self.folder, depth + 1).context("base")?;
                self.origins.extend(base.origins.into_iter().filter(|origin| !origin.starts_with("preset ")));
                base.table
            }
            Some(other) => bail!("base: must name a preset or a file, not {other}"),
        };
        for (key, part) in PARTS.into_iter().filter(|_| kind == Kind::Scenario) {
            let based = match table.get(key) {
                Some(name @ Value::String(_)) => Table::from_iter([("base".into(), name.clone())]),
                Some(Value::Table(inner)) if inner.contains_key("base") => inner.clone(),
                _ => continue,
            };
            merged.remove(key);
            table.insert(key.into(), self.resolve(part, based, depth).context(key)?.into());
        }
        self.anchor_paths(&mut table)?;
        merge(&mut merged, table);
        Ok(merged)
    }

    /// Makes the paths in `table` absolute, so that they still hold in a file that is based on this one.
    fn anchor_paths(&self, table: &mut Table) -> Result<()> {
        for (key, value) in table {
            match value {
                Value::String(path) if PATHS.contains(&key.as_str()) => {
                    *path =
                        std::path::absolute(self.folder.join(&*path)).context(key.clone())?.to_string_lossy().into();
                }
                Value::Table(inner) => self.anchor_paths(inner)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// This scenario with `changes`, the entry of a list such as `vehicles[2]`, laid over it.
    pub fn with(&self, entry: &str, changes: Table) -> Result<Self> {
        let mut changed = Self { prefix: format!("{entry}: "), ..self.clone() };
        for (key, _) in PARTS {
            if changes.get(key).is_some_and(|part| part.is_str() || part.get("base").is_some()) {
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

    /// The same, for a flag of the command line.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.put(key, value);
        if !self.origins.iter().any(|origin| origin == FLAGS) {
            self.origins.push(FLAGS.into());
        }
    }

    /// Applies one `KEY=VALUE`. A value that is not TOML is a string.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let (key, value) =
            assignment.split_once('=').with_context(|| format!("--set {assignment}: write KEY=VALUE"))?;
        self.set(key, value.trim().parse().unwrap_or_else(|_| Value::from(value.trim())));
        Ok(())
    }

    /// Removes the table under `key`, as a document of its own. A missing one is empty.
    pub fn split_off(&mut self, key: &str) -> Result<Self> {
        let table = self.take(key)?.unwrap_or_default();
        Ok(Self { table, prefix: format!("{}{key}.", self.prefix), ..self.clone() })
    }

    /// Removes and reads the value under `key`.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.table.remove(key);
        value.map(|value| self.blame(read(key, value))).transpose()
    }

    /// Reads all that is left.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        self.blame(read("", self.table.clone().into()))
    }

    /// Puts the file and the enclosing keys before an error that begins with a key.
    pub fn blame<T>(&self, result: Result<T>) -> Result<T> {
        let others =
            if self.origins.len() > 1 { format!(" (with {})", self.origins[1..].join(", ")) } else { String::new() };
        result.map_err(|error| anyhow!("{}{others}: {}{error:#}", self.origins[0], self.prefix))
    }
}

impl Kind {
    /// Which of `kinds` a preset or file is, by its keys or its base. In doubt it is the first.
    pub fn of(source: &str, kinds: &[Self]) -> Result<Self> {
        let preset = |name: &str| kinds.iter().copied().find(|kind| kind.preset(name).is_some());
        let mut path = PathBuf::from(source);
        if let Some(kind) = preset(source) {
            return Ok(kind);
        }
        let lists: Vec<String> =
            kinds.iter().map(|kind| format!("{}s: {}", kind.name(), kind.presets().join(", "))).collect();
        ensure!(path.exists(), "{source}: no such file, and no preset. The presets are {}", lists.join("; "));
        for _ in 0..MAX_DEPTH {
            let table = Document::read_table(&path)?;
            let base = table.get("base").and_then(Value::as_str);
            let by_keys =
                kinds.iter().copied().find(|kind| kind.telling_keys().iter().any(|key| table.contains_key(*key)));
            match (by_keys.or(base.and_then(preset)), base.map(|base| path.with_file_name(base))) {
                (Some(kind), _) => return Ok(kind),
                (None, Some(next)) if next.is_file() => path = next,
                _ => break,
            }
        }
        Ok(kinds[0])
    }

    /// Names the mistake of giving one kind of file for another.
    fn check_is(self, table: &Table) -> Result<()> {
        let tells = |kind: &Self| kind.telling_keys().iter().any(|key| table.contains_key(*key));
        match [Self::Controller, Self::Scenario, Self::Suite, Self::Service].into_iter().find(tells) {
            Some(other) if !tells(&self) && !table.contains_key("base") => {
                bail!("by its keys this is a {} file, where a {} file is needed", other.name(), self.name())
            }
            _ => Ok(()),
        }
    }

    /// Keys that no other kind has.
    fn telling_keys(self) -> &'static [&'static str] {
        match self {
            Self::Controller => &["multirotor", "law", "gains", "onboard", "features", "adaptation"],
            Self::Scenario => &["controller", "vehicles", "seconds", "quadrotor", "wind", "sensors", "faults"],
            Self::Suite => &["scenarios"],
            Self::Service => &["listen", "data", "http", "tls"],
            Self::Quadrotor => &["thrust_coefficient"],
            Self::Columns => &["time", "thrust"],
        }
    }
}

fn read<T: DeserializeOwned>(key: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = format!("{key}.{}", error.path()).replace(".[", "[");
        let cause =
            error.inner().message().replace("unknown field", "unknown key").replace("missing field", "missing key");
        match path.trim_matches('.') {
            "" => anyhow!("{cause}"),
            path => anyhow!("{path}: {cause}"),
        }
    })
}

/// Tables merge key by key, and anything else replaces. A trajectory or attitude of another form replaces the old one too.
fn merge(into: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (into.get_mut(&key), change) {
            (Some(Value::Table(old)), Value::Table(new))
                if !["trajectory", "attitude"].contains(&&*key) || old.keys().eq(new.keys()) =>
            {
                merge(old, new)
            }
            (_, change) => drop(into.insert(key, change)),
        }
    }
}
