//! Tests that the control loop and the model manager work inside another program, without a network.

use dmrac_onboard::{Configuration, ControlLoop, Event, Offer, Outcome, controller_and_manager};
use dmrac_proto::model_file;
use dmrac_settings::{Document, Kind};
use dmrac_sim_bridge::Simulation;

const MODEL: &[u8] = include_bytes!("../../tests/stored/1/fleet/model-000001.safetensors");

#[test]
fn samples_go_out_and_a_model_comes_in_and_is_withdrawn_as_plain_values() {
    let mut scenario = Document::load(Kind::Scenario, "hummingbird").unwrap();
    scenario.table.remove("limits");
    let config = Configuration::read(scenario.split_off("controller").unwrap()).unwrap().control;
    let mut simulation = Simulation::new(&scenario.read().unwrap(), &config, 0).unwrap();
    let (controller, mut manager) = controller_and_manager(&config, None).unwrap();
    let (mut control_loop, _handle) = ControlLoop::new(controller);

    let version = model_file::decode(MODEL).unwrap().version;
    let offers = [
        Offer::default(),
        Offer { model: MODEL.to_vec(), pinned: true, withdrawn: Vec::new() },
        Offer { withdrawn: vec![version], ..Offer::default() },
    ];
    let (mut samples, mut decisions, mut model_in_use) = (0, Vec::new(), None);
    let models_in_use = offers.map(|offer| {
        manager.receive(offer).unwrap();
        for _ in 0..490 {
            let (stamp, input) = simulation.measure().unwrap();
            simulation.command(&control_loop.tick(stamp, &input).unwrap()).unwrap();
            simulation.advance();
            manager.poll(|event| match event {
                Event::Tick(record) => model_in_use = record.model,
                Event::Sample(_) => samples += 1,
                Event::Decided(decision) => decisions.push((decision.outcome, decision.version)),
                _ => {}
            });
        }
        model_in_use
    });
    assert_eq!(models_in_use, [None, Some(version), None]);
    assert_eq!(decisions, [(Outcome::Taken, Some(version)), (Outcome::Taken, None)]);
    assert!(samples > 200 && !simulation.score().crashed, "{samples} samples");
}

#[test]
fn the_embeddable_modules_use_no_network_runtime_or_wire_type() {
    let sources = [
        include_str!("../src/realtime/control_loop.rs"),
        include_str!("../src/realtime/queued_controller.rs"),
        include_str!("../src/background/events.rs"),
        include_str!("../src/background/model_manager.rs"),
    ];
    for line in sources.iter().flat_map(|source| source.lines()) {
        for forbidden in ["tonic::", "tokio::", "prost::", "v1::", "::v1", "::net", "::thread", "link::"] {
            assert!(!line.contains(forbidden), "{line}");
        }
    }
}
