use dmrac_control::adaptation::laws::LAWS;
use dmrac_lab::flight::fly;

use crate::{DEFAULT_GAINS, NO_TRAINING, SHORT, error, flight, scenario};

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let fleet = scenario("demo", &SHORT);
    let bytes = |seed| {
        let flights = fly(&fleet, seed, true).unwrap();
        let one = |flight: &dmrac_lab::Flight| {
            (serde_json::to_string(&(&flight.outcome, &flight.trace.estimates)).unwrap(), flight.model.clone().unwrap())
        };
        flights.iter().map(one).collect::<Vec<_>>()
    };
    assert!(bytes(3) == bytes(3));
    assert!(bytes(3) != bytes(4));
}

#[test]
fn wing_rock_tracks_its_steps_under_the_deep_laws_and_diverges_without_adaptation() {
    for law in ["predictive", "dmrac", "s-dmrac"] {
        let outcome = flight("wing-rock", &[&format!("controller.law={law}")]).outcome;
        assert!(outcome.score.rms_error < 0.01 && outcome.models_installed > 0, "{outcome:?}");
    }
    assert!(flight("thesis-5-8", &["controller.gains.mrac.rate=0"]).outcome.score.crashed);
}

#[test]
fn every_law_flies_every_kind_of_command() {
    for law in LAWS.iter().map(|law| format!("controller.law={}", law.name)) {
        for mode in ["torque", "body_rate", "attitude"].map(|mode| format!("controller.multirotor.command={mode}")) {
            // With the default gains, as on a vehicle that nobody has tuned.
            let error = error("hummingbird", &[SHORT[0], SHORT[1], &law, &mode, DEFAULT_GAINS[0], DEFAULT_GAINS[1]]);
            assert!(error < if law.ends_with("predictive") { 0.01 } else { 0.1 }, "{law}, {mode}: {error}");
        }
    }
}

#[test]
fn derived_gains_fly_from_30_g_to_3_kg() {
    for airframe in ["crazyflie", "hummingbird", "heavy"] {
        let gains = &scenario(airframe, &[]).vehicles[0].controller.control.gains;
        assert!(!gains.contains_key("predictive"));
        assert!(error(airframe, &SHORT) < 0.01, "{airframe}");
    }
}

#[test]
fn it_survives_a_vehicle_that_is_not_as_described() {
    let surprises = [
        "delay=0.05",
        "delay=0",
        "rate=25",
        "rate=1000",
        "quadrotor.mass=0.8",
        "quadrotor.mass=0.35",
        "quadrotor.motor_lag=0.04",
        "quadrotor.rate_lag=0.08",
        "quadrotor.rate_lag=0.025",
        "sensors={position=0.005, velocity=0.05, attitude=0.01, body_rate=0.05}",
        "sensors={position=0, velocity=0, attitude=0, body_rate=0}",
    ];
    for surprise in surprises {
        let error = error("gusts", &["seconds=24", "scored_from=12", surprise]);
        assert!(error < 0.04, "{surprise}: {error}");
    }
}

#[test]
fn it_takes_off_and_flies_each_configured_trajectory() {
    let trajectories = [
        "hover={position=[0,0,1.5]}",
        "circle={centre=[0,0,1.5], radius=1, period=5}",
        "figure8={centre=[0,0,1.5], size=[1,0.5,0], period=6}",
        "steps={values=[[0,0,1],[1,1,2]], hold=5}",
        "sinusoids={centre=[0,0,1.5], waves=[{axis=2, amplitude=0.5, frequency=2}]}",
    ];
    for trajectory in trajectories {
        let mut grounded = scenario(
            "hummingbird",
            &[SHORT[0], SHORT[1], "start=[0,0,0]", &format!("controller.trajectory.{trajectory}")],
        );
        grounded.vehicles[0].setup.trajectory = None;
        let flight = fly(&grounded, 0, true).unwrap().swap_remove(0);
        assert!(flight.outcome.score.rms_error < 0.015, "{trajectory}: {:?}", flight.outcome);
        assert!(flight.trace.truth.last().unwrap().output[2] > 0.9);
    }
}

