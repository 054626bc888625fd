//! A vehicle's real uplink, sending the samples of a simulated flight.

use std::sync::LazyLock;

use dmrac_control::Spec;
use dmrac_control::adaptation::label::{PERIOD, Sample};
use dmrac_control::status::{Phase, Status};
use dmrac_lab::Scenario;
use dmrac_lab::flight::ScenarioRun;
use dmrac_onboard::Uplink;
use dmrac_proto::client::endpoint;
use dmrac_proto::{model_file, v1};

pub const FLEET: &str = "multirotor-predictive";

/// Two minutes in the fan: the specification, the samples, and the last model.
pub static FLIGHT: LazyLock<(Spec, Vec<Sample>, Vec<u8>)> = LazyLock::new(|| {
    let scenario = Scenario::load("fan", &|document| document.assign("seconds=120")).unwrap();
    let (mut run, mut samples) = (ScenarioRun::new(&scenario, 0, false).unwrap(), Vec::new());
    run.fly(|_, sample| samples.push(sample.clone())).unwrap();
    let model = run.flights().unwrap().swap_remove(0).model.unwrap();
    (model_file::decode(&model).unwrap().spec, samples, model)
});

pub fn hello(name: &str) -> v1::Hello {
    v1::Hello { vehicle: name.into(), fleet: FLEET.into(), spec: Some((&FLIGHT.0).into()), origin: None }
}

pub struct Talker {
    pub uplink: Uplink,
    sent: usize,
    pub offer: Option<v1::Offer>,
}

impl Talker {
    /// It begins `first` samples into the flight.
    pub fn new(uplink: Uplink, first: usize) -> Self {
        let status = Status { phase: Phase::Mission, ..Status::default() };
        uplink.report(v1::Condition { status: Some(status.into()), ..Default::default() });
        Self { uplink, sent: first, offer: None }
    }

    pub fn start(url: &str, name: &str) -> Self {
        let first = 37 * name.bytes().map(usize::from).sum::<usize>();
        Self::new(Uplink::start(endpoint(url, None, FLEET).unwrap(), hello(name)).unwrap(), first)
    }

    pub fn next_sample(&mut self) -> Sample {
        self.sent += 1;
        Sample { t: self.sent as f64 * PERIOD, ..FLIGHT.1[self.sent % FLIGHT.1.len()].clone() }
    }

    pub fn talk(&mut self) {
        let sample = self.next_sample();
        self.uplink.send(sample);
    }

    /// The version that it was last offered, or 0.
    pub fn version(&mut self) -> u64 {
        self.offer = self.uplink.take_offer().or(self.offer.take());
        let file = self.offer.as_ref().map(|offer| &offer.model).filter(|file| !file.is_empty());
        file.map_or(0, |file| model_file::decode(file).unwrap().version)
    }

    /// Talks until it is offered a version above this one, and returns that.
    pub fn earn_more_than(&mut self, version: u64) -> u64 {
        super::binary::wait_until("a newer model came", || {
            self.talk();
            self.version() > version
        });
        self.version()
    }
}
