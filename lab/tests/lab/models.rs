//! Model files, and how a vehicle takes them.

use std::sync::LazyLock;

use dmrac_control::Controller;
use dmrac_onboard::{Event, ModelManager, Offer, Opinion, QueuedController, controller_and_manager};
use dmrac_proto::model_file::{decode, encode};
use dmrac_sim_bridge::Simulation;

use crate::{SHORT, flight, scenario};

pub static FAN_MODEL: LazyLock<Vec<u8>> = LazyLock::new(|| flight("fan", &[]).model.unwrap());
pub static WINDY_MODEL: LazyLock<Vec<u8>> =
    LazyLock::new(|| flight("hummingbird", &["wind.velocity=[9,0,0]", "start=[0,0,1]"]).model.unwrap());

/// A model whose prior is sure of a large force that is not there.
pub fn harmful_model(size: f64) -> dmrac_control::Model {
    let mut model = decode(&FAN_MODEL).unwrap();
    model.mean.layers[0].values.iter_mut().for_each(|weight| *weight *= 6.0);
    (model.draws, model.prior.mean) = (Vec::new(), model.prior.mean.map(|weight| weight.signum() * size));
    model.prior.covariance.iter_mut().for_each(|covariance| covariance.fill(0.0));
    model
}

struct Rig {
    simulation: Simulation,
    controller: QueuedController,
    manager: ModelManager,
    commands: Vec<Vec<f64>>,
    installed: Vec<f64>,
    opinions: Vec<Opinion>,
}

impl Rig {
    fn new(name: &str, changes: &[&str]) -> Self {
        let scenario = scenario(name, changes);
        let (controller, manager) = controller_and_manager(&scenario.vehicles[0].controller.control, None).unwrap();
        let simulation = scenario.simulations(5).next().unwrap().unwrap();
        Self { simulation, controller, manager, commands: Vec::new(), installed: Vec::new(), opinions: Vec::new() }
    }

