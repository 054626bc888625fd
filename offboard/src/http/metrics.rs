//! The fleets' status as Prometheus metrics.

use std::sync::atomic::AtomicU64;

use dmrac_proto::v1::{Fleet, Vehicle};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, its help, and how to read it.
type Metric<Of, Value> = (&'static str, &'static str, fn(&Of) -> Value);
type Labels = Vec<(&'static str, String)>;

const COUNTERS: [Metric<Fleet, u64>; 2] = [
    ("samples", "Samples received", |fleet| fleet.samples),
    ("training_steps", "Steps of training", |fleet| fleet.training_steps),
];
const OF_FLEETS: [Metric<Fleet, Option<f64>>; 9] = [
    ("model_version", "The version that is served, or 0", |fleet| Some(fleet.model_version as f64)),
    ("model_pinned", "Whether it is pinned", |fleet| Some(fleet.pinned.into())),
    ("models_withdrawn", "Withdrawn versions among those kept", |fleet| {
        Some(fleet.history.iter().filter(|release| release.withdrawn.is_some()).count() as f64)
    }),
    ("vehicles", "Connected vehicles", |fleet| Some(fleet.vehicles.iter().filter(|one| one.connected).count() as f64)),
    ("buffer_samples", "Samples in the buffer", |fleet| Some(fleet.buffered as f64)),
    ("buffer_capacity", "The most that it holds", |fleet| Some(fleet.capacity as f64)),
    ("loss", "Held-out loss in the last round", |fleet| fleet.loss),
    ("trouble", "Whether storing or training is failing", |fleet| Some(fleet.trouble.is_some().into())),
    ("damaged_files", "Files that were set aside", |fleet| Some(fleet.damaged.len() as f64)),
];
const OF_VEHICLES: [Metric<Vehicle, f64>; 4] = [
    ("vehicle_tracking_error", "RMS over a second, in metres or the plant's unit", |one| one.tracking_error),
    ("vehicle_link_age_seconds", "Since its last message", |one| one.link_age),
    ("vehicle_weight", "Of its samples; at 0 they are set aside", |one| one.weight),
    ("vehicle_model_version", "The version that it flies, or 0", |one| one.model_version.unwrap_or(0) as f64),
];

fn gauges(values: impl Iterator<Item = (Labels, f64)>) -> Family<Labels, Gauge<f64, AtomicU64>> {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    values.for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
    family
}

/// Names hold only letters, digits and `-_.`, so none can break out of its label.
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
