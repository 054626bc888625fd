//! The fleets' status as Prometheus metrics.

use std::sync::atomic::AtomicU64;

use dmrac_proto::v1::{Fleet, Vehicle};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric's name, its help text, and the function that reads its value.
type Metric<Of, Value> = (&'static str, &'static str, fn(&Of) -> Value);
type Labels = Vec<(&'static str, String)>;

const COUNTERS: [Metric<Fleet, u64>; 2] = [
    ("samples", "Samples received from the fleet's vehicles", |fleet| fleet.samples),
    ("training_steps", "Training steps taken", |fleet| fleet.training_steps),
];
const OF_FLEETS: [Metric<Fleet, Option<f64>>; 9] = [
    ("model_version", "The version of the model that is served, or 0 if there is none", |fleet| {
        Some(fleet.model_version as f64)
    }),
    ("model_pinned", "1 if an operator has pinned the served model", |fleet| Some(fleet.pinned.into())),
    ("models_withdrawn", "How many of the stored models are withdrawn", |fleet| {
        Some(fleet.history.iter().filter(|release| release.withdrawn.is_some()).count() as f64)
    }),
    ("vehicles", "Connected vehicles", |fleet| Some(fleet.vehicles.iter().filter(|one| one.connected).count() as f64)),
    ("buffer_samples", "Samples in the buffer", |fleet| Some(fleet.buffered as f64)),
    ("buffer_capacity", "The most samples that the buffer can hold", |fleet| Some(fleet.capacity as f64)),
    ("loss", "The held-out loss in the last round of training", |fleet| fleet.loss),
    ("trouble", "1 while storing or training is failing", |fleet| Some(fleet.trouble.is_some().into())),
    ("damaged_files", "Damaged files in the fleet's folder", |fleet| Some(fleet.damaged.len() as f64)),
];
const OF_VEHICLES: [Metric<Vehicle, f64>; 4] = [
    ("vehicle_tracking_error", "The RMS tracking error over a second, in metres or the plant's unit", |one| {
        one.tracking_error
    }),
    ("vehicle_link_age_seconds", "The time since the vehicle's last message", |one| one.link_age),
    ("vehicle_weight", "The weight of the vehicle's samples in training; 0 means excluded", |one| one.weight),
    ("vehicle_model_version", "The version of the model that the vehicle flies, or 0 if it has none", |one| {
        one.model_version.unwrap_or(0) as f64
    }),
];

fn gauges(values: impl Iterator<Item = (Labels, f64)>) -> Family<Labels, Gauge<f64, AtomicU64>> {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    values.for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
    family
}

/// Names of fleets and vehicles hold only letters, digits and `-_.`, so they need no escaping in a label.
pub fn text(fleets: &[Fleet]) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("dmrac");
    let label = |fleet: &Fleet| ("fleet", fleet.fleet.clone());
    for (name, help, read) in COUNTERS {
        let family = Family::<Labels, Counter>::default();
        fleets.iter().for_each(|fleet| _ = family.get_or_create(&vec![label(fleet)]).inc_by(read(fleet)));
        registry.register(name, help, family);
    }
    for (name, help, read) in OF_FLEETS {
        registry.register(
            name,
            help,
            gauges(fleets.iter().filter_map(|fleet| Some((vec![label(fleet)], read(fleet)?)))),
        );
    }
    for (name, help, read) in OF_VEHICLES {
        let values = fleets.iter().flat_map(|fleet| {
            fleet.vehicles.iter().map(move |one| (vec![label(fleet), ("vehicle", one.name.clone())], read(one)))
        });
        registry.register(name, help, gauges(values));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}
