//! The entries of a log, and their encoding.

use dmrac_proto::v1;
use prost::Message;

use crate::background::{Decision, Outcome};

/// Each MCAP topic and the type of its messages, in the order of the variants of [`Entry`].
pub(super) const TOPICS: [(&str, &str); 4] = [
    ("/setup", "dmrac.v1.Setup"),
    ("/tick", "dmrac.v1.Tick"),
    ("/model", "dmrac.v1.Decision"),
    ("/event", "dmrac.v1.Event"),
];

pub enum Entry {
    Setup(v1::Setup),
    Tick(Box<v1::Tick>),
    Decision(v1::Decision),
    Event(v1::Event),
}

impl Entry {
    /// Returns the entry's index in [`TOPICS`], and its bytes.
    pub(super) fn encode(&self) -> (usize, Vec<u8>) {
        match self {
            Self::Setup(setup) => (0, setup.encode_to_vec()),
            Self::Tick(tick) => (1, tick.encode_to_vec()),
            Self::Decision(decision) => (2, decision.encode_to_vec()),
            Self::Event(event) => (3, event.encode_to_vec()),
        }
    }

    pub(super) fn decode(topic: usize, bytes: &[u8]) -> Result<Self, prost::DecodeError> {
        match topic {
            0 => Message::decode(bytes).map(Self::Setup),
            1 => Message::decode(bytes).map(Self::Tick),
            2 => Message::decode(bytes).map(Self::Decision),
            _ => Message::decode(bytes).map(Self::Event),
        }
    }
}

impl From<&Decision> for v1::Decision {
    fn from(decision: &Decision) -> Self {
        let Decision { outcome, ticks, model, version, ratio } = decision.clone();
        let outcome = match outcome {
            Outcome::Declined => v1::decision::Outcome::Declined,
            Outcome::Taken => v1::decision::Outcome::Taken,
            Outcome::ResetToTrained => v1::decision::Outcome::Settled,
        };
        Self { outcome: outcome.into(), ticks, model: model.into(), version, ratio }
    }
}

impl From<&v1::Decision> for Decision {
    fn from(decision: &v1::Decision) -> Self {
        let outcome = match decision.outcome() {
            v1::decision::Outcome::Declined => Outcome::Declined,
            v1::decision::Outcome::Taken => Outcome::Taken,
            v1::decision::Outcome::Settled => Outcome::ResetToTrained,
        };
        let v1::Decision { ticks, version, ratio, .. } = *decision;
        Self { outcome, ticks, model: decision.model.to_vec(), version, ratio }
    }
}
