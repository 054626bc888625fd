//! Which vehicles belong in a fleet: those that are like its first one.

use std::sync::{Mutex, MutexGuard, PoisonError};

use dmrac_control::Model;
use dmrac_control::adaptation::origin::Origin;

#[derive(Default)]
struct Known {
    vehicles: Option<Origin>,
    /// What the served model says of itself, if there is one. It decides until a vehicle has joined.
    model: Option<Option<Origin>>,
}

#[derive(Default)]
pub(super) struct Membership(Mutex<Known>);

pub enum Admission {
    Alike,
    /// The fleet's model does not say what it was learned on, so the fleet now counts as this vehicle's kind.
    Presumed,
    /// The fleet is for vehicles like this one instead.
    Unlike(Origin),
}

impl Membership {
    pub fn new(vehicles: Option<Origin>) -> Self {
        Self(Known { vehicles, model: None }.into())
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn origin(&self) -> Option<Origin> {
        self.known().vehicles.clone()
    }

    pub fn serve(&self, model: Option<Model>) {
        self.known().model = model.map(|model| model.origin);
    }

    pub fn admit(&self, vehicle: &Origin) -> Admission {
        let mut known = self.known();
        let admission = match (&known.vehicles, &known.model) {
            (Some(own), _) if !own.is_like(vehicle) => return Admission::Unlike(own.clone()),
            (None, Some(Some(learned))) if !learned.suits(vehicle) => return Admission::Unlike(learned.clone()),
            (None, Some(None)) => Admission::Presumed,
            _ => Admission::Alike,
        };
        known.vehicles.get_or_insert_with(|| vehicle.clone());
        admission
    }
}
