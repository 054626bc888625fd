//! One fleet, as the network sees it. Its learner and its files belong to a thread of its own, so that neither
//! training nor the disk ever holds up a vehicle.

mod catalogue;
mod ledger;
mod membership;
mod roster;
mod turns;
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
pub(crate) use self::membership::Admission;
use self::membership::Membership;
use self::roster::Roster;
pub(crate) use self::roster::Vehicle;
pub(crate) use self::worker::Worker;
use crate::Settings;
use crate::store::Store;
use dmrac_learn::features::Standing;

enum Work {
    /// This vehicle has mail, or has left. It is queued once at most for each.
    Visit(Arc<Vehicle>),
    Operate(Box<dyn FnOnce(&mut Worker) + Send>),
}

/// What the worker last had to say.
#[derive(Default)]
struct Bulletin {
    /// Without the vehicles.
    fleet: v1::Fleet,
    standings: BTreeMap<Arc<str>, (usize, Standing)>,
}

#[derive(Default)]
struct Board {
    offer: watch::Sender<v1::Offer>,
    bulletin: watch::Sender<Bulletin>,
    roster: Roster,
    membership: Membership,
}

pub(crate) struct Fleet {
    pub name: String,
    pub spec: Spec,
    work: mpsc::Sender<Work>,
    board: Arc<Board>,
    samples: AtomicU64,
}

impl Fleet {
    /// Goes on from what the fleet has stored. If it has nothing, `spec` becomes its own, and without one there is no
    /// fleet.
    pub fn start(name: &str, spec: Option<&Spec>, settings: &Settings) -> Result<Option<Self>> {
        let span = tracing::info_span!("fleet", name);
        let Some(catalogue) = Catalogue::open(Store::open(&settings.data, name)?, spec)? else { return Ok(None) };
        let board =
            Arc::new(Board { membership: Membership::new(catalogue.ledger.origin.clone()), ..Board::default() });
        let (spec, (work, queue)) = (catalogue.ledger.spec.clone(), mpsc::channel());
        let worker = Worker::new(catalogue, &settings.learner, board.clone())?;
        std::thread::Builder::new().name("learner".into()).spawn(move || span.in_scope(|| worker.run(&queue)))?;
        Ok(Some(Self { name: name.into(), spec, work, board, samples: 0.into() }))
    }

    pub fn offers(&self) -> watch::Receiver<v1::Offer> {
        self.board.offer.subscribe()
    }

    pub fn admit(&self, vehicle: &Origin) -> Admission {
        self.board.membership.admit(vehicle)
    }

    /// Whether another vehicle is connected under this one's name.
    pub fn has_namesake(&self, vehicle: &Arc<Vehicle>) -> bool {
        self.board.roster.has_namesake(vehicle)
    }

    /// Nothing, if the name has `most` connections already.
    pub fn join(&self, source: dmrac_learn::features::Source, most: usize) -> Option<Arc<Vehicle>> {
        self.board.roster.join(source, most)
    }

    pub fn post(&self, vehicle: &Arc<Vehicle>, batch: v1::Batch) -> Result<()> {
        let samples = batch.checked_samples(&self.spec)?;
        self.samples.fetch_add(samples.len() as u64, Ordering::Relaxed);
        if vehicle.post(samples, batch) {
            self.work.send(Work::Visit(vehicle.clone())).ok();
        }
        Ok(())
    }

    pub fn leave(&self, vehicle: Arc<Vehicle>) {
        vehicle.disconnect();
        self.work.send(Work::Visit(vehicle)).ok();
    }

    /// Runs `operation` between two rounds of training.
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
        let bulletin = self.board.bulletin.borrow();
        let unit = if self.spec.channels[0].name == "force" { "m" } else { "rad" };
        let describe = |vehicle: &Arc<Vehicle>| {
            let (held, standing) = bulletin.standings.get(&vehicle.source.vehicle).copied().unwrap_or_default();
            let (weight, suspicion) = (standing.weight, standing.suspicion.map(|suspicion| suspicion.to_string()));
            let suspicion =
                suspicion.or(self.has_namesake(vehicle).then(|| "another vehicle has the same name".into()));
            v1::Vehicle { buffered: held as u64, weight, suspicion, unit: unit.into(), ..vehicle.status() }
        };
        let mut vehicles: Vec<v1::Vehicle> = self.board.roster.all().iter().map(describe).collect();
        vehicles.sort_by(|a, b| a.name.cmp(&b.name));
        let samples = self.samples.load(Ordering::Relaxed);
        let origin = self.board.membership.origin().map(|origin| origin.to_string());
        v1::Fleet { fleet: self.name.clone(), vehicles, samples, origin, ..bulletin.fleet.clone() }
    }
}
