//! A fleet's history of models: which one is served, which were withdrawn, and which are kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use dmrac_control::Spec;
use dmrac_control::adaptation::origin::Origin;
use dmrac_proto::v1::{self, verdict::Opinion};
use serde::{Deserialize, Serialize};

/// The newest so many versions are all kept. Before them, half as many of each doubling of age.
const RECENT: u64 = 16;
/// A majority of the flying vehicles can withdraw a model, and in a large fleet so can this many.
const QUORUM: usize = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// Seconds since 1970.
    pub published: u64,
    pub loss: Option<f64>,
    pub withdrawn: Option<String>,
    /// By [`Opinion`].
    tally: [u32; 4],
    /// Each vehicle counts once, with its last word.
    #[serde(skip)]
    opinions: BTreeMap<Arc<str>, Opinion>,
}

impl Entry {
    pub fn new(published: u64, loss: Option<f64>) -> Self {
        Self { published, loss, ..Self::default() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ledger {
    pub spec: Spec,
    /// That of the first vehicle that stated one.
    #[serde(default)]
    pub origin: Option<Origin>,
    /// No version up to this one is ever used again.
    pub highest: u64,
    pub pinned: Option<u64>,
    pub models: BTreeMap<u64, Entry>,
}

impl Ledger {
    pub fn new(spec: Spec) -> Self {
        Self { spec, origin: None, highest: 0, pinned: None, models: BTreeMap::new() }
    }

    /// The newest version before `end` that stands.
    pub fn sound_before(&self, end: u64) -> Option<u64> {
        self.models.range(..end).rfind(|(_, entry)| entry.withdrawn.is_none()).map(|(version, _)| *version)
    }

    /// The version that training goes on from.
    pub fn newest(&self) -> Option<u64> {
        self.sound_before(u64::MAX)
    }

    pub fn served(&self) -> Option<u64> {
        self.pinned.or(self.newest())
    }

    pub fn withdrawn(&self) -> Vec<u64> {
        self.models.iter().filter(|(_, entry)| entry.withdrawn.is_some()).map(|(version, _)| *version).collect()
    }

    pub fn forget(&mut self, version: u64) {
        self.models.remove(&version);
        self.pinned.take_if(|pinned| *pinned == version);
    }

    /// Forgets the versions that are no longer kept, and returns them. The newest two that stand are always kept.
    pub fn prune(&mut self) -> Vec<u64> {
        let needed = [self.pinned, self.newest(), self.newest().and_then(|newest| self.sound_before(newest))];
        let age = |version: u64| self.highest - version;
        for (_, entry) in self.models.iter_mut().filter(|(version, _)| age(**version) >= RECENT) {
            entry.opinions.clear();
        }
        let spare = |version: u64| {
            age(version) / RECENT >= 1 << version.trailing_zeros().min(63) && !needed.contains(&Some(version))
        };
        self.models.extract_if(.., |version, _| spare(*version)).map(|(version, _)| version).collect()
    }

    /// Counts what a trusted vehicle says, of `flying` such vehicles. Returns whether that withdrew the model.
    pub fn hear(&mut self, vehicle: &Arc<str>, verdict: &v1::Verdict, flying: usize) -> bool {
        let recent = self.highest.saturating_sub(verdict.version) < RECENT || self.served() == Some(verdict.version);
        let Some(entry) = self.models.get_mut(&verdict.version).filter(|_| recent) else { return false };
        if let Some(before) = entry.opinions.insert(vehicle.clone(), verdict.opinion()) {
            entry.tally[before as usize] -= 1;
        }
        entry.tally[verdict.opinion() as usize] += 1;
        // Only this run's votes decide, so that no vehicle counts twice across a restart.
        let count = |wanted: &[Opinion]| entry.opinions.values().filter(|opinion| wanted.contains(opinion)).count();
        let complaints = [Opinion::Rejected, Opinion::Harmed];
        if !complaints.contains(&verdict.opinion()) || entry.withdrawn.is_some() || self.pinned == Some(verdict.version)
        {
            return false;
        }
        let against = count(&complaints);
        if against >= QUORUM.min(flying / 2 + 1) && against > count(&[Opinion::Taken]) {
            entry.withdrawn = Some(format!("{against} vehicle(s) rejected it or were harmed by it"));
        }
        entry.withdrawn.is_some()
    }

    pub fn history(&self) -> Vec<v1::Release> {
        let release = |(version, entry): (&u64, &Entry)| {
            let [taken, declined, rejected, harmed] = entry.tally;
            let Entry { published, loss, .. } = *entry;
            let withdrawn = entry.withdrawn.clone();
            v1::Release { version: *version, published, loss, taken, declined, rejected, harmed, withdrawn }
        };
        self.models.iter().map(release).collect()
    }
}

#[cfg(test)]
mod tests {
    use dmrac_control::adaptation::spec::Labels;

    use super::*;

    fn ledger(versions: u64, pinned: Option<u64>) -> Ledger {
        let spec = Spec { inputs: Vec::new(), channels: Vec::new(), labels: Labels::Measured, bayesian: true };
        let mut ledger = Ledger { pinned, ..Ledger::new(spec) };
        for version in 1..=versions {
            ledger.highest = version;
            ledger.models.insert(version, Entry::default());
            ledger.prune();
        }
        ledger
    }

    fn says(ledger: &mut Ledger, vehicle: &str, opinion: Opinion) -> bool {
        ledger.hear(&vehicle.into(), &v1::Verdict { version: 3, opinion: opinion.into() }, 5)
    }

    #[test]
    fn pruning_keeps_few_models_of_every_age_and_the_pinned_one() {
        let ledger = ledger(20_000, Some(7));
        assert!(ledger.models.len() < 120 && ledger.models.contains_key(&7));
        for age in [10, 100, 1000, 10_000] {
            assert!(ledger.models.range(20_000 - age..20_000 - age / 2).count() >= 4, "at age {age}");
        }
    }

    #[test]
    fn it_takes_a_majority_to_withdraw_a_model() {
        let mut ledger = ledger(3, None);
        assert!(!(0..20).any(|_| says(&mut ledger, "loud", Opinion::Harmed)));
        assert!(!["a", "b", "c"].iter().any(|name| says(&mut ledger, name, Opinion::Taken)));
        assert!(!says(&mut ledger, "d", Opinion::Rejected) && ledger.served() == Some(3));
        assert!(says(&mut ledger, "a", Opinion::Harmed) && ledger.served() == Some(2));
        assert_eq!((ledger.withdrawn(), ledger.models[&3].tally), (vec![3], [2, 0, 1, 2]));
    }

    #[test]
    fn vehicles_cannot_withdraw_a_pinned_model() {
        let mut ledger = ledger(4, Some(3));
        assert!(!["a", "b", "c", "d"].iter().any(|name| says(&mut ledger, name, Opinion::Harmed)));
        assert_eq!(ledger.served(), Some(3));
    }
}
