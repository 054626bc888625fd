//! Keeps the service's last model on disk, so that the vehicle can start with it when the service cannot be reached.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::{Config, Controller, Model};
use dmrac_proto::model_file;
use dmrac_settings::files;
use tokio::sync::watch;

/// How many files are searched under one vehicle name. Each holds the model of another airframe, or of a simulation.
const MAX_FILES: usize = 16;

/// The file in which one vehicle caches its model.
pub(super) struct CacheFile {
    path: PathBuf,
    /// If only other vehicles' models were found, this says why the last of them does not suit.
    mismatch: Option<String>,
}

impl CacheFile {
    /// The file is `NAME.safetensors`, unless that holds the model of a vehicle unlike `vehicle`. Then it is
    /// `NAME@2.safetensors`, and so on. So a simulated flight neither gives its model to the real vehicle, nor
    /// overwrites the real vehicle's.
    pub fn find(folder: &Path, name: &str, vehicle: Option<&Origin>) -> Self {
        let numbered = |number: usize| match number {
            1 => folder.join(format!("{name}.safetensors")),
            _ => folder.join(format!("{name}@{number}.safetensors")),
        };
        let (mut first_free, mut mismatch) = (None, None);
        for path in (1..=MAX_FILES).map(numbered) {
            if !path.exists() {
                first_free.get_or_insert(path);
                continue;
            }
            match model_file::read(&path).ok().and_then(|model| model.origin).zip(vehicle) {
                Some((learned_on, vehicle)) if !learned_on.is_like(vehicle) => {
                    mismatch =
                        Some(format!("{}: it was learned on {learned_on}, and this is {vehicle}", path.display()))
                }
                _ => return Self { path, mismatch: None },
            }
        }
        Self { path: first_free.unwrap_or(numbered(MAX_FILES + 1)), mismatch }
    }

    /// The cached model, if there is one and `config` can use it. The user is told the outcome.
    pub fn load(&self, config: &Config) -> Option<Model> {
        let read =
            || model_file::read(&self.path).and_then(|model| Controller::new(config, Some(&model)).map(|_| model));
        let found = self.mismatch.clone().map(|why| Err(anyhow!(why))).or_else(|| self.path.exists().then(read))?;
        let model = found.inspect_err(|error| tracing::warn!("starting with no model: {error:#}")).ok()?;
        tracing::info!(version = model.version, "starting with the model in {}", self.path.display());
        if model.origin.is_none() {
            tracing::warn!("that model does not say what it was learned on; move it away if it is not this vehicle's");
        }
        Some(model)
    }
}

/// Gives a model file the origin `vehicle`, unless it names one already.
fn with_origin(file: &[u8], vehicle: &Origin) -> Result<Vec<u8>> {
    let mut model = model_file::decode(file)?;
    model.origin.get_or_insert_with(|| vehicle.clone());
    model_file::encode(&model)
}

/// Writes the cache on a thread of its own, so that a slow disk delays nothing else. If models come faster than the
/// disk takes them, only the newest is written. Dropping the cache waits for the last write.
pub(super) struct ModelCache(Option<(watch::Sender<Vec<u8>>, JoinHandle<()>)>);

impl ModelCache {
    pub fn start(CacheFile { path, .. }: CacheFile, vehicle: Origin) -> Result<Self> {
        let (send_file, mut newest_file) = watch::channel(Vec::new());
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let write = move || {
            let mut warned = false;
            while runtime.block_on(newest_file.changed()).is_ok() {
                let file = newest_file.borrow_and_update().clone();
                let written = if file.is_empty() {
                    files::remove(&path)
                } else {
                    with_origin(&file, &vehicle).and_then(|file| files::replace(&path, &file))
                };
                if let (Err(error), false) = (&written, warned) {
                    tracing::warn!("cannot save the model for the next start: {error:#}");
                }
                warned = written.is_err();
            }
        };
        Ok(Self(Some((send_file, std::thread::Builder::new().name("model cache".into()).spawn(write)?))))
    }

    /// Replaces the cached model. An empty `file` removes it.
    pub fn store(&self, file: &[u8]) {
        if let Some((send_file, _)) = &self.0 {
            send_file.send_replace(file.to_vec());
        }
    }
}

impl Drop for ModelCache {
    fn drop(&mut self) {
        if let Some((send_file, thread)) = self.0.take() {
            drop(send_file);
            thread.join().ok();
        }
    }
}
