//! Keeps the last model that the service gave on disk, so that the vehicle can start with it when there is no network.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::{Config, Controller, Model};
use dmrac_proto::model_file;
use dmrac_settings::files;
use tokio::sync::watch;
use tonic::codegen::Bytes;

/// The most models that are kept under one name, each for another airframe, or for a rehearsal.
const MAX_KEPT: usize = 16;

/// Where the vehicle called `name` keeps its model in `folder`, and why it passes over a model that is kept there.
///
/// That is `NAME.safetensors`, unless it holds a model of a vehicle unlike `own`. Then it is `NAME@2.safetensors`, and so
/// on, so that a rehearsal neither gives the real flight its model nor replaces the real flight's.
pub(crate) fn find(folder: &Path, name: &str, own: Option<&Origin>) -> (PathBuf, Option<String>) {
    let place = |number: usize| {
        folder.join(if number == 1 { format!("{name}.safetensors") } else { format!("{name}@{number}.safetensors") })
    };
    let (mut free, mut passed_over) = (None, None);
    for path in (1..=MAX_KEPT).map(place) {
        if !path.exists() {
            free.get_or_insert(path);
            continue;
        }
        match model_file::read(&path).ok().and_then(|model| model.origin).zip(own) {
            Some((learned, own)) if !learned.is_like(own) => {
                passed_over = Some(format!("{}: it was learned on {learned}, and this is {own}", path.display()))
            }
            _ => return (path, None),
        }
    }
    (free.unwrap_or(place(MAX_KEPT + 1)), passed_over)
}

/// The model at `path`, if there is one that `config` can fly. The arguments before that are from [`find`].
pub(crate) fn kept(path: &Path, passed_over: Option<String>, config: &Config) -> Option<Model> {
    let read = || model_file::read(path).and_then(|model| Controller::new(config, Some(&model)).map(|_| model));
    let found = passed_over.map(|why| Err(anyhow!(why))).or_else(|| path.exists().then(read))?;
    let model = found.inspect_err(|error| tracing::warn!("starting with no model: {error:#}")).ok()?;
    tracing::info!(version = model.version, "starting with the model in {}", path.display());
    if model.origin.is_none() {
        tracing::warn!("that model does not say what it was learned on; move it away if it is not this vehicle's");
    }
    Some(model)
}

/// A model's file that says where it was learned: on `own`, unless it says otherwise.
fn with_origin(file: &[u8], own: &Origin) -> Result<Vec<u8>> {
    let mut model = model_file::decode(file)?;
    model.origin.get_or_insert_with(|| own.clone());
    model_file::encode(&model)
}

/// Dropping it waits for the last write.
pub(crate) struct Keeper(Option<(watch::Sender<Bytes>, JoinHandle<()>)>);

impl Keeper {
    pub fn start(path: PathBuf, own: Origin) -> Result<Self> {
        let (newest, mut files) = watch::channel(Bytes::new());
        let runtime = tokio::runtime::Builder::new_current_thread().build()?;
        let write = move || {
            let mut failing = false;
            while runtime.block_on(files.changed()).is_ok() {
                let file = files.borrow_and_update().clone();
                let written = if file.is_empty() {
                    files::remove(&path)
                } else {
                    with_origin(&file, &own).and_then(|file| files::replace(&path, &file))
                };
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
