//! A flight's log: MCAP, with the messages of `log.proto`. `docs/formats.md` describes it.

mod journal;
pub(crate) mod quota;
mod reader;
mod recorder;
mod replay;

use dmrac_proto::v1;
pub use journal::FlightLogger;
use prost::Message;
pub use quota::Quota;
pub use reader::Reader;
pub use recorder::{Recorder, WhenFull};
pub use replay::{Replay, Substitute};

/// Each topic and its message, in the order of [`Entry`].
const TOPICS: [(&str, &str); 4] = [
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
    /// Its place in [`TOPICS`], and its bytes.
    fn encode(&self) -> (usize, Vec<u8>) {
        match self {
            Self::Setup(setup) => (0, setup.encode_to_vec()),
            Self::Tick(tick) => (1, tick.encode_to_vec()),
            Self::Decision(decision) => (2, decision.encode_to_vec()),
            Self::Event(event) => (3, event.encode_to_vec()),
        }
    }

    fn decode(topic: usize, bytes: &[u8]) -> Result<Self, prost::DecodeError> {
        match topic {
            0 => Message::decode(bytes).map(Self::Setup),
            1 => Message::decode(bytes).map(Self::Tick),
            2 => Message::decode(bytes).map(Self::Decision),
            _ => Message::decode(bytes).map(Self::Event),
        }
    }
}
