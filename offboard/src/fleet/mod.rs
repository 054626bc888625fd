//! One fleet, as the gRPC calls see it. A thread of its own, the [`Worker`], has its learner and its files, so that
//! neither training nor the disk ever delays a reply to a vehicle.

mod catalogue;
mod connections;
mod history;
mod membership;
mod rotation;
mod worker;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use dmrac_control::Spec;
use dmrac_control::adaptation::origin::Origin;
use dmrac_proto::v1;
use tokio::sync::{oneshot, watch};

use self::catalogue::Catalogue;
use self::connections::Connections;
pub(crate) use self::connections::Vehicle;
pub(crate) use self::membership::Admission;
use self::membership::Membership;
pub(crate) use self::worker::Worker;
use crate::Settings;
use crate::store::Store;
use dmrac_learn::features::{Contribution, Source};

enum Work {
    /// This vehicle's inbox is no longer empty, or the vehicle has left. Each event is queued only once.
    ReadInbox(Arc<Vehicle>),
    /// An operator's command, or the order to store everything.
    Operate(Box<dyn FnOnce(&mut Worker) + Send>),
}

/// The part of the fleet's status that the worker writes.
#[derive(Default)]
struct WorkerStatus {
    /// Everything but the list of vehicles.
    fleet: v1::Fleet,
    contributions: BTreeMap<Arc<str>, Contribution>,
}

/// The state that the worker and the gRPC calls share.
#[derive(Default)]
struct Shared {
    /// Holds only the newest offer, so a slow vehicle skips versions and delays no other.
    offer: watch::Sender<v1::Offer>,
    status: watch::Sender<WorkerStatus>,
    connections: Connections,
    membership: Membership,
}

pub(crate) struct Fleet {
    pub name: String,
    pub spec: Spec,
    work: mpsc::Sender<Work>,
    shared: Arc<Shared>,
    samples: AtomicU64,
}

impl Fleet {
    /// Starts the fleet's thread, which continues from what is stored. If nothing is stored, it creates the fleet with
    /// `spec`, or returns `None` if there is no `spec` either.
    pub fn start(name: &str, spec: Option<&Spec>, settings: &Settings) -> Result<Option<Self>> {
        let span = tracing::info_span!("fleet", name);
        let Some(catalogue) = Catalogue::open(Store::open(&settings.data, name)?, spec)? else { return Ok(None) };
        let shared =
            Arc::new(Shared { membership: Membership::new(catalogue.history.origin.clone()), ..Shared::default() });
        let (spec, (work, queue)) = (catalogue.history.spec.clone(), mpsc::channel());
        let worker = Worker::new(catalogue, &settings.learner, shared.clone())?;
        std::thread::Builder::new().name("learner".into()).spawn(move || span.in_scope(|| worker.run(&queue)))?;
        Ok(Some(Self { name: name.into(), spec, work, shared, samples: 0.into() }))
    }

    pub fn offers(&self) -> watch::Receiver<v1::Offer> {
        self.shared.offer.subscribe()
    }

    pub fn admit(&self, vehicle: &Origin) -> Admission {
        self.shared.membership.admit(vehicle)
    }

    /// Whether another vehicle is connected under this one's name.
    pub fn shares_name(&self, vehicle: &Arc<Vehicle>) -> bool {
        self.shared.connections.shares_name(vehicle)
    }

    /// Returns `None` if the name already has `limit` connections.
    pub fn join(&self, source: Source, limit: usize) -> Option<Arc<Vehicle>> {
        self.shared.connections.join(source, limit)
    }

    /// Checks a batch, and leaves it in the vehicle's inbox.
    pub fn receive(&self, vehicle: &Arc<Vehicle>, batch: v1::Batch) -> Result<()> {
        let samples = batch.checked_samples(&self.spec)?;
        self.samples.fetch_add(samples.len() as u64, Ordering::Relaxed);
        if vehicle.receive(samples, batch) {
            self.work.send(Work::ReadInbox(vehicle.clone())).ok();
        }
        Ok(())
    }

    pub fn leave(&self, vehicle: Arc<Vehicle>) {
        vehicle.disconnect();
        self.work.send(Work::ReadInbox(vehicle)).ok();
    }

    /// Runs `operation` on the fleet's thread, between two rounds of training.
    pub async fn operate<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut Worker) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let operation = |worker: &mut Worker| {
            let result = operation(worker);
            reply.send(worker.announce().and(result)).ok();
        };
        self.work.send(Work::Operate(Box::new(operation))).ok();
        answer.await.context("the fleet's learner has stopped")?
    }

    pub fn status(&self) -> v1::Fleet {
        let worker = self.shared.status.borrow();
        let unit = if self.spec.channels[0].name == "force" { "m" } else { "rad" };
        let describe = |vehicle: &Arc<Vehicle>| {
            let Contribution { samples, trust } =
                worker.contributions.get(&vehicle.source.vehicle).copied().unwrap_or_default();
            let (weight, suspicion) = (trust.weight, trust.suspicion.map(|suspicion| suspicion.to_string()));
            let suspicion = suspicion.or(self.shares_name(vehicle).then(|| "another vehicle has the same name".into()));
            v1::Vehicle { buffered: samples as u64, weight, suspicion, unit: unit.into(), ..vehicle.status() }
        };
        let mut vehicles: Vec<v1::Vehicle> = self.shared.connections.all().iter().map(describe).collect();
        vehicles.sort_by(|a, b| a.name.cmp(&b.name));
        let samples = self.samples.load(Ordering::Relaxed);
        let origin = self.shared.membership.origin().map(|origin| origin.to_string());
        v1::Fleet { fleet: self.name.clone(), vehicles, samples, origin, ..worker.fleet.clone() }
    }
}