    fn fly(&mut self, ticks: usize) {
        for _ in 0..ticks {
            let (stamp, input) = self.simulation.measure().unwrap();
            let command = self.controller.tick(stamp, &input).unwrap();
            self.simulation.command(&command).unwrap();
            self.simulation.advance();
            self.commands.push(command.values().to_vec());
            self.manager.poll(|event| match event {
                Event::Installed { stamp, .. } => self.installed.push(stamp),
                Event::Verdict(verdict) => self.opinions.push(verdict.opinion),
                _ => {}
            });
        }
    }
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

#[test]
fn a_swap_moves_the_command_by_less_than_one_ticks_normal_change() {
    for name in ["fan", "wing-rock"] {
        for law in ["predictive", "dmrac", "s-dmrac", "neural-fly"].map(|law| format!("controller.law={law}")) {
            let [mut swapped, mut twin] = [(); 2].map(|()| Rig::new(name, &[&law]));
            swapped.fly(1200);
            swapped.manager.offer(&flight(name, &[&law]).model.unwrap()).unwrap();
            swapped.fly(60);
            twin.fly(1260);
            assert_eq!(swapped.installed.len(), 1, "{law} on {name}");

            let changes: Vec<f64> = twin.commands[1000..].windows(2).map(|pair| distance(&pair[0], &pair[1])).collect();
            let normal = (changes.iter().map(|change| change * change).sum::<f64>() / changes.len() as f64).sqrt();
            // What the swap adds to the command, on each tick of the fade.
            let added: Vec<Vec<f64>> = (swapped.commands[1199..].iter().zip(&twin.commands[1199..]))
                .map(|(swapped, twin)| swapped.iter().zip(twin).map(|(a, b)| a - b).collect())
                .collect();
            let bump = added[..12].windows(2).map(|pair| distance(&pair[0], &pair[1])).fold(0.0, f64::max);
            assert!(bump > 0.0 && bump < normal, "{law} on {name}: {bump} against {normal}");
        }
    }
}

#[test]
fn a_model_survives_a_round_trip_and_no_damage_goes_unseen() {
    let file = &*FAN_MODEL;
    let model = decode(file).unwrap();
    assert!(encode(&model).unwrap() == *file);
    for at in (0..file.len()).step_by(7) {
        let mut damaged = file.clone();
        damaged[at] ^= 1 << (at % 8);
        assert!(decode(&damaged).ok().is_none_or(|read| read == model), "a flip in byte {at} went unseen");
        assert!(decode(&file[..at]).is_err());
    }
}

#[test]
fn a_later_format_is_named() {
    let mut file = FAN_MODEL.clone();
    let at = file.windows(10).position(|window| window == br#"format\":1"#).unwrap();
    file[at + 9] = b'2';
    assert!(decode(&file).unwrap_err().to_string().contains("format version 2"));
}

#[test]
fn a_corrupt_or_mismatched_model_changes_nothing() {
    let [mut pestered, mut twin] = [(); 2].map(|()| Rig::new("fan", &[]));
    for rig in [&mut pestered, &mut twin] {
        rig.manager.offer(&FAN_MODEL).unwrap();
        rig.fly(300);
    }
    let mut corrupt = FAN_MODEL.clone();
    *corrupt.last_mut().unwrap() ^= 1;
    let foreign = flight("wing-rock", &SHORT).model.unwrap();
    for (file, cause) in [(&corrupt[..], "checksum"), (&foreign, "its inputs are"), (b"?", "safetensors")] {
        let refusal = format!("{:#}", pestered.manager.offer(file).unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
    pestered.fly(300);
    twin.fly(300);
    assert!(pestered.commands == twin.commands && pestered.installed.len() == 1);
}

#[test]
fn a_model_that_predicts_worse_is_declined_and_swaps_keep_their_distance() {
    let mut rig = Rig::new("fan", &[]);
    let mut model = decode(&FAN_MODEL).unwrap();
    for _ in 0..60 {
        model.version += 1;
        rig.manager.offer(&encode(&model).unwrap()).unwrap();
        rig.fly(20);
    }
    assert!(
        rig.installed.len() > 5 && rig.installed.windows(2).all(|pair| pair[1] - pair[0] > 1.49),
        "{:?}",
        rig.installed
    );
    rig.fly(200);

    let installed = rig.installed.len();
    model.mean.layers[0].values.reverse();
    rig.manager.offer(&encode(&model).unwrap()).unwrap();
    rig.fly(200);
    assert!(rig.installed.len() == installed && rig.opinions.last() != Some(&Opinion::Taken));
}

#[test]
fn a_pin_or_a_withdrawal_outranks_the_vehicles_own_judgement() {
    let mut rig = Rig::new("fan", &[]);
    let (good, mut poor) = (decode(&FAN_MODEL).unwrap(), decode(&FAN_MODEL).unwrap());
    poor.version += 1;
    poor.mean.layers[0].values.reverse();
    let offer = |model| Offer { model: encode(model).unwrap(), ..Offer::default() };
    let steps = [
        (offer(&good), Some(good.version)),
        (offer(&poor), Some(good.version)),
        (Offer { pinned: true, ..offer(&poor) }, Some(poor.version)),
        (offer(&good), Some(good.version)),
        (Offer::default(), Some(good.version)),
        (Offer { withdrawn: vec![good.version], ..Offer::default() }, None),
    ];
    for (step, (offer, flown)) in steps.into_iter().enumerate() {
        rig.manager.receive(offer).unwrap();
        rig.fly(500);
        assert_eq!(rig.controller.controller.adaptive().version, flown, "at step {step}");
    }
}

#[test]
fn a_model_that_does_harm_is_reported() {
    let mut rig = Rig::new("fan", &[]);
    rig.manager.offer(&encode(&harmful_model(5.0)).unwrap()).unwrap();
    rig.fly(300);
    assert_eq!(rig.opinions, [Opinion::Taken, Opinion::Harmed]);
}

#[test]
fn frozen_a_stored_model_is_a_fixed_function_that_still_helps() {
    let frozen = scenario("fan", &["controller.adaptation.freeze=all"]);
    let error = |model| {
        let mut scenario = frozen.clone();
        scenario.vehicles[0].controller.model = model;
        let outcome = dmrac_lab::flight::fly(&scenario, 1, false).unwrap().swap_remove(0).outcome;
        assert_eq!(outcome.models_installed, 0);
        outcome.score.rms_error
    };
    assert!(error(decode(&FAN_MODEL).ok()) < 0.4 * error(None));

    let (mut controller, _) = Controller::new(&frozen.vehicles[0].controller.control, None).unwrap();
    let mut simulation = frozen.simulations(0).next().unwrap().unwrap();
    for _ in 0..100 {
        let (stamp, input) = simulation.measure().unwrap();
        assert!(controller.tick(stamp, &input).unwrap().observation.estimate.iter().all(|estimate| *estimate == 0.0));
        simulation.advance();
    }
}
