//! A fleet's connections. Each has a mailbox of its own, so no vehicle waits for another or for the learner.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dmrac_control::adaptation::label::Sample;
use dmrac_control::status::Status;
use dmrac_proto::status::word;
use dmrac_proto::{MAX_VERDICTS, v1};

use dmrac_learn::features::Source;

/// Samples that wait for the learner: 25 s of flight. Beyond this the oldest are dropped.
const MAILBOX: usize = 512;
/// Vehicles that have left stay listed for this long, unless there are more names than this.
const MEMORY: Duration = Duration::from_secs(600);
const MAX_NAMES: usize = 8192;
/// A vehicle that connects again leaves its old connection open for a while, but silent. Two connections that both
/// still speak this long after the later one began are two vehicles.
const OVERLAP: Duration = Duration::from_secs(1);

/// What the learner has yet to see.
#[derive(Default)]
pub struct Mail {
    pub samples: VecDeque<Sample>,
    pub verdicts: Vec<v1::Verdict>,
}

struct Desk {
    mail: Option<Mail>,
    condition: v1::Condition,
    heard: Instant,
    samples: u64,
    connected: bool,
}

pub struct Vehicle {
    pub source: Source,
    joined: Instant,
    desk: Mutex<Desk>,
}

impl Vehicle {
    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the learner must be told that there is mail.
    pub fn post(&self, samples: Vec<Sample>, batch: v1::Batch) -> bool {
        let mut desk = self.desk();
        desk.heard = Instant::now();
        desk.samples += samples.len() as u64;
        desk.condition = batch.condition.unwrap_or(desk.condition);
        if samples.is_empty() && batch.verdicts.is_empty() {
            return false;
        }
        let first = desk.mail.is_none();
        let mail = desk.mail.get_or_insert_default();
        mail.samples.drain(..(mail.samples.len() + samples.len()).saturating_sub(MAILBOX));
        mail.samples.extend(samples);
        mail.verdicts.extend(batch.verdicts.into_iter().take(MAX_VERDICTS - mail.verdicts.len()));
        first
    }

    pub fn collect(&self) -> Mail {
        self.desk().mail.take().unwrap_or_default()
    }

    pub fn disconnect(&self) {
        self.desk().connected = false;
    }

    pub fn is_connected(&self) -> bool {
        self.desk().connected
    }

    pub fn is_flying(&self) -> bool {
        let desk = self.desk();
        desk.connected && desk.condition.status.is_some_and(|status| Status::from(status).phase.is_flying())
    }

    /// All but what the learner knows of it.
    pub fn status(&self) -> v1::Vehicle {
        let desk = self.desk();
        let status = Status::from(desk.condition.status.unwrap_or_default());
        v1::Vehicle {
            name: self.source.vehicle.to_string(),
            connected: desk.connected,
            link_age: desk.heard.elapsed().as_secs_f64(),
            phase: word(status.phase),
            rung: word(status.fallback),
            model_version: desk.condition.model,
            tracking_error: Some(desk.condition.tracking_error).filter(|error| error.is_finite()).unwrap_or(0.0),
            samples: desk.samples,
            ..v1::Vehicle::default()
        }
    }
}

/// By name.
#[derive(Default)]
pub struct Roster(DashMap<Arc<str>, Vec<Arc<Vehicle>>>);

impl Roster {
    /// Nothing, if the name has `most` connections already.
    pub fn join(&self, source: Source, most: usize) -> Option<Arc<Vehicle>> {
        let mut namesakes = self.0.entry(source.vehicle.clone()).or_default();
        namesakes.retain(|vehicle| vehicle.is_connected());
        let desk =
            Desk { mail: None, condition: Default::default(), heard: Instant::now(), samples: 0, connected: true };
        let vehicle = (namesakes.len() < most)
            .then(|| Arc::new(Vehicle { source, joined: Instant::now(), desk: desk.into() }))?;
        namesakes.push(vehicle.clone());
        Some(vehicle)
    }

    pub fn has_namesake(&self, vehicle: &Arc<Vehicle>) -> bool {
        let speaks_after = |one: &Vehicle, time: Instant| one.is_connected() && one.desk().heard > time + OVERLAP;
        let overlaps = |other: &Arc<Vehicle>| {
            let since = other.joined.max(vehicle.joined);
            !Arc::ptr_eq(other, vehicle) && speaks_after(other, since) && speaks_after(vehicle, since)
        };
        self.0.get(&vehicle.source.vehicle).is_some_and(|namesakes| namesakes.iter().any(overlaps))
    }

    pub fn all(&self) -> Vec<Arc<Vehicle>> {
        self.0.iter().flat_map(|namesakes| namesakes.clone()).collect()
    }

    /// Forgets those that left long ago, or have come back.
    pub fn tidy(&self) {
        let crowded = self.0.len() > MAX_NAMES;
        self.0.retain(|_, namesakes| {
            let spare = crowded || namesakes.iter().any(|vehicle| vehicle.is_connected());
            namesakes.retain(|vehicle| vehicle.is_connected() || (!spare && vehicle.desk().heard.elapsed() < MEMORY));
            !namesakes.is_empty()
        });
    }
}
