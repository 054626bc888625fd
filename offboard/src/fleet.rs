//! A fleet's learner on a thread of its own, so that training never holds up the network.

use std::path::Path;

use anyhow::{Context, Result};
use dmrac_control::Spec;
use dmrac_control::label::Sample;
use dmrac_proto::model_file;
use tokio::sync::{mpsc, watch};
use tonic::codegen::Bytes;

use crate::learner::{Learner, Round, Settings, Source};
use crate::store::Store;

/// Batches that may wait for the learner. Beyond this a vehicle's acknowledgement waits, and it drops old samples.
const QUEUE: usize = 1024;

pub(crate) enum Work {
    Samples(Source, Vec<Sample>),
    End(Source),
}

#[derive(Clone)]
pub(crate) struct Fleet {
    pub spec: Spec,
    pub work: mpsc::Sender<Work>,
    /// The file of the newest model.
    pub model: watch::Receiver<Option<Bytes>>,
}

impl Fleet {
    /// Goes on from the fleet's models in `data`, if it has any. Otherwise `spec` becomes the fleet's.
    pub fn start(name: &str, spec: Spec, settings: &Settings, data: &Path) -> Result<Self> {
        let store = Store::open(data, name)?;
        let (stored, version) = store.newest()?;
        let spec = stored.as_ref().map_or(spec, |model| model.spec.clone());
        let (publisher, model) = watch::channel(stored.as_ref().map(model_file::encode).transpose()?.map(Bytes::from));
        let (work, queue) = mpsc::channel(QUEUE);
        let worker = Worker { learner: Learner::new(&spec, settings, stored)?, store, version, publisher };
        let span = tracing::info_span!("fleet", name);
        std::thread::Builder::new().name("learner".into()).spawn(move || span.in_scope(|| worker.run(queue)))?;
        Ok(Self { spec, work, model })
    }
}

struct Worker {
    learner: Learner,
    store: Store,
    version: u64,
    publisher: watch::Sender<Option<Bytes>>,
}

impl Worker {
    fn run(mut self, mut queue: mpsc::Receiver<Work>) {
        let mut waiting = Vec::new();
        while queue.blocking_recv_many(&mut waiting, QUEUE) > 0 {
            for work in waiting.drain(..) {
                match work {
                    Work::Samples(source, samples) => self.learner.ingest(source, &samples),
                    Work::End(source) => self.learner.end(source),
                }
            }
            if let Err(error) = self.train() {
                tracing::error!("training failed: {error:#}");
            }
        }
    }

    fn train(&mut self) -> Result<()> {
        let Some(Round { loss, loss_to_beat, published }) = self.learner.train()? else { return Ok(()) };
        let samples = self.learner.buffered();
        let Some(mut model) = published else {
            tracing::debug!(samples, loss, loss_to_beat, "no better on held-out samples");
            return Ok(());
        };
        self.version += 1;
        model.version = self.version;
        let bytes = model_file::encode(&model).context("the new model is not sound")?;
        // Vehicles get the model even if the disk does not.
        let saved = self.store.save(model.version, &bytes);
        self.publisher.send_replace(Some(bytes.into()));
        tracing::info!(
            version = model.version,
            samples,
            "published a model, {:.1}% better",
            100.0 * (1.0 - loss / loss_to_beat)
        );
        saved
    }
}
