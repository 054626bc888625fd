//! A fleet's thread. It takes samples and verdicts from the inboxes, trains, publishes models, and does all the disk
//! work.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dmrac_control::Model;
use dmrac_proto::v1;
use dmrac_proto::v1::verdict::Opinion;

use super::catalogue::Catalogue;
use super::rotation::Rotation;
use super::{Shared, Vehicle, Work, WorkerStatus};
use dmrac_learn::features::{Learner, Round, Settings};

/// The name of the file that holds the buffer and the optimiser.
const CHECKPOINT: &str = "learner";
/// How often the status is updated and a failed write is tried again. The dashboard reads the status half as often.
const HOUSEKEEPING_PERIOD: Duration = Duration::from_millis(500);
/// For this long after the service starts, vehicles are still reconnecting. The first few must not count as a majority.
const RECONNECT_TIME: Duration = Duration::from_secs(3);
/// A change is stored after this many seconds, plus one second for every [`SAMPLES_PER_CHECKPOINT_SECOND`] samples in
/// the buffer. The file grows with the buffer, so this keeps the rate of writing about constant. A crash loses that
/// much.
const MIN_CHECKPOINT_SECONDS: f64 = 1.0;
const SAMPLES_PER_CHECKPOINT_SECOND: f64 = 500.0;

pub(crate) struct Worker {
    pub catalogue: Catalogue,
    learner: Learner,
    capacity: usize,
    shared: Arc<Shared>,
    rotation: Rotation,
    started: Instant,
    /// The version from which the learner is training.
    base_version: Option<u64>,
    /// A better model that could not be written to the disk yet, and its loss.
    unstored: Option<(Model, f64)>,
    /// Since when the learner or the history has had changes that are not stored.
    changed: Option<Instant>,
    /// The last round's held-out loss, and the loss that it had to beat.
    losses: Option<(f64, f64)>,
    /// The number of vehicles whose verdicts count: those that are flying and not excluded.
    voters: usize,
    /// The vehicles whose samples are excluded from training.
    excluded: BTreeSet<Arc<str>>,
    /// Why storing or training is failing, if it is.
    trouble: Option<String>,
}

impl Worker {
    pub(super) fn new(mut catalogue: Catalogue, settings: &Settings, shared: Arc<Shared>) -> Result<Self> {
        let newest = catalogue.newest()?;
        let mut learner = Learner::new(&catalogue.history.spec, settings, newest.clone())?;
        let base_version = catalogue.history.newest();
        let resume = |(stored_base_version, checkpoint): (Option<u64>, _)| {
            learner.resume(checkpoint)?;
            // They differ if the service crashed after publishing or withdrawing a model, and before the next
            // checkpoint.
            if stored_base_version == base_version { Ok(()) } else { learner.restart_from(newest) }
        };
        catalogue.store.read(CHECKPOINT, resume)?;
        let mut worker = Self {
            catalogue,
            learner,
            capacity: settings.buffer,
            shared,
            rotation: Rotation::new(settings),
            started: Instant::now(),
            base_version,
            unstored: None,
            changed: None,
            losses: None,
            voters: 0,
            excluded: BTreeSet::new(),
            trouble: None,
        };
        worker.announce().map(|()| worker)
    }

    pub(super) fn run(mut self, queue: &Receiver<Work>) {
        let mut last_housekeeping = Instant::now();
        loop {
            let first = match queue.recv_timeout(HOUSEKEEPING_PERIOD) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            self.rotation
                .advance(self.started.elapsed().as_secs_f64())
                .into_iter()
                .for_each(|ended| self.learner.end(ended));
            // Work that arrives during this loop waits for the next one, so that a flood of it cannot stop the
            // training.
            for work in first.into_iter().chain(queue.try_iter()).collect::<Vec<_>>() {
                self.catalogue.history.origin = self.shared.membership.origin();
                match work {
                    Work::ReadInbox(vehicle) => self.read_inbox(&vehicle),
                    Work::Operate(operation) => operation(&mut self),
                }
            }
            let trained = self.train();
            if self.report(trained) && last_housekeeping.elapsed() >= HOUSEKEEPING_PERIOD {
                let done = self.housekeeping();
                self.report(done);
                last_housekeeping = Instant::now();
            }
        }
    }

    /// Puts a failure in the status, and logs it unless one is already there. Returns whether `result` is a success.
    fn report(&mut self, result: Result<()>) -> bool {
        let Err(error) = result else { return true };
        if self.trouble.replace(format!("{error:#}")).is_none() {
            tracing::error!("{error:#}. No new model is published until this is fixed");
        }
        self.update_status();
        false
    }

