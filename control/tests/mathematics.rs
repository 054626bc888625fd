//! Tests of the properties that the stability argument in `docs/method.md` relies on.

use dmrac_control::adaptation::laws::LAWS;
use dmrac_control::math::lyapunov;
use dmrac_control::math::projection::project;
use dmrac_control::signal::{MultirotorInput, Observation, Reference, Steering};
use dmrac_control::{Command, Config, Controller, Dropped, Input, ResidualEstimator};
use nalgebra::{DMatrix, DVector, Quaternion, Vector3, dmatrix, dvector};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// Configures `law` for the thesis's wing-rock plant, a double integrator with five known terms of uncertainty.
fn wing_rock(law: &str, gains: Value) -> Config {
    let linear =
        json!({"a": [[0, 1], [0, 0]], "b": [[0], [1]], "reference_a": [[0, 1], [-4, -2]], "reference_b": [[0], [4]]});
    let features = json!({"terms": ["x0", "x1", "|x0|*x1", "|x1|*x1", "x0^3"]});
    serde_json::from_value(json!({"law": law, "linear": linear, "features": features, "gains": {law: gains}})).unwrap()
}

/// Configures `law` for a 0.5 kg multirotor that takes this kind of `command`.
fn multirotor(law: &str, command: &str) -> Config {
    let airframe = json!({
        "mass": 0.5, "max_thrust": 20, "delay": 0.02, "motor_lag": 0.02,
        "command": command, "rate_lag": 0.05, "attitude_lag": 0.14, "inertia": [0.004, 0.004, 0.007],
    });
    serde_json::from_value(json!({"law": law, "multirotor": airframe})).unwrap()
}

/// Recovers the output-layer weights of a law with two inputs and one output, by a least-squares fit to its
/// predictions.
fn weights(estimator: &mut ResidualEstimator) -> DVector<f64> {
    let points: Vec<[f64; 2]> = (1..=12).map(f64::from).map(|k| [k.sin() * 2.0, (2.3 * k).cos() * 2.0]).collect();
    let phis: Vec<DVector<f64>> = points.iter().map(|point| estimator.phi(point).clone()).collect();
    let predictions = DVector::from_iterator(12, points.iter().map(|point| predicted(estimator, point)));
    DMatrix::from_columns(&phis).transpose().svd(true, true).solve(&predictions, 1e-12).unwrap()
}

/// Returns an observation of the wing-rock plant, whose measured rate is its second state.
fn observation(dt: f64, state: [f64; 2], modelled: f64, error: f64) -> Observation {
    let one = |value: f64| [value].into_iter().collect();
    Observation {
        dt,
        inputs: state.into_iter().collect(),
        measured: one(state[1]),
        modelled: one(modelled),
        error: one(error),
        ..Observation::default()
    }
}

fn predicted(estimator: &mut ResidualEstimator, inputs: &[f64]) -> f64 {
    let mut residual = [0.0];
    estimator.predict(inputs, &mut residual);
    residual[0]
}

/// The Lyapunov function is `V = e'Pe + |W - W*|²/γ`, where `W*` holds the true weights.
#[test]
fn the_lyapunov_function_does_not_rise_on_a_structured_uncertainty() {
    let (gamma, dt) = (100.0, 1e-5);
    let true_weights = dvector![1.0, 0.2314, 0.6918, 0.6245, 0.1, 0.214];
    let config =
        wing_rock("mrac", json!({"feedback": 0, "rate": gamma, "basis_rate": 1, "leakage": 0, "error_leakage": 0}));
    let mut law = config.check().unwrap().build(None);
    let (a_rm, b) = (dmatrix![0.0, 1.0; -4.0, -2.0], dvector![0.0, 1.0]);
    let p = lyapunov::solve(&a_rm, &DMatrix::identity(2, 2)).unwrap();

    let (mut x, mut x_rm) = (dvector![0.3, -0.2], dvector![0.0, 0.0]);
    let mut values = Vec::new();
    for step in 0..1_000_000 {
        let e = &x - &x_rm;
        if step % 2000 == 0 {
            values.push(e.dot(&(&p * &e)) + (weights(&mut law) - &true_weights).norm_squared() / gamma);
        }
        law.update(&observation(dt, [x[0], x[1]], 0.0, b.dot(&(&p * &e))), dt, true);
        let r = if step / 250_000 % 2 == 0 { 1.0 } else { -1.0 };
        let uncancelled = law.phi(x.as_slice()).dot(&true_weights) - predicted(&mut law, x.as_slice());
        x += (&a_rm * &x + &b * (4.0 * r + uncancelled)) * dt;
        x_rm += (&a_rm * &x_rm + &b * (4.0 * r)) * dt;
    }
    // The tolerance covers the error of Euler's method between two samples of the function.
    assert!(values.windows(2).all(|pair| pair[1] <= pair[0] + 2e-6), "{values:?}");
    assert!(values[values.len() - 1] < 0.2 * values[0]);
}

#[test]
fn the_gradient_law_is_stable_at_any_gain() {
    for gamma in [1e2, 5e3, 1e9] {
        let config = wing_rock("mrac-linear", json!({"feedback": 0, "rate": gamma, "basis_rate": 1}));
        let (mut controller, _) = Controller::new(&config, None).unwrap();
        let (dt, mut x) = (0.05, [0.5, 0.0]);
        for tick in 0..2000 {
            let input = Input::Vector { x: x.into_iter().collect(), r: None };
            let acceleration = 1.0 + controller.tick(f64::from(tick) * dt, &input).unwrap().command.values()[0];
            x = [x[0] + dt * (x[1] + acceleration * dt / 2.0), x[1] + dt * acceleration];
        }
        assert!(x[0].abs() < 0.01 && x[1].abs() < 0.01, "Γ = {gamma} ends at {x:?}");
    }
}

