//! Flight logs. A log is an MCAP file with the messages of `log.proto`, which `docs/formats.md` describes.
//!
//! A [`FlightLogger`] turns a flight into entries, and a [`Recorder`] writes them. A [`Reader`] reads them back, and a
//! [`Replay`] computes the commands again from them.

mod entry;
mod flight_logger;
pub(crate) mod quota;
mod reader;
mod recorder;
mod replay;
mod writer;

pub use entry::Entry;
pub use flight_logger::FlightLogger;
pub use quota::Quota;
pub use reader::Reader;
pub use recorder::{Recorder, WhenFull};
pub use replay::{Replay, Substitute};