    fn read_inbox(&mut self, vehicle: &Vehicle) {
        let (source, connected, mut inbox) = (&vehicle.source, vehicle.is_connected(), vehicle.take_inbox());
        if !inbox.samples.is_empty() && self.rotation.accepts(source.connection, self.started.elapsed().as_secs_f64()) {
            self.learner.ingest(source, inbox.samples.make_contiguous());
            self.changed.get_or_insert_with(Instant::now);
        }
        let trusted = !self.excluded.contains(&source.vehicle);
        // A vehicle on the ground accepts any model, because it has no flight to test it on. That is no vote in favour.
        let counts = |verdict: &&v1::Verdict| trusted && (verdict.opinion() != Opinion::Taken || vehicle.is_flying());
        let voters = if self.started.elapsed() < RECONNECT_TIME { usize::MAX } else { self.voters };
        for verdict in inbox.verdicts.iter().filter(counts) {
            self.changed.get_or_insert_with(Instant::now);
            if self.catalogue.history.count_verdict(&source.vehicle, verdict, voters) {
                tracing::warn!(version = verdict.version, "withdrew a model that the vehicles rejected");
                // The vehicles are told even if the withdrawal cannot be stored.
                let (saved, announced) = (self.catalogue.save(), self.announce());
                self.report(saved.and(announced));
            }
        }
        if !connected {
            self.rotation.leave(source.connection);
            self.learner.end(source.connection);
        }
    }

    fn train(&mut self) -> Result<()> {
        let Some(Round { loss, loss_to_beat, published }) = self.learner.train().context("training failed")? else {
            return Ok(());
        };
        self.losses = Some((loss, loss_to_beat));
        self.unstored = published.map(|model| (model, loss)).or(self.unstored.take());
        self.publish()
    }

    fn publish(&mut self) -> Result<()> {
        let Some((model, loss)) = &self.unstored else { return Ok(()) };
        let version = self.catalogue.publish(model, Some(*loss))?;
        tracing::info!(version, samples = self.learner.buffered(), loss, "published a model");
        (self.base_version, self.unstored, self.trouble) = (Some(version), None, None);
        self.changed.get_or_insert_with(Instant::now);
        self.announce()?;
        self.catalogue.prune()
    }

    fn housekeeping(&mut self) -> Result<()> {
        self.shared.connections.prune();
        self.update_status();
        self.publish()?;
        let interval = MIN_CHECKPOINT_SECONDS + self.learner.buffered() as f64 / SAMPLES_PER_CHECKPOINT_SECOND;
        if self.changed.is_some_and(|since| since.elapsed().as_secs_f64() > interval) { self.store() } else { Ok(()) }
    }

    /// Stores the history, the buffer and the optimiser.
    pub fn store(&mut self) -> Result<()> {
        self.catalogue.save()?;
        self.catalogue.store.write(CHECKPOINT, &(self.base_version, self.learner.checkpoint()?))?;
        (self.changed, self.trouble) = (None, None);
        Ok(())
    }

    /// Publishes a model that was trained elsewhere.
    pub fn import(&mut self, model: &Model) -> Result<()> {
        self.catalogue.history.spec.check_joins(&model.spec).context("the model does not fit the fleet")?;
        if let Some((learned, fleet)) = model.origin.as_ref().zip(self.catalogue.history.origin.as_ref()) {
            ensure!(
                learned.suits(fleet),
                "the model was learned on {learned}, and the fleet is for {fleet}. To publish it anyway, add --accept-unlike"
            );
        }
        self.catalogue.publish(model, None)?;
        self.catalogue.save()
    }

    /// After a change of the catalogue, offers the served model to the vehicles and updates the status. If the newest
    /// valid model has changed, training restarts from that one.
    pub(super) fn announce(&mut self) -> Result<()> {
        let (offer, served) = self.catalogue.offer()?;
        self.shared.membership.set_served_model(served);
        self.shared.offer.send_if_modified(|last| std::mem::replace(last, offer) != *last);
        if self.base_version != self.catalogue.history.newest() {
            self.learner.restart_from(self.catalogue.newest()?)?;
            (self.base_version, self.unstored) = (self.catalogue.history.newest(), None);
        }
        self.update_status();
        Ok(())
    }

    fn update_status(&mut self) {
        let contributions = self.learner.contributions();
        let suspects = contributions.iter().filter(|(_, one)| one.trust.is_excluded());
        for (vehicle, one) in suspects.clone().filter(|(name, _)| !self.excluded.contains(*name)) {
            one.trust
                .suspicion
                .inspect(|why| tracing::warn!(%vehicle, "excluded this vehicle's samples from training: {why}"));
        }
        self.excluded = suspects.map(|(name, _)| name.clone()).collect();
        let vehicles = self.shared.connections.all();
        let voting = vehicles.iter().filter(|one| one.is_flying() && !self.excluded.contains(&one.source.vehicle));
        self.voters = voting.map(|one| &one.source.vehicle).collect::<BTreeSet<_>>().len();

        let Catalogue { store, history } = &self.catalogue;
        let fleet = v1::Fleet {
            model_version: history.served().unwrap_or(0),
            pinned: history.pinned.is_some(),
            history: history.releases(),
            buffered: self.learner.buffered() as u64,
            capacity: self.capacity as u64,
            training_steps: self.learner.steps,
            loss: self.losses.map(|(loss, _)| loss),
            loss_to_beat: self.losses.map(|(_, to_beat)| to_beat),
            trouble: self.trouble.clone(),
            damaged: store.damaged.clone(),
            ..v1::Fleet::default()
        };
        self.shared.status.send_replace(WorkerStatus { fleet, contributions });
    }
}
