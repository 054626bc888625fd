//! Decides which vehicles belong in a fleet: those whose airframe is like that of its first vehicle.

use std::sync::{Mutex, MutexGuard, PoisonError};

use dmrac_control::Model;
use dmrac_control::adaptation::origin::Origin;

#[derive(Default)]
struct Known {
    /// The origin of the first vehicle that stated one.
    vehicles: Option<Origin>,
    /// `None` if no model is served, and otherwise the origin that the model records. It decides until a vehicle joins.
    model: Option<Option<Origin>>,
}

#[derive(Default)]
pub(super) struct Membership(Mutex<Known>);

pub enum Admission {
    /// The vehicle is like those of the fleet.
    Alike,
    /// The fleet's model records no origin, so the fleet adopts this vehicle's.
    Presumed,
    /// The vehicle does not belong, because the fleet has this other origin.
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

    pub fn set_served_model(&self, model: Option<Model>) {
        self.known().model = model.map(|model| model.origin);
    }

    /// The first vehicle that is admitted sets the fleet's origin.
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
