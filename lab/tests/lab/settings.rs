//! Reading configuration files and presets.

use dmrac_lab::Scenario;
use dmrac_onboard::Configuration;
use dmrac_settings::{Document, Kind};

/// Reads this text as the controller file `mine.toml`.
fn controller(text: &str) -> anyhow::Result<Configuration> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mine.toml");
    std::fs::write(&path, text).unwrap();
    Configuration::read(Document::load(Kind::Controller, path.to_str().unwrap())?)
}

#[test]
fn every_preset_is_valid() {
    for name in Kind::Controller.presets() {
        controller(Kind::Controller.preset(name).unwrap()).unwrap();
    }
    for name in Kind::Scenario.presets().into_iter().chain(Kind::Suite.presets()) {
        assert!(!Scenario::load_all(name, &|_| Ok(())).unwrap().is_empty());
    }
    let service: dmrac_offboard::Settings = Document::load(Kind::Service, "service").unwrap().read().unwrap();
    assert_eq!(service.learner, dmrac_offboard::Settings::default().learner);
}

#[test]
fn a_wrong_configuration_names_the_file_the_key_and_the_cause() {
    let cases = [
        ("hummingbird", "multirotor.mas = 1", "multirotor.mas", "unknown key"),
        ("hummingbird", "multirotor.mass = -1", "multirotor.mass", "must be positive"),
        ("hummingbird", "multirotor.mass = nan", "multirotor.mass", "must be positive"),
        ("hummingbird", "multirotor.mass = 500", "multirotor.max_thrust", "cannot lift"),
        ("hummingbird", "multirotor.mass = '0,5'", "multirotor.mass", "invalid type"),
        ("hummingbird", "multirotor.delay = 20", "multirotor.delay", "from 0 to 0.25"),
        ("hummingbird", "multirotor.inertia = [1, 2]", "multirotor.inertia", "length"),
        ("hummingbird", "multirotor.inertia = [1, 2, 3, 4]", "multirotor.inertia", "length"),
        ("heavy", "multirotor.command = 'torque'", "multirotor.inertia", "missing"),
        ("hummingbird", "law = 'magic'", "law", "the laws are predictive"),
        ("hummingbird", "gains.indi.gain = 1", "gains.indi.gain", "unknown key"),
        ("hummingbird", "gains.magic.rate = 1", "gains.magic", "unknown law"),
        ("hummingbird", "features.deep = ['wind']", "features.deep", "unknown input"),
        ("hummingbird", "trajectory.circle = { radius = 1, period = 0 }", "trajectory.circle.period", "must be from"),
        ("hummingbird", "onboard.link = 'tcp://127.0.0.1:1'", "onboard.link", "udp://"),
        ("hummingbird", "onboard.offboard = '127.0.0.1:14500'", "onboard.offboard", "http://"),
        ("hummingbird", "onboard.model = 'none.safetensors'", "onboard.model", "none.safetensors"),
        ("wing-rock", "linear.b = [[0], [1], [0]]", "linear.b", "wrong shape"),
        ("wing-rock", "linear.a = [[0, 1], [0]]", "linear.a[1]", "wrong shape"),
        ("wing-rock", "linear.b = [[0], [0]]", "linear.b", "independent"),
        ("wing-rock", "linear.reference_a = [[0, 1], [4, -2]]", "linear.reference_a", "not stable"),
        ("wing-rock", "linear.reference_a = [[-1, 1], [-4, -2]]", "linear.reference_a", "cannot be matched"),
        ("wing-rock", "linear.reference_b = [[1], [4]]", "linear.reference_b", "cannot be matched"),
        ("wing-rock", "features.terms = ['x2']", "features.terms", "not one of the inputs"),
    ];
    for (base, line, key, cause) in cases {
        let error = format!("{:#}", controller(&format!("base = '{base}'\n{line}")).expect_err(line));
        assert!(error.contains(&format!("mine.toml: {key}")) && error.contains(cause), "{line} gave: {error}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = Kind::Controller.preset("wing-rock").unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(controller(&windows).unwrap().control, controller(text).unwrap().control);
}

#[test]
fn a_file_that_is_its_own_base_is_refused() {
    assert!(format!("{:#}", controller("base = 'mine.toml'").unwrap_err()).contains("circle"));
}

#[test]
fn a_vehicles_entry_overrides_the_scenario_and_names_files_relative_to_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("light.toml"), "base = 'crazyflie'\nmultirotor.mass = 0.027").unwrap();
    let path = folder.path().join("pair.toml");
    let load = |last: &str| {
        let text = "base = 'hummingbird'\n[[vehicles]]\nseconds = 30\n[[vehicles]]\ncontroller = 'light.toml'\nquadrotor = 'crazyflie'\n";
        std::fs::write(&path, format!("{text}{last}")).unwrap();
        Scenario::load(path.to_str().unwrap(), &|_| Ok(()))
    };
    let vehicles = load("").unwrap().vehicles;
    let seen = vehicles
        .iter()
        .map(|vehicle| (vehicle.setup.seconds, vehicle.controller.control.multirotor.as_ref().unwrap().mass));
    assert_eq!(seen.collect::<Vec<_>>(), [(30.0, 0.5), (40.0, 0.027)]);
    assert!(vehicles[1].controller.control.gains.is_empty());
    let error = load("wind.turbulence = -1").err().unwrap().to_string();
    assert!(error.contains("pair.toml") && error.contains("vehicles[1]: wind.turbulence"), "{error}");
}

#[test]
fn tuned_gains_stay_valid_when_their_stage_is_switched_off() {
    for preset in ["hummingbird", "wing-rock"] {
        let off = "estimation = { filter = false, predict = false }\nadaptation.look_ahead = false";
        controller(&format!("base = \"{preset}\"\n{off}")).unwrap().control.check().unwrap();
    }
}
