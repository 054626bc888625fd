//! A fleet's thread: it collects samples and verdicts, trains, publishes, and stores.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dmrac_control::Model;
use dmrac_proto::v1;
use dmrac_proto::v1::verdict::Opinion;

use super::catalogue::Catalogue;
use super::turns::Turns;
use super::{Board, Bulletin, Vehicle, Work};
use dmrac_learn::features::{Learner, Round, Settings};

const CHECKPOINT: &str = "learner";
/// How often the status is brought up to date, and a failed write tried again.
const CHORES: Duration = Duration::from_millis(500);
/// For this long after a start, vehicles are still coming back, and the first few are no majority.
const ROLL_CALL: Duration = Duration::from_secs(3);
/// The buffer is stored after this many seconds, and one more for each so many samples that it holds.
const CHECKPOINT_SECONDS: (f64, f64) = (1.0, 500.0);

pub(crate) struct Worker {
    pub catalogue: Catalogue,
    learner: Learner,
    capacity: usize,
    board: Arc<Board>,
    turns: Turns,
    started: Instant,
    /// The version that the learner goes on from.
    basis: Option<u64>,
    /// A better model that the disk has not yet taken, and its loss.
    unstored: Option<(Model, f64)>,
    /// When the learner and the ledger first differed from their files.
    changed: Option<Instant>,
    losses: Option<(f64, f64)>,
    /// How many vehicles are flying and trusted, and who is not trusted.
    jury: usize,
    set_aside: BTreeSet<Arc<str>>,
    trouble: Option<String>,
}

impl Worker {
    pub(super) fn new(mut catalogue: Catalogue, settings: &Settings, board: Arc<Board>) -> Result<Self> {
        let newest = catalogue.newest()?;
        let mut learner = Learner::new(&catalogue.ledger.spec, settings, newest.clone())?;
        let basis = catalogue.ledger.newest();
        let resume = |(stored_basis, checkpoint): (Option<u64>, _)| {
            learner.resume(checkpoint)?;
            // A crash came before the checkpoint could follow a publication or a withdrawal.
            if stored_basis == basis { Ok(()) } else { learner.go_back_to(newest) }
        };
        catalogue.store.read(CHECKPOINT, resume)?;
        let mut worker = Self {
            catalogue,
            learner,
            capacity: settings.buffer,
            board,
            turns: Turns::new(settings),
            started: Instant::now(),
            basis,
            unstored: None,
            changed: None,
            losses: None,
            jury: 0,
            set_aside: BTreeSet::new(),
            trouble: None,
        };
        worker.announce().map(|()| worker)
    }

    pub(super) fn run(mut self, queue: &Receiver<Work>) {
        let mut chores = Instant::now();
        loop {
            let first = match queue.recv_timeout(CHORES) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            self.turns
                .rotate(self.started.elapsed().as_secs_f64())
                .into_iter()
                .for_each(|ended| self.learner.end(ended));
            // What arrives while these are dealt with waits, so that no flood can keep training from its turn.
            for work in first.into_iter().chain(queue.try_iter()).collect::<Vec<_>>() {
                self.catalogue.ledger.origin = self.board.membership.origin();
                match work {
                    Work::Visit(vehicle) => self.visit(&vehicle),
                    Work::Operate(operation) => operation(&mut self),
                }
            }
            let trained = self.train();
            if self.note(trained) && chores.elapsed() >= CHORES {
                let done = self.chores();
                self.note(done);
                chores = Instant::now();
            }
        }
    }

    /// Shows a failure, and logs it once. Returns whether there was none.
    fn note(&mut self, result: Result<()>) -> bool {
        let Err(error) = result else { return true };
        if self.trouble.replace(format!("{error:#}")).is_none() {
            tracing::error!("{error:#}. No new model is published until this is mended");
        }
        self.post_bulletin();
        false
    }

