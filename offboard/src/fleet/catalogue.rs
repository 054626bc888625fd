//! The ledger, kept in step with the disk. Nothing is served until it is stored.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use dmrac_control::{Model, Spec};
use dmrac_proto::{model_file, v1};

use super::ledger::{Entry, Ledger};
use crate::store::Store;

/// Two copies, since pins and withdrawals cannot be rebuilt from the models. The first is written first.
const LEDGERS: [&str; 2] = ["ledger", "ledger-copy"];

pub struct Catalogue {
    pub store: Store,
    pub ledger: Ledger,
}

impl Catalogue {
    /// A fleet that has nothing stored gets `spec`, and without one there is no fleet.
    pub fn open(mut store: Store, spec: Option<&Spec>) -> Result<Option<Self>> {
        let mut stored = None;
        for name in LEDGERS.iter().rev() {
            stored = store.read(name, |ledger: Ledger| ledger.spec.check().map(|()| ledger))?.or(stored);
        }
        let mut versions = store.versions()?;
        versions.sort_unstable();
        let mut oldest_last = versions.iter().rev();
        while let (None, Some(version)) = (&stored, oldest_last.next()) {
            stored = store.model(*version)?.map(|(model, _)| Ledger::new(model.spec));
        }
        let Some(mut ledger) = stored.or(spec.cloned().map(Ledger::new)) else { return Ok(None) };

        // A crash may have come between a model and the ledger that lists it, or between the ledger and pruning.
        let highest = ledger.highest;
        ledger.models.extend(versions.iter().filter(|version| **version > highest).map(|new| (*new, Entry::default())));
        ledger.highest = highest.max(store.highest()?);
        let mut catalogue = Self { store, ledger };
        for version in catalogue.ledger.models.keys().copied().collect::<Vec<_>>() {
            catalogue.load(version)?;
        }
        Ok(Some(catalogue))
    }

    /// A version whose file is missing or damaged is forgotten.
    fn load(&mut self, version: u64) -> Result<Option<(Model, Vec<u8>)>> {
        let loaded = self.store.model(version)?.filter(|(model, _)| self.ledger.spec.check_joins(&model.spec).is_ok());
        if loaded.is_none() {
            self.ledger.forget(version);
        }
        Ok(loaded)
    }

    /// The model that `choose` picks from those whose files are sound.
    fn sound(&mut self, choose: fn(&Ledger) -> Option<u64>) -> Result<Option<(Model, Vec<u8>)>> {
        while let Some(version) = choose(&self.ledger) {
            if let Some(loaded) = self.load(version)? {
                return Ok(Some(loaded));
            }
        }
        Ok(None)
    }

    pub fn newest(&mut self) -> Result<Option<Model>> {
        Ok(self.sound(Ledger::newest)?.map(|(model, _)| model))
    }

    /// Also returns the model in it.
    pub fn offer(&mut self) -> Result<(v1::Offer, Option<Model>)> {
        let (served, file) = self.sound(Ledger::served)?.unzip();
        let (pinned, withdrawn) = (self.ledger.pinned.is_some(), self.ledger.withdrawn());
        Ok((v1::Offer { model: file.unwrap_or_default().into(), pinned, withdrawn }, served))
    }

    /// A version and its file: the one that is named, or else the one that is served.
    pub fn file(&mut self, version: Option<u64>) -> Result<(u64, Vec<u8>)> {
        let version = version.or(self.ledger.served()).context("the fleet has no model")?;
        let kept = self.ledger.models.contains_key(&version);
        ensure!(kept, "there is no version {version}; `dmrac fleet history` lists those that are kept");
        Ok((version, self.load(version)?.with_context(|| format!("the file of version {version} is damaged"))?.1))
    }

    pub fn save(&self) -> Result<()> {
        LEDGERS.iter().try_for_each(|name| self.store.write(name, &self.ledger))
    }

    /// Makes a change that holds only if it is stored.
    fn commit(&mut self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let mut ledger = self.ledger.clone();
        change(&mut ledger);
        self.store.write(LEDGERS[0], &ledger)?;
        self.store.write(LEDGERS[1], &ledger).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        self.ledger = ledger;
        Ok(())
    }

    /// Stores `model` as the next version, and returns that. The ledger need not be stored yet: its file is enough.
    pub fn publish(&mut self, model: &Model, loss: Option<f64>) -> Result<u64> {
        let version = self.ledger.highest.max(self.store.highest()?) + 1;
        let origin = self.ledger.origin.clone().or(model.origin.clone());
        self.store.add_model(version, &model_file::encode(&Model { version, origin, ..model.clone() })?)?;
        self.ledger.highest = version;
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
        self.ledger.models.insert(version, Entry::new(now, loss));
        Ok(version)
    }

    pub fn prune(&mut self) -> Result<()> {
        self.ledger.prune().into_iter().try_for_each(|version| self.store.remove_model(version))
    }

    pub fn pin(&mut self, version: Option<u64>) -> Result<()> {
        let (version, _) = self.file(version)?;
        self.commit(|ledger| {
            ledger.pinned = Some(version);
            ledger.models.entry(version).or_default().withdrawn = None;
        })
    }

    pub fn unpin(&mut self) -> Result<()> {
        self.commit(|ledger| ledger.pinned = None)
    }

    /// A pin moves with it.
    pub fn roll_back(&mut self, version: Option<u64>) -> Result<()> {
        let before = || self.ledger.served().and_then(|served| self.ledger.sound_before(served));
        let (version, _) = self.file(Some(version.or_else(before).context("the fleet has no earlier model")?))?;
        self.commit(|ledger| {
            ledger.pinned = ledger.pinned.and(Some(version));
            for (later, entry) in ledger.models.range_mut(version..) {
                let reason = entry.withdrawn.take().unwrap_or_else(|| format!("rolled back to {version}"));
                entry.withdrawn = (*later > version).then_some(reason);
            }
        })
    }
}
