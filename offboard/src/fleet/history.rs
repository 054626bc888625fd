//! A fleet's history of models: which one is served, which were withdrawn, and which are kept. The service stores it in
//! the file `ledger`, so the names of its fields are fixed.

use std::collections::BTreeMap;
use std::sync::Arc;

use dmrac_control::Spec;
use dmrac_control::adaptation::origin::Origin;
use dmrac_proto::v1::{self, verdict::Opinion};
use serde::{Deserialize, Serialize};

/// This many of the newest versions are all kept. Of the older ones, half this many are kept for each doubling of age,
/// so the number of files grows only with the logarithm of the number of versions.
const RECENT: u64 = 16;
/// A majority of the flying vehicles can have a model withdrawn. In a large fleet this many are enough, so that a
/// harmful model does not have to reach half of the vehicles first.
const QUORUM: usize = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    /// When it was published, in seconds since 1970.
    pub published: u64,
    /// Its held-out loss, unless it was imported.
    pub loss: Option<f64>,
    /// Why it was withdrawn, if it was.
    pub withdrawn: Option<String>,
    /// The number of vehicles that gave each [`Opinion`].
    tally: [u32; 4],
    /// Each vehicle's latest opinion, so that it counts only once.
    #[serde(skip)]
    opinions: BTreeMap<Arc<str>, Opinion>,
}

impl Entry {
    pub fn new(published: u64, loss: Option<f64>) -> Self {
        Self { published, loss, ..Self::default() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    pub spec: Spec,
    /// The origin of the first vehicle that stated one.
    #[serde(default)]
    pub origin: Option<Origin>,
    /// The highest version number so far. No number is ever used twice.
    pub highest: u64,
    pub pinned: Option<u64>,
    pub models: BTreeMap<u64, Entry>,
}

impl History {
    pub fn new(spec: Spec) -> Self {
        Self { spec, origin: None, highest: 0, pinned: None, models: BTreeMap::new() }
    }

    /// The newest version before `end` that is not withdrawn.
    pub fn valid_before(&self, end: u64) -> Option<u64> {
        self.models.range(..end).rfind(|(_, entry)| entry.withdrawn.is_none()).map(|(version, _)| *version)
    }

    /// The newest version that is not withdrawn, from which training continues.
    pub fn newest(&self) -> Option<u64> {
        self.valid_before(u64::MAX)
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

    /// Forgets the versions that are no longer kept, and returns them. The pinned one, and the newest two that
    /// are not withdrawn, are always kept.
    pub fn prune(&mut self) -> Vec<u64> {
        let needed = [self.pinned, self.newest(), self.newest().and_then(|newest| self.valid_before(newest))];
        let age = |version: u64| self.highest - version;
        for (_, entry) in self.models.iter_mut().filter(|(version, _)| age(**version) >= RECENT) {
            entry.opinions.clear();
        }
        // A version that is a multiple of 2ⁿ is kept until it is 2ⁿ times `RECENT` versions old.
        let expired = |version: u64| {
            age(version) / RECENT >= 1 << version.trailing_zeros().min(63) && !needed.contains(&Some(version))
        };
        self.models.extract_if(.., |version, _| expired(*version)).map(|(version, _)| version).collect()
    }

    /// Counts a trusted vehicle's verdict on a model, where `flying` trusted vehicles are in flight. Returns whether
    /// the model was withdrawn because of it.
    pub fn count_verdict(&mut self, vehicle: &Arc<str>, verdict: &v1::Verdict, flying: usize) -> bool {
        let recent = self.highest.saturating_sub(verdict.version) < RECENT || self.served() == Some(verdict.version);
        let Some(entry) = self.models.get_mut(&verdict.version).filter(|_| recent) else { return false };
        if let Some(before) = entry.opinions.insert(vehicle.clone(), verdict.opinion()) {
            entry.tally[before as usize] -= 1;
        }
        entry.tally[verdict.opinion() as usize] += 1;
        // Only the opinions since the service started decide, because the stored tally could count a vehicle twice.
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

    pub fn releases(&self) -> Vec<v1::Release> {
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

    fn history(versions: u64, pinned: Option<u64>) -> History {
        let spec = Spec { inputs: Vec::new(), channels: Vec::new(), labels: Labels::Measured, bayesian: true };
        let mut history = History { pinned, ..History::new(spec) };
        for version in 1..=versions {
            history.highest = version;
            history.models.insert(version, Entry::default());
            history.prune();
        }
        history
    }

    fn verdict_withdraws(history: &mut History, vehicle: &str, opinion: Opinion) -> bool {
        history.count_verdict(&vehicle.into(), &v1::Verdict { version: 3, opinion: opinion.into() }, 5)
    }

    #[test]
    fn pruning_keeps_few_models_of_every_age_and_the_pinned_one() {
        let history = history(20_000, Some(7));
        assert!(history.models.len() < 120 && history.models.contains_key(&7));
        for age in [10, 100, 1000, 10_000] {
            assert!(history.models.range(20_000 - age..20_000 - age / 2).count() >= 4, "at age {age}");
        }
    }

    #[test]
    fn it_takes_a_majority_to_withdraw_a_model() {
        let mut history = history(3, None);
        assert!(!(0..20).any(|_| verdict_withdraws(&mut history, "repeater", Opinion::Harmed)));
        assert!(!["a", "b", "c"].iter().any(|name| verdict_withdraws(&mut history, name, Opinion::Taken)));
        assert!(!verdict_withdraws(&mut history, "d", Opinion::Rejected) && history.served() == Some(3));
        assert!(verdict_withdraws(&mut history, "a", Opinion::Harmed) && history.served() == Some(2));
        assert_eq!((history.withdrawn(), history.models[&3].tally), (vec![3], [2, 0, 1, 2]));
    }

    #[test]
    fn vehicles_cannot_withdraw_a_pinned_model() {
        let mut history = history(4, Some(3));
        assert!(!["a", "b", "c", "d"].iter().any(|name| verdict_withdraws(&mut history, name, Opinion::Harmed)));
        assert_eq!(history.served(), Some(3));
    }
}
