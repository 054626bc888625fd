//! The part of the ground crew that belongs to one law and one flight: the steward, and its dealings with the service.

use anyhow::Result;
use dmrac_control::blend;
use dmrac_proto::v1::decision::Outcome;
use dmrac_proto::{client, v1};

use crate::keeper::{Keeper, kept};
use crate::{Configuration, Event, Pilot, Steward, Uplink, crew};

/// The tracking error that the service is told is an RMS over about one over this, in seconds.
const ERROR_BANDWIDTH: f64 = 1.0;

pub(crate) struct Shift {
    pub steward: Steward,
    service: Option<(Uplink, Keeper)>,
    /// The mean squared tracking error, and when it was last brought up to date.
    error: (f64, f64),
}

impl Shift {
    /// Also returns the configuration with the model that the pilot really starts with.
    pub fn begin(mut configuration: Configuration) -> Result<(Pilot, Self, Configuration)> {
        let Configuration { control, onboard, model, credentials, .. } = &mut configuration;
        let fleet = onboard.fleet(control)?;
        let path = onboard.data.join("models").join(&fleet).join(format!("{}.safetensors", onboard.name));
        let resumes = onboard.offboard.is_some() && model.is_none();
        if resumes {
            *model = kept(&path, control);
        }
        let (pilot, mut steward) = crew(control, model.clone())?;
        if resumes {
            steward.started_from_service();
        }
        let connect = |url: &String| {
            let endpoint = client::endpoint(url, credentials.as_ref(), &fleet)?;
            let hello =
                v1::Hello { vehicle: onboard.name.clone(), fleet, spec: Some((&steward.blueprint().spec).into()) };
            anyhow::Ok((Uplink::start(endpoint, hello)?, Keeper::start(path)?))
        };
        let service = onboard.offboard.as_ref().filter(|_| steward.is_training()).map(connect).transpose()?;
        Ok((pilot, Self { steward, service, error: (0.0, f64::MIN) }, configuration))
    }

    /// Passes the service's newest offer to the steward, which may refuse it.
    pub fn listen(&mut self) -> Result<()> {
        let offer = self.service.as_mut().and_then(|(uplink, _)| uplink.take_offer());
        offer.map_or(Ok(()), |offer| self.steward.hear(offer))
    }

    /// Polls the steward, and tells the service what it should know.
    pub fn poll(&mut self, mut report: impl FnMut(&Event)) {
        let Self { steward, service, error: (square, at) } = self;
        steward.poll(|event| {
            report(&event);
            let Some((uplink, keeper)) = service else { return };
            match event {
                Event::Tick(record) => {
                    *square += blend(ERROR_BANDWIDTH, record.stamp - *at) * (record.error.powi(2) - *square);
                    *at = record.stamp;
                    let (status, tracking_error) = (Some(record.status.into()), square.sqrt());
                    uplink.report(v1::Condition { status, model: record.model, tracking_error });
                }
                Event::Sample(sample) => uplink.send(sample.clone()),
                Event::Verdict(verdict) => uplink.judge(verdict),
                Event::Decided(decision) if decision.outcome() == Outcome::Taken => keeper.keep(decision.model.clone()),
                _ => {}
            }
        });
    }
}
