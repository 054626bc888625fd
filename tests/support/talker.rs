//! A stand-in for a vehicle. It sends the samples of a simulated flight to the service, through the real uplink.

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

/// Two minutes of the scenario `fan`: the model's specification, the samples, and the file of the last model learned.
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
    /// The first `first` samples of the flight are skipped.
    pub fn new(uplink: Uplink, first: usize) -> Self {
        let status = Status { phase: Phase::Mission, ..Status::default() };
        uplink.report(v1::Condition { status: Some(status.into()), ..Default::default() });
        Self { uplink, sent: first, offer: None }
    }

    /// Connects to the service. Each name starts at a different place in the flight, so vehicles send different data.
    pub fn start(url: &str, name: &str) -> Self {
        let first = 37 * name.bytes().map(usize::from).sum::<usize>();
        Self::new(Uplink::start(endpoint(url, None, FLEET).unwrap(), hello(name)).unwrap(), first)
    }

    pub fn next_sample(&mut self) -> Sample {
        self.sent += 1;
        Sample { t: self.sent as f64 * PERIOD, ..FLIGHT.1[self.sent % FLIGHT.1.len()].clone() }
    }

    /// Sends one sample.
    pub fn talk(&mut self) {
        let sample = self.next_sample();
        self.uplink.send(sample);
    }

    /// The version of the last model that the service offered, or 0 if it has offered none.
    pub fn version(&mut self) -> u64 {
        self.offer = self.uplink.take_offer().or(self.offer.take());
        let file = self.offer.as_ref().map(|offer| &offer.model).filter(|file| !file.is_empty());
        file.map_or(0, |file| model_file::decode(file).unwrap().version)
    }

    /// Sends samples until the service offers a model newer than `version`, and returns the new version.
    pub fn earn_more_than(&mut self, version: u64) -> u64 {
        super::binary::wait_until("a newer model came", || {
            self.talk();
            self.version() > version
        });
        self.version()
    }
}