/// Generates mostly ordinary numbers, and sometimes zero or one up to the largest that the controller accepts.
fn any_number() -> impl Strategy<Value = f64> {
    prop_oneof![6 => -3.0..3.0, 1 => Just(0.0), 1 => -1e3..1e3, 1 => -1e9..1e9]
}

/// Generates mostly steps of 10 ms, and sometimes a very short or a very long one.
fn period() -> impl Strategy<Value = f64> {
    prop_oneof![6 => Just(0.01), 1 => 2e-5..1e-3, 1 => 0.0..0.5]
}

/// Builds a multirotor's state, and optionally a reference, from 24 arbitrary numbers.
fn state(values: &[f64], with_reference: bool) -> MultirotorInput {
    let vector = |at: usize| Vector3::from_column_slice(&values[3 * at..][..3]);
    let reference = Reference {
        position: vector(4),
        derivatives: [Some(vector(5)), None, Some(vector(6)), Some(vector(7))],
        yaw: Some(values[0]),
    };
    MultirotorInput {
        position: vector(0),
        velocity: vector(1),
        q_world_body: Quaternion::from_parts(values[1] + 1e-3, vector(2)).normalize(),
        body_rate: vector(3),
        battery: None,
        situation: Default::default(),
        reference: with_reference.then_some(reference),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn projection_never_moves_away_from_a_point_inside(mut weights in vec(any_number(), 4), inside in vec(-1.0..1.0_f64, 4)) {
        let distance = |weights: &[f64]| weights.iter().zip(&inside).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
        let before = distance(&weights);
        project(&mut weights, 2.0);
        prop_assert!(distance(&weights) <= before && DVector::from_vec(weights).norm() <= 2.0 + 1e-12);
    }

    #[test]
    fn weights_stay_inside_the_projection_set(steps in vec((period(), [any_number(), any_number()], any_number(), any_number()), 1..200)) {
        for law in ["predictive", "pid", "dmrac", "s-dmrac", "mrac", "mrac-linear", "mrac-cl", "neural-fly"] {
            let factory = wing_rock(law, json!({})).check().unwrap();
            let mut estimator = factory.build(None);
            for (index, (dt, state, modelled, error)) in steps.iter().enumerate() {
                estimator.update(&observation(*dt, *state, *modelled, *error), *dt, true);
                if index % 10 == 0 {
                    let size = weights(&mut estimator).norm();
                    prop_assert!(size <= factory.adaptation.bound * (1.0 + 1e-9), "{law} has weights of size {size}");
                }
            }
        }
    }

    #[test]
    fn every_command_is_finite_and_within_the_limits(steps in vec((period(), vec(any_number(), 24), any::<bool>()), 1..120)) {
        for (law, mode) in LAWS.iter().flat_map(|law| ["torque", "body_rate", "attitude"].map(|mode| (law.name, mode))) {
            let (mut controller, _) = Controller::new(&multirotor(law, mode), None).unwrap();
            let mut t = 0.0;
            for (dt, values, with_reference) in &steps {
                t += dt + 2e-5;
                let output = controller.tick(t, &Input::Multirotor(state(values, *with_reference))).unwrap();
                let Command::Multirotor { thrust, steering } = output.command else { panic!("not a multirotor's command") };
                let within = match steering {
                    Steering::Torque(torque) => torque.amax() <= 120.0 * 0.004 + 1e-9,
                    Steering::BodyRate(rate) => rate.norm() <= 10.0 + 1e-9,
                    Steering::Attitude(attitude) => (attitude * Vector3::z()).z >= 1.05_f64.cos() - 1e-6,
                };
                prop_assert!(within && (0.0..=20.0).contains(&thrust), "{law} commands {thrust} and {steering:?}");
                prop_assert!(output.observation.estimate.iter().all(|value| value.is_finite()), "{law} has lost its estimate");
            }
        }
    }
}

#[test]
fn a_dropped_state_does_not_affect_later_commands() {
    let config = multirotor("predictive", "body_rate");
    let [mut clean, mut disturbed] = [(); 2].map(|()| Controller::new(&config, None).unwrap().0);
    for tick in 1..200 {
        let t = f64::from(tick) * 0.01;
        let good = state(&(0..24).map(|index| 1.0 + 0.1 * (t + f64::from(index)).sin()).collect::<Vec<_>>(), true);
        let input = Input::Multirotor(good.clone());
        assert_eq!(disturbed.tick(t, &input).unwrap().command, clean.tick(t, &input).unwrap().command);
        let bad = [
            (t, input.clone(), Dropped::Repeated),
            (t - 0.005, input.clone(), Dropped::OutOfOrder),
            (f64::INFINITY, input, Dropped::NonFinite),
            (
                t + 1.0,
                Input::Multirotor(MultirotorInput { velocity: Vector3::x() * f64::NAN, ..good.clone() }),
                Dropped::NonFinite,
            ),
            (
                t + 1.0,
                Input::Multirotor(MultirotorInput { q_world_body: Quaternion::default(), ..good }),
                Dropped::Malformed,
            ),
            (t + 1.0, Input::Vector { x: [0.0].into_iter().collect(), r: None }, Dropped::Malformed),
        ];
        for (stamp, input, cause) in bad {
            assert_eq!(disturbed.tick(stamp, &input).err(), Some(cause));
        }
    }
}
