//! Reads and writes one fleet's folder. Every write is atomic, and a damaged file is renamed and kept.

mod format;

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use dmrac_control::Model;
use dmrac_proto::convert::check_name;
use dmrac_proto::model_file;
use dmrac_settings::files;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The extension that is added to a damaged file's name.
const DAMAGED: &str = "damaged";

pub(crate) fn folder(data: &Path, fleet: &str) -> PathBuf {
    data.join("fleets").join(fleet)
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => {
            let entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
            Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
        }
    }
}

/// The names of the fleets that have a folder.
pub(crate) fn fleets(data: &Path) -> Result<Vec<String>> {
    let mut names = names_in(&data.join("fleets"))?;
    names.retain(|name| check_name("", name).is_ok() && folder(data, name).is_dir());
    Ok(names)
}

/// Locks the data folder against other services. The lock ends when the returned file is closed, even by a crash.
pub(crate) fn lock(data: &Path) -> Result<File> {
    let open = || File::options().create(true).append(true).open(data.join("lock"));
    let file = std::fs::create_dir_all(data).and_then(|()| open());
    let file = file.with_context(|| format!("data: cannot write to {}", data.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("data: another service is using {}", data.display()),
        locked => locked.with_context(|| format!("data: cannot lock {}", data.display())).map(|()| file),
    }
}

fn model_name(version: u64) -> String {
    format!("model-{version:06}.safetensors")
}

fn version_in(name: &str) -> Option<u64> {
    name.strip_prefix("model-")?.split_once(".safetensors")?.0.parse().ok()
}

pub(crate) struct Store {
    folder: PathBuf,
    /// The new names of the damaged files.
    pub damaged: Vec<String>,
}

impl Store {
    /// Also deletes any file that a crash left unfinished. `fleet` must have passed `check_name`.
    pub fn open(data: &Path, fleet: &str) -> Result<Self> {
        let folder = folder(data, fleet);
        let mut names = names_in(&folder)?;
        for name in names.extract_if(.., |name| name.starts_with(files::UNFINISHED)) {
            files::remove(&folder.join(name))?;
        }
        names.retain(|name| name.ends_with(DAMAGED));
        Ok(Self { folder, damaged: names })
    }

    /// The versions that have a model file.
    pub fn versions(&self) -> Result<Vec<u64>> {
        let version = |name: &String| version_in(name).filter(|version| model_name(*version) == *name);
        Ok(names_in(&self.folder)?.iter().filter_map(version).collect())
    }

    /// The highest version that any file has, damaged or not.
    pub fn highest(&self) -> Result<u64> {
        Ok(names_in(&self.folder)?.iter().filter_map(|name| version_in(name)).max().unwrap_or(0))
    }

    /// Returns `None` if the file is missing or damaged. A damaged file is renamed.
    fn load<T>(&mut self, name: &str, decode: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<Option<T>> {
        let path = self.folder.join(name);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        format::check_not_later(&bytes).with_context(|| path.display().to_string())?;
        decode(bytes).map(Some).or_else(|error| {
            let renamed = files::free_name(&path.with_added_extension(DAMAGED));
            std::fs::rename(&path, &renamed).with_context(|| format!("cannot rename {}", path.display()))?;
            tracing::error!("{} is damaged, and was renamed to {}: {error:#}", path.display(), renamed.display());
            self.damaged.extend(renamed.file_name().map(|name| name.to_string_lossy().into()));
            Ok(None)
        })
    }

    /// Returns the model, and its file's bytes.
    pub fn model(&mut self, version: u64) -> Result<Option<(Model, Vec<u8>)>> {
        self.load(&model_name(version), |bytes| {
            // The file's name decides the version, because a user may have copied the file here by hand.
            let model = Model { version, ..model_file::decode(&bytes)? };
            model_file::encode(&model).map(|file| (model, file))
        })
    }

    pub fn add_model(&self, version: u64, file: &[u8]) -> Result<()> {
        files::create(&self.folder.join(model_name(version)), file)
    }

    pub fn remove_model(&self, version: u64) -> Result<()> {
        files::remove(&self.folder.join(model_name(version)))
    }

    /// Passes the file's content to `take`. If that fails, the file counts as damaged.
    pub fn read<T: DeserializeOwned, U>(&mut self, name: &str, take: impl FnOnce(T) -> Result<U>) -> Result<Option<U>> {
        self.load(name, |bytes| take(format::decode(&bytes)?))
    }

    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        files::replace(&self.folder.join(name), &format::encode(value)?)
    }
}
