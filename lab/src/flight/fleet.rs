//! Stands in for the training service of one fleet.

use std::collections::VecDeque;

use anyhow::Result;
use dmrac_control::adaptation::label::Sample;
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::{Model, Spec};
use dmrac_learn::features::{Learner, Source};
use dmrac_proto::{model_file, v1};
use prost::Message;

/// The simulated time from the start of a round of training until its model reaches the vehicles, s. It stands for the
/// time that training and the network take, and is fixed so that a flight does not depend on the computer's speed.
const MODEL_LATENCY: f64 = 0.25;

pub(super) struct PublishedModel {
    /// The time at which it reaches the vehicles, on the scenario's clock.
    pub arrival: f64,
    pub file: Vec<u8>,
}

pub(super) struct Fleet {
    pub spec: Spec,
    pub origin: Origin,
    pub learner: Learner,
    /// The newest model that has reached the vehicles, followed by those that are still on their way.
    published: VecDeque<PublishedModel>,
}

impl Fleet {
    pub fn new(spec: Spec, origin: Origin, learner: Learner) -> Self {
        Self { spec, origin, learner, published: VecDeque::new() }
    }

    /// Gives the learner a sample, and publishes the model if that completes a round of training.
    pub fn learn(&mut self, source: &Source, sample: Sample, now: f64) -> Result<()> {
        // The sample is encoded and decoded, so that it is rounded and checked just as it is at the real service.
        let message = v1::Batch::from_iter([sample]).encode_to_vec();
        self.learner.ingest(source, &v1::Batch::decode(&message[..])?.checked_samples(&self.spec)?);
        if let Some(model) = self.learner.train()?.and_then(|round| round.published) {
            while self.published.get(1).is_some_and(|next| next.arrival <= now) {
                self.published.pop_front();
            }
            let file = model_file::encode(&Model { origin: Some(self.origin.clone()), ..model })?;
            self.published.push_back(PublishedModel { arrival: now + MODEL_LATENCY, file });
        }
        Ok(())
    }

    /// The newest model that has reached the vehicles by the time `now`.
    pub fn arrived_model(&self, now: f64) -> Option<&PublishedModel> {
        self.published.iter().rfind(|model| model.arrival <= now)
    }

    /// The newest model, even if it has not yet reached the vehicles.
    pub fn newest_model(&self) -> Option<&PublishedModel> {
        self.published.back()
    }
}