#[test]
fn a_linear_plant_with_two_inputs_and_a_wrong_model_follows_its_reference() {
    let changes = [
        "start=[0,0,0]",
        "linear=[]",
        "linear={a=[[0,1,0],[0.8,0.5,0.3],[0.4,0,-0.2]], b=[[0,0],[1.2,0.1],[0,1.7]], bias=[0.5,-0.4], lag=0.03}",
        "controller=[]",
        "controller.linear={a=[[0,1,0],[0,0,0],[0,0,-1]], b=[[0,0],[1,0],[0,2]], tracked=[0,2], delay=0.02, lag=0.03}",
        "controller.linear.reference_a=[[0,1,0],[-4,-3,0],[0,0,-2]]",
        "controller.linear.reference_b=[[0,0],[4,0],[0,2]]",
        "trajectory.sinusoids.waves=[{amplitude=1, frequency=1}, {axis=1, amplitude=1, frequency=0.7}]",
    ];
    let rigid = error("wing-rock", &[&changes[..], &["controller.law=pid", "controller.gains.pid.rate=0"]].concat());
    for (law, limit) in [("predictive", 0.005), ("dmrac", rigid / 1.5), ("s-dmrac", rigid / 1.5), ("pid", rigid / 1.5)]
    {
        let error = error("wing-rock", &[&changes[..], &[&format!("controller.law={law}")]].concat());
        assert!(error < limit, "{law}: {error} against {rigid}");
    }
}

#[test]
fn learned_features_take_a_third_off_the_error_in_the_fan_and_in_ground_effect() {
    for name in ["fan-high", "ground-effect"] {
        let (with, without) = (error(name, &[]), error(name, &[NO_TRAINING]));
        assert!(with < without * 2.0 / 3.0, "{name}: {with} against {without}");
    }
}

#[test]
fn a_long_hover_teaches_nothing_that_harms_the_next_manoeuvre() {
    assert!(error("long-hover", &[]) < 1.3 * error("long-hover", &[NO_TRAINING]));
}

#[test]
fn a_broken_rotor_never_crashes_it() {
    let broken = scenario("broken-rotor", &[]);
    for seed in 0..8 {
        let score = &fly(&broken, seed, false).unwrap()[0].outcome.score;
        assert!(!score.crashed && score.peak_error < 0.1, "seed {seed}: {score:?}");
    }
}

#[test]
fn the_estimate_follows_the_true_residual() {
    let trace = flight("fan", &[]).trace;
    let rows = trace.truth.iter().zip(&trace.estimates).filter(|(truth, _)| truth.t > 20.0);
    let pairs: Vec<(f64, f64)> =
        rows.flat_map(|(truth, (_, estimate))| truth.residual.iter().copied().zip(estimate.clone())).collect();
    let (size, miss) = pairs
        .iter()
        .fold((0.0, 0.0), |(size, miss), (truth, estimate)| (size + truth * truth, miss + (truth - estimate).powi(2)));
    assert!(miss < 0.01 * size, "{miss} of {size}");
}

#[test]
fn the_state_filter_and_the_delay_predictor_help_a_law_that_has_neither_of_its_own() {
    for (name, law) in [("crazyflie", "controller.law=indi"), ("wing-rock", "controller.law=neural-fly")] {
        let untuned = [SHORT[0], SHORT[1], NO_TRAINING, law, DEFAULT_GAINS[0], DEFAULT_GAINS[1]];
        let without = [&untuned[..], &["controller.estimation={filter=false, predict=false}"]].concat();
        let (with, without) = (error(name, &untuned), error(name, &without));
        assert!(with < 0.8 * without, "{name}: {with} against {without}");
    }
}

/// Slewing the command for what looks like a slew limit crashes two of these flights.
#[test]
fn three_times_the_stated_delay_does_not_crash_it_in_gusts() {
    for seed in 0..8 {
        let flights = fly(&scenario("gusts", &["seconds=24", "delay=0.06"]), seed, false).unwrap();
        assert!(!flights[0].outcome.score.crashed, "seed {seed}");
    }
}
