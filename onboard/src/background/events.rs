//! What goes into and comes out of a model manager. These are plain values, so the learner may be a service behind
//! gRPC, or an object in the same process.

use dmrac_control::adaptation::label::Sample;

use crate::realtime::Record;

/// The model that a learner wants its vehicles to use.
#[derive(Clone, Debug, Default)]
pub struct Offer {
    /// A model file. It is empty if the learner has no model.
    pub model: Vec<u8>,
    /// Whether an operator has pinned this model. The vehicle then takes it even if its own predicts better.
    pub pinned: bool,
    /// The versions that no vehicle should use any longer.
    pub withdrawn: Vec<u64>,
}

/// What a model manager reports while it is polled.
pub enum Event<'a> {
    Tick(&'a Record),
    /// A training sample for the learner.
    Sample(&'a Sample),
    /// Feedback for the learner, which withdraws a model that vehicles find harmful.
    Verdict(Verdict),
    /// A decision for the log.
    Decided(&'a Decision),
    /// The control loop began to use this model at the plant's time `stamp`.
    Installed {
        version: u64,
        stamp: f64,
    },
}

/// A vehicle's opinion of one version of the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub version: u64,
    pub opinion: Opinion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opinion {
    Taken,
    /// It predicts the recent flight a little worse than the model in use.
    Declined,
    /// It predicts the recent flight much worse.
    Rejected,
    /// It was taken, and the controller then had to fall back to flying without it.
    Harmed,
}

/// What the manager decided about a model. It holds all that a replay needs to prepare the same estimator again.
#[derive(Clone, Debug)]
pub struct Decision {
    pub outcome: Outcome,
    /// How many ticks the manager had seen. A model that is taken has its output-layer weights fitted to those.
    pub ticks: u64,
    /// The model file. It is empty if the model in use was withdrawn and there is no other.
    pub model: Vec<u8>,
    pub version: Option<u64>,
    /// The model's squared prediction error on the recent flight, divided by that of the model in use.
    pub ratio: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Declined,
    Taken,
    /// Adaptation was frozen, so the model in use got back the output-layer weights that it was trained with.
    ResetToTrained,
}
