//! Keeps a fleet's history of models consistent with its files. No model is served until it is stored.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use dmrac_control::{Model, Spec};
use dmrac_proto::{model_file, v1};

use super::history::{Entry, History};
use crate::store::Store;

/// The history is stored twice, because pins and withdrawals cannot be rebuilt from the model files. The first file is
/// written first, so it is never the older one.
const HISTORY_FILES: [&str; 2] = ["ledger", "ledger-copy"];

pub struct Catalogue {
    pub store: Store,
    pub history: History,
}

impl Catalogue {
    /// Reads the stored history, or rebuilds it from the model files. If nothing is stored, it starts a new one with
    /// `spec`, or returns `None` if there is no `spec` either.
    pub fn open(mut store: Store, spec: Option<&Spec>) -> Result<Option<Self>> {
        let mut stored = None;
        for name in HISTORY_FILES.iter().rev() {
            stored = store.read(name, |history: History| history.spec.check().map(|()| history))?.or(stored);
        }
        let mut versions = store.versions()?;
        versions.sort_unstable();
        let mut newest_first = versions.iter().rev();
        while let (None, Some(version)) = (&stored, newest_first.next()) {
            stored = store.model(*version)?.map(|(model, _)| History::new(model.spec));
        }
        let Some(mut history) = stored.or(spec.cloned().map(History::new)) else { return Ok(None) };

        // After a crash there may be models that the history does not list yet, and listed ones that were already
        // deleted.
        let highest = history.highest;
        history
            .models
            .extend(versions.iter().filter(|version| **version > highest).map(|new| (*new, Entry::default())));
        history.highest = highest.max(store.highest()?);
        let mut catalogue = Self { store, history };
        for version in catalogue.history.models.keys().copied().collect::<Vec<_>>() {
            catalogue.load(version)?;
        }
        Ok(Some(catalogue))
    }

    /// Returns a model and its file's bytes. A version whose file is missing or damaged is removed from the history.
    fn load(&mut self, version: u64) -> Result<Option<(Model, Vec<u8>)>> {
        let loaded = self.store.model(version)?.filter(|(model, _)| self.history.spec.check_joins(&model.spec).is_ok());
        if loaded.is_none() {
            self.history.forget(version);
        }
        Ok(loaded)
    }

    /// Loads the model that `choose` picks. If its file is missing or damaged, `choose` picks again from the rest.
    fn load_first_intact(&mut self, choose: fn(&History) -> Option<u64>) -> Result<Option<(Model, Vec<u8>)>> {
        while let Some(version) = choose(&self.history) {
            if let Some(loaded) = self.load(version)? {
                return Ok(Some(loaded));
            }
        }
        Ok(None)
    }

    pub fn newest(&mut self) -> Result<Option<Model>> {
        Ok(self.load_first_intact(History::newest)?.map(|(model, _)| model))
    }

    /// The message that tells vehicles which model to fly, and that model.
    pub fn offer(&mut self) -> Result<(v1::Offer, Option<Model>)> {
        let (served, file) = self.load_first_intact(History::served)?.unzip();
        let (pinned, withdrawn) = (self.history.pinned.is_some(), self.history.withdrawn());
        Ok((v1::Offer { model: file.unwrap_or_default().into(), pinned, withdrawn }, served))
    }

    /// Returns the number and the file of `version`, or by default of the served model.
    pub fn file(&mut self, version: Option<u64>) -> Result<(u64, Vec<u8>)> {
        let version = version.or(self.history.served()).context("the fleet has no model")?;
        let kept = self.history.models.contains_key(&version);
        ensure!(kept, "there is no version {version}; `dmrac fleet history` lists those that are kept");
        Ok((version, self.load(version)?.with_context(|| format!("the file of version {version} is damaged"))?.1))
    }

    pub fn save(&self) -> Result<()> {
        HISTORY_FILES.iter().try_for_each(|name| self.store.write(name, &self.history))
    }

    /// Changes the history only if the change can be stored.
    fn commit(&mut self, change: impl FnOnce(&mut History)) -> Result<()> {
        let mut history = self.history.clone();
        change(&mut history);
        self.store.write(HISTORY_FILES[0], &history)?;
        self.store.write(HISTORY_FILES[1], &history).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        self.history = history;
        Ok(())
    }

    /// Stores `model` as the next version, and returns its number. The history may be saved later, because
    /// [`Self::open`] finds a model file that it does not list.
    pub fn publish(&mut self, model: &Model, loss: Option<f64>) -> Result<u64> {
        let version = self.history.highest.max(self.store.highest()?) + 1;
        let origin = self.history.origin.clone().or(model.origin.clone());
        self.store.add_model(version, &model_file::encode(&Model { version, origin, ..model.clone() })?)?;
        self.history.highest = version;
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
        self.history.models.insert(version, Entry::new(now, loss));
        Ok(version)
    }

    pub fn prune(&mut self) -> Result<()> {
        self.history.prune().into_iter().try_for_each(|version| self.store.remove_model(version))
    }

    pub fn pin(&mut self, version: Option<u64>) -> Result<()> {
        let (version, _) = self.file(version)?;
        self.commit(|history| {
            history.pinned = Some(version);
            history.models.entry(version).or_default().withdrawn = None;
        })
    }

    pub fn unpin(&mut self) -> Result<()> {
        self.commit(|history| history.pinned = None)
    }

    /// Withdraws every model after `version`, or by default the served one. If a model is pinned, the pin moves back
    /// too.
    pub fn roll_back(&mut self, version: Option<u64>) -> Result<()> {
        let before = || self.history.served().and_then(|served| self.history.valid_before(served));
        let (version, _) = self.file(Some(version.or_else(before).context("the fleet has no earlier model")?))?;
        self.commit(|history| {
            history.pinned = history.pinned.and(Some(version));
            for (later, entry) in history.models.range_mut(version..) {
                let reason = entry.withdrawn.take().unwrap_or_else(|| format!("rolled back to {version}"));
                entry.withdrawn = (*later > version).then_some(reason);
            }
        })
    }
}
