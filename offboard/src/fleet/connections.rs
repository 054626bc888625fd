//! A fleet's connections. Each has its own inbox, so no vehicle ever waits for another or for the learner.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dmrac_control::adaptation::label::Sample;
use dmrac_control::status::Status;
use dmrac_proto::status::word;
use dmrac_proto::{MAX_VERDICTS, v1};

use dmrac_learn::features::Source;

/// The most samples that wait for the learner, which is 25 s of flight. Beyond that the oldest are dropped.
const INBOX_SAMPLES: usize = 512;
/// A vehicle that has left stays in the status for this long, so that an operator can see what became of it.
const LISTED_FOR: Duration = Duration::from_secs(600);
/// With more names than this, twice what can be connected, those that have left are forgotten at once.
const MAX_NAMES: usize = 8192;
/// When a vehicle reconnects, its old connection stays open for a while but sends nothing. So two connections of one
/// name belong to different vehicles if both still send this long after the later one began.
const OVERLAP: Duration = Duration::from_secs(1);

/// What a vehicle has sent that the fleet's thread has not yet taken.
#[derive(Default)]
pub struct Inbox {
    pub samples: VecDeque<Sample>,
    pub verdicts: Vec<v1::Verdict>,
}

/// The part of a connection that changes with its messages.
struct State {
    inbox: Option<Inbox>,
    condition: v1::Condition,
    last_message: Instant,
    samples: u64,
    connected: bool,
}

pub struct Vehicle {
    pub source: Source,
    joined: Instant,
    state: Mutex<State>,
}

impl Vehicle {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds a batch to the inbox. Returns true if the inbox was empty, since the fleet's thread must then be woken.
    pub fn receive(&self, samples: Vec<Sample>, batch: v1::Batch) -> bool {
        let mut state = self.state();
        state.last_message = Instant::now();
        state.samples += samples.len() as u64;
        state.condition = batch.condition.unwrap_or(state.condition);
        if samples.is_empty() && batch.verdicts.is_empty() {
            return false;
        }
        let first = state.inbox.is_none();
        let inbox = state.inbox.get_or_insert_default();
        inbox.samples.drain(..(inbox.samples.len() + samples.len()).saturating_sub(INBOX_SAMPLES));
        inbox.samples.extend(samples);
        inbox.verdicts.extend(batch.verdicts.into_iter().take(MAX_VERDICTS - inbox.verdicts.len()));
        first
    }

    pub fn take_inbox(&self) -> Inbox {
        self.state().inbox.take().unwrap_or_default()
    }

    pub fn disconnect(&self) {
        self.state().connected = false;
    }

    pub fn is_connected(&self) -> bool {
        self.state().connected
    }

    pub fn is_flying(&self) -> bool {
        let state = self.state();
        state.connected && state.condition.status.is_some_and(|status| Status::from(status).phase.is_flying())
    }

    /// The vehicle's status, without the fields that come from the learner.
    pub fn status(&self) -> v1::Vehicle {
        let state = self.state();
        let status = Status::from(state.condition.status.unwrap_or_default());
        v1::Vehicle {
            name: self.source.vehicle.to_string(),
            connected: state.connected,
            link_age: state.last_message.elapsed().as_secs_f64(),
            phase: word(status.phase),
            rung: word(status.fallback),
            model_version: state.condition.model,
            tracking_error: Some(state.condition.tracking_error).filter(|error| error.is_finite()).unwrap_or(0.0),
            samples: state.samples,
            ..v1::Vehicle::default()
        }
    }
}

/// A fleet's connections, by the vehicle's name.
#[derive(Default)]
pub struct Connections(DashMap<Arc<str>, Vec<Arc<Vehicle>>>);

impl Connections {
    /// Returns `None` if the name already has `limit` connections.
    pub fn join(&self, source: Source, limit: usize) -> Option<Arc<Vehicle>> {
        let mut same_name = self.0.entry(source.vehicle.clone()).or_default();
        same_name.retain(|vehicle| vehicle.is_connected());
        let state = State {
            inbox: None,
            condition: Default::default(),
            last_message: Instant::now(),
            samples: 0,
            connected: true,
        };
        let vehicle = (same_name.len() < limit)
            .then(|| Arc::new(Vehicle { source, joined: Instant::now(), state: state.into() }))?;
        same_name.push(vehicle.clone());
        Some(vehicle)
    }

    /// Whether another vehicle is connected under the same name.
    pub fn shares_name(&self, vehicle: &Arc<Vehicle>) -> bool {
        let sends_after =
            |one: &Vehicle, time: Instant| one.is_connected() && one.state().last_message > time + OVERLAP;
        let overlaps = |other: &Arc<Vehicle>| {
            let since = other.joined.max(vehicle.joined);
            !Arc::ptr_eq(other, vehicle) && sends_after(other, since) && sends_after(vehicle, since)
        };
        self.0.get(&vehicle.source.vehicle).is_some_and(|same_name| same_name.iter().any(overlaps))
    }

    pub fn all(&self) -> Vec<Arc<Vehicle>> {
        self.0.iter().flat_map(|same_name| same_name.clone()).collect()
    }

    /// Forgets the closed connections of vehicles that left long ago or have reconnected.
    pub fn prune(&self) {
        let crowded = self.0.len() > MAX_NAMES;
        self.0.retain(|_, same_name| {
            let forget_closed = crowded || same_name.iter().any(|vehicle| vehicle.is_connected());
            same_name.retain(|vehicle| {
                vehicle.is_connected() || (!forget_closed && vehicle.state().last_message.elapsed() < LISTED_FOR)
            });
            !same_name.is_empty()
        });
    }
}
