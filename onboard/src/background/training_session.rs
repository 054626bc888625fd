//! Connects one controller's model manager to the training service and to the model cache. Each new flight and each
//! change of law begins a new session.

use anyhow::Result;
use dmrac_control::math::low_pass::smoothing_factor;
use dmrac_proto::{client, v1};

use super::events::{Event, Offer, Opinion, Outcome, Verdict};
use super::model_cache::{CacheFile, ModelCache};
use super::model_manager::{ModelManager, controller_and_manager};
use super::uplink::Uplink;
use crate::configuration::Configuration;
use crate::realtime::{QueuedController, Record};

/// The bandwidth of the filter on the squared tracking error, rad/s. The service only displays that error, and an
/// average over about a second is steady enough to read.
const ERROR_BANDWIDTH: f64 = 1.0;

/// A running RMS of the tracking error.
struct RmsError {
    mean_square: f64,
    last_stamp: f64,
}

impl RmsError {
    fn update(&mut self, record: &Record) -> f64 {
        let weight = smoothing_factor(ERROR_BANDWIDTH, record.stamp - self.last_stamp);
        self.mean_square += weight * (record.error.powi(2) - self.mean_square);
        self.last_stamp = record.stamp;
        self.mean_square.sqrt()
    }
}

pub(super) struct TrainingSession {
    pub manager: ModelManager,
    /// `None` if no service is configured, or the law does not learn features.
    service: Option<(Uplink, ModelCache)>,
    tracking_error: RmsError,
}

impl TrainingSession {
    /// Builds a controller and its session. It also returns the configuration with the model that the controller
    /// really starts with, which may come from the cache.
    pub fn begin(mut configuration: Configuration) -> Result<(QueuedController, Self, Configuration)> {
        let origin = configuration.origin()?;
        let Configuration { control, onboard, model, credentials, .. } = &mut configuration;
        let required_origin = (!onboard.accept_unlike).then(|| origin.clone());
        model.take_if(|model| {
            let origins = model.origin.as_ref().zip(required_origin.as_ref());
            origins.is_some_and(|(learned_on, vehicle)| !learned_on.suits(vehicle))
        });
        let fleet = onboard.fleet(control)?;
        let folder = onboard.data.join("models").join(&fleet);
        let cache_file = CacheFile::find(&folder, &onboard.name, required_origin.as_ref());
        let starts_from_cache = onboard.offboard.is_some() && model.is_none();
        if starts_from_cache {
            *model = cache_file.load(control);
        }

        let (controller, mut manager) = controller_and_manager(control, model.clone())?;
        if starts_from_cache {
            manager.note_initial_model_from_learner();
        }
        if let Some(vehicle) = &required_origin {
            manager.require_origin(vehicle.clone());
        }
        let connect = |url: &String| {
            let endpoint = client::endpoint(url, credentials.as_ref(), &fleet)?;
            let spec = Some((&manager.factory().spec).into());
            let hello =
                v1::Hello { vehicle: onboard.name.clone(), fleet, spec, origin: required_origin.map(Into::into) };
            anyhow::Ok((Uplink::start(endpoint, hello)?, ModelCache::start(cache_file, origin)?))
        };
        let service = onboard.offboard.as_ref().filter(|_| manager.is_training()).map(connect).transpose()?;
        let tracking_error = RmsError { mean_square: 0.0, last_stamp: f64::MIN };
        Ok((controller, Self { manager, service, tracking_error }, configuration))
    }

    /// Stops talking to the service, and stops writing the cache.
    pub fn disconnect(&mut self) {
        self.service = None;
    }

    /// Passes the service's newest offer to the manager. An error says why the manager refused it.
    pub fn receive_offer(&mut self) -> Result<()> {
        let offer = self.service.as_mut().and_then(|(uplink, _)| uplink.take_offer());
        offer.map_or(Ok(()), |offer| self.manager.receive(offer.into()))
    }

    /// Polls the manager, and passes its events to `report`, the service and the cache.
    pub fn poll(&mut self, mut report: impl FnMut(&Event)) {
        let Self { manager, service, tracking_error } = self;
        manager.poll(|event| {
            report(&event);
            let Some((uplink, cache)) = service else { return };
            match event {
                Event::Tick(record) => uplink.report(v1::Condition {
                    status: Some(record.status.into()),
                    model: record.model,
                    tracking_error: tracking_error.update(record),
                }),
                Event::Sample(sample) => uplink.send(sample.clone()),
                Event::Verdict(verdict) => uplink.send_verdict(verdict.into()),
                Event::Decided(decision) if decision.outcome == Outcome::Taken => cache.store(&decision.model),
                _ => {}
            }
        });
    }
}

impl From<v1::Offer> for Offer {
    fn from(v1::Offer { model, pinned, withdrawn }: v1::Offer) -> Self {
        Self { model: model.into(), pinned, withdrawn }
    }
}

impl From<Verdict> for v1::Verdict {
    fn from(Verdict { version, opinion }: Verdict) -> Self {
        let opinion = match opinion {
            Opinion::Taken => v1::verdict::Opinion::Taken,
            Opinion::Declined => v1::verdict::Opinion::Declined,
            Opinion::Rejected => v1::verdict::Opinion::Rejected,
            Opinion::Harmed => v1::verdict::Opinion::Harmed,
        };
        Self { version, opinion: opinion.into() }
    }
}