    fn visit(&mut self, vehicle: &Vehicle) {
        let (source, connected, mut mail) = (&vehicle.source, vehicle.is_connected(), vehicle.collect());
        if !mail.samples.is_empty() && self.turns.hears(source.connection, self.started.elapsed().as_secs_f64()) {
            self.learner.ingest(source, mail.samples.make_contiguous());
            self.changed.get_or_insert_with(Instant::now);
        }
        let trusted = !self.set_aside.contains(&source.vehicle);
        // On the ground a vehicle takes any model, having nothing to test it on.
        let counts = |verdict: &&v1::Verdict| trusted && (verdict.opinion() != Opinion::Taken || vehicle.is_flying());
        let jury = if self.started.elapsed() < ROLL_CALL { usize::MAX } else { self.jury };
        for verdict in mail.verdicts.iter().filter(counts) {
            self.changed.get_or_insert_with(Instant::now);
            if self.catalogue.ledger.hear(&source.vehicle, verdict, jury) {
                tracing::warn!(version = verdict.version, "withdrew a model that the vehicles turned down");
                // Vehicles hear of this even if the disk does not.
                let (saved, announced) = (self.catalogue.save(), self.announce());
                self.note(saved.and(announced));
            }
        }
        if !connected {
            self.turns.leave(source.connection);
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
        (self.basis, self.unstored, self.trouble) = (Some(version), None, None);
        self.changed.get_or_insert_with(Instant::now);
        self.announce()?;
        self.catalogue.prune()
    }

    fn chores(&mut self) -> Result<()> {
        self.board.roster.tidy();
        self.post_bulletin();
        self.publish()?;
        let patience = CHECKPOINT_SECONDS.0 + self.learner.buffered() as f64 / CHECKPOINT_SECONDS.1;
        if self.changed.is_some_and(|since| since.elapsed().as_secs_f64() > patience) { self.store() } else { Ok(()) }
    }

    /// Stores the ledger, the buffer and the optimiser.
    pub fn store(&mut self) -> Result<()> {
        self.catalogue.save()?;
        self.catalogue.store.write(CHECKPOINT, &(self.basis, self.learner.checkpoint()))?;
        (self.changed, self.trouble) = (None, None);
        Ok(())
    }

    /// Publishes a model that was trained elsewhere.
    pub fn import(&mut self, model: &Model) -> Result<()> {
        self.catalogue.ledger.spec.check_joins(&model.spec).context("the model does not fit the fleet")?;
        if let Some((learned, fleet)) = model.origin.as_ref().zip(self.catalogue.ledger.origin.as_ref()) {
            ensure!(
                learned.suits(fleet),
                "the model was learned on {learned}, and the fleet is for {fleet}. To publish it anyway, add --accept-unlike"
            );
        }
        self.catalogue.publish(model, None)?;
        self.catalogue.save()
    }

    /// Brings the vehicles, the learner and the status in line with the catalogue.
    pub(super) fn announce(&mut self) -> Result<()> {
        let (offer, served) = self.catalogue.offer()?;
        self.board.membership.serve(served);
        self.board.offer.send_if_modified(|last| std::mem::replace(last, offer) != *last);
        if self.basis != self.catalogue.ledger.newest() {
            self.learner.go_back_to(self.catalogue.newest()?)?;
            (self.basis, self.unstored) = (self.catalogue.ledger.newest(), None);
        }
        self.post_bulletin();
        Ok(())
    }

    fn post_bulletin(&mut self) {
        let standings = self.learner.standings();
        let suspects = standings.iter().filter(|(_, (_, standing))| standing.is_set_aside());
        for (vehicle, (_, standing)) in suspects.clone().filter(|(name, _)| !self.set_aside.contains(*name)) {
            standing.suspicion.inspect(|why| tracing::warn!(%vehicle, "set its samples aside: {why}"));
        }
        self.set_aside = suspects.map(|(name, _)| name.clone()).collect();
        let vehicles = self.board.roster.all();
        let jurors = vehicles.iter().filter(|one| one.is_flying() && !self.set_aside.contains(&one.source.vehicle));
        self.jury = jurors.map(|one| &one.source.vehicle).collect::<BTreeSet<_>>().len();

        let Catalogue { store, ledger } = &self.catalogue;
        let fleet = v1::Fleet {
            model_version: ledger.served().unwrap_or(0),
            pinned: ledger.pinned.is_some(),
            history: ledger.history(),
            buffered: self.learner.buffered() as u64,
            capacity: self.capacity as u64,
            training_steps: self.learner.steps,
            loss: self.losses.map(|(loss, _)| loss),
            loss_to_beat: self.losses.map(|(_, to_beat)| to_beat),
            trouble: self.trouble.clone(),
            damaged: store.damaged.clone(),
            ..v1::Fleet::default()
        };
        self.board.bulletin.send_replace(Bulletin { fleet, standings });
    }
}
