//! The part of the ground crew that belongs to one law and one flight: the steward, and its dealings with the service.

use anyhow::Result;
use dmrac_control::math::low_pass::smoothing_factor;
use dmrac_proto::v1::decision::Outcome;
use dmrac_proto::{client, v1};

use crate::keeper::{self, Keeper};
use crate::{Configuration, Event, ModelManager, QueuedController, Uplink, controller_and_manager};

/// The tracking error that the service is told is an RMS over about one over this, in seconds.
const ERROR_BANDWIDTH: f64 = 1.0;

pub(crate) struct Shift {
    pub steward: ModelManager,
    service: Option<(Uplink, Keeper)>,
    /// The mean squared tracking error, and when it was last brought up to date.
    error: (f64, f64),
}

impl Shift {
    /// Also returns the configuration with the model that the pilot really starts with.
    pub fn begin(mut configuration: Configuration) -> Result<(QueuedController, Self, Configuration)> {
        let origin = configuration.origin()?;
        let Configuration { control, onboard, model, credentials, .. } = &mut configuration;
        let demanded = (!onboard.accept_unlike).then(|| origin.clone());
        model.take_if(|model| {
            model.origin.as_ref().zip(demanded.as_ref()).is_some_and(|(learned, own)| !learned.suits(own))
        });
        let fleet = onboard.fleet(control)?;
        let resumes = onboard.offboard.is_some() && model.is_none();
        let folder = onboard.data.join("models").join(&fleet);
        let (path, passed_over) = keeper::find(&folder, &onboard.name, demanded.as_ref());
        if resumes {
            *model = keeper::kept(&path, passed_over, control);
        }
        let (pilot, mut steward) = controller_and_manager(control, model.clone())?;
        if resumes {
            steward.started_from_service();
        }
        demanded.iter().for_each(|own| steward.demand_origin(own.clone()));
        let connect = |url: &String| {
            let endpoint = client::endpoint(url, credentials.as_ref(), &fleet)?;
            let spec = Some((&steward.factory().spec).into());
            let hello = v1::Hello { vehicle: onboard.name.clone(), fleet, spec, origin: demanded.map(Into::into) };
            anyhow::Ok((Uplink::start(endpoint, hello)?, Keeper::start(path, origin)?))
        };
        let service = onboard.offboard.as_ref().filter(|_| steward.is_training()).map(connect).transpose()?;
        Ok((pilot, Self { steward, service, error: (0.0, f64::MIN) }, configuration))
    }

    /// Ends its dealings with the service.
    pub fn hang_up(&mut self) {
        self.service = None;
    }

    /// Passes the service's newest offer to the steward, which may refuse it.
    pub fn listen(&mut self) -> Result<()> {
        let offer = self.service.as_mut().and_then(|(uplink, _)| uplink.take_offer());
        offer.map_or(Ok(()), |offer| self.steward.receive(offer))
    }

    /// Polls the steward, and tells the service what it should know.
    pub fn poll(&mut self, mut report: impl FnMut(&Event)) {
        let Self { steward, service, error: (square, at) } = self;
        steward.poll(|event| {
            report(&event);
            let Some((uplink, keeper)) = service else { return };
            match event {
                Event::Tick(record) => {
                    *square += smoothing_factor(ERROR_BANDWIDTH, record.stamp - *at) * (record.error.powi(2) - *square);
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
