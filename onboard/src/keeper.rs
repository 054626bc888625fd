//! Keeps the last model that the service gave on disk, so that the vehicle can start with it when there is no network.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::Result;
use dmrac_control::{Config, Controller, Model};
use dmrac_proto::model_file;
use dmrac_settings::files;
use tokio::sync::watch;
use tonic::codegen::Bytes;

/// The model at `path`, if there is one that `config` can fly.
pub(crate) fn kept(path: &Path, config: &Config) -> Option<Model> {
    let read = || model_file::read(path).and_then(|model| Controller::new(config, Some(&model)).map(|_| model));
    let model =
        path.exists().then(read)?.inspect_err(|error| tracing::warn!("starting with no model: {error:#}")).ok()?;
    tracing::info!(version = model.version, "starting with the model in {}", path.display());
    Some(model)
}

/// Dropping it waits for the last write.
pub(crate) struct Keeper(Option<(watch::Sender<Bytes>, JoinHandle<()>)>);

impl Keeper {
    pub fn start(path: PathBuf) -> Result<Self> {
        let (newest, mut files) = watch::channel(Bytes::new());
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let write = move || {
            let mut failing = false;
            while runtime.block_on(files.changed()).is_ok() {
                let file = files.borrow_and_update().clone();
                let written = if file.is_empty() { files::remove(&path) } else { files::replace(&path, &file) };
                if let (Err(error), false) = (&written, failing) {
                    tracing::warn!("the model is not kept for the next start: {error:#}");
                }
                failing = written.is_err();
            }
        };
        Ok(Self(Some((newest, std::thread::Builder::new().name("keeper".into()).spawn(write)?))))
    }

    /// An empty `file` removes the one that is kept.
    pub fn keep(&self, file: Bytes) {
        self.0.iter().for_each(|(newest, _)| drop(newest.send_replace(file.clone())));
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some((newest, thread)) = self.0.take() {
            drop(newest);
            thread.join().ok();
        }
    }
}
