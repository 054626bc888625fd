//! What a linear plant reports, and what it survives.

use dmrac_control::signal::{Outputs, States};
use dmrac_control::status::{Alert, Alerts, Order, Phase};
use dmrac_control::{Controller, Input};

use crate::scenario;

/// Flies wing rock for 20 s. Returns every alert, and the roll angles.
fn fly(changes: &[&str], spoil: impl Fn(usize, &mut States, &mut Option<Outputs>)) -> (Alerts, Vec<f64>) {
    let scenario = scenario("wing-rock", &[&["crash_error=1e6"], changes].concat());
    let (mut controller, _) = Controller::new(&scenario.vehicles[0].controller.control, None).unwrap();
    let (mut simulation, mut alerts, mut angles) =
        (scenario.simulations(0).next().unwrap().unwrap(), Alerts(0), vec![]);
    for tick in 0..2000 {
        let Some((stamp, Input::Vector { mut x, mut r })) = simulation.measure().filter(|_| !simulation.is_over())
        else {
            break;
        };
        spoil(tick, &mut x, &mut r);
        let Ok(output) = controller.tick(stamp, &Input::Vector { x, r }) else { break };
        simulation.command(&output.command).unwrap();
        simulation.advance();
        alerts.0 |= controller.status().alerts.0;
        angles.push(simulation.truth().output[0]);
    }
    (alerts, angles)
}

#[test]
fn divergence_lasting_saturation_and_a_binding_projection_are_reported_and_a_sound_flight_is_silent() {
    for law in dmrac_control::adaptation::laws::LAWS.iter().map(|law| format!("controller.law={}", law.name)) {
        assert_eq!(fly(&[&law], |_, _, _| {}).0, Alerts(0), "{law}");
        assert!(fly(&[&law, "controller.adaptation.bound=0.05"], |_, _, _| {}).0.has(Alert::WeightsAtBound), "{law}");
    }
    assert!(fly(&["linear.b=[[0],[-1]]"], |_, _, _| {}).0.has(Alert::Divergence));
    let weak = ["controller.linear.max_input=[0.9]", "linear.wing_rock=[1,-1,-2,0,0,0]"];
    assert_eq!(fly(&weak, |_, _, _| {}).0.iter().collect::<Vec<_>>(), [Alert::Saturation]);
}

#[test]
fn one_wild_state_or_a_bad_command_barely_moves_the_plant() {
    let (_, twin) = fly(&[], |_, _, _| {});
    let apart = |angles: &[f64]| angles.iter().zip(&twin).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    for (at, state, size) in [(0, 0, 50.0), (1, 1, 1e4), (700, 0, 1.0), (700, 1, 1.0), (1200, 0, 1e8), (1200, 1, -30.0)]
    {
        let (_, angles) = fly(&[], |tick, x, _| x[state] += if tick == at { size } else { 0.0 });
        assert!(apart(&angles) < if at < 2 { 0.1 } else { 0.005 }, "{size} at {at}: {}", apart(&angles));
    }
    let (alerts, angles) = fly(&[], |_, _, r| *r = Some([f64::NAN].into_iter().collect()));
    assert!(alerts.has(Alert::BadReference) && angles == twin);
}

#[test]
fn the_supervisor_holds_a_linear_plant_returns_it_to_zero_and_starts_it_again() {
    let scenario = scenario("wing-rock", &["crash_error=1e6", "controller.supervisor.auto_start=false"]);
    let (mut controller, _) = Controller::new(&scenario.vehicles[0].controller.control, None).unwrap();
    let mut simulation = scenario.simulations(0).next().unwrap().unwrap();
    // Gives the order and flies for this many seconds, on the configured steps. Returns the phase and the roll angle.
    let mut fly = |order: Option<Order>, seconds: usize| {
        order.into_iter().for_each(|order| controller.order(order));
        for _ in 0..100 * seconds {
            let Some((stamp, Input::Vector { x, .. })) = simulation.measure() else { panic!("no state came") };
            simulation.command(&controller.tick(stamp, &Input::Vector { x, r: None }).unwrap().command).unwrap();
            simulation.advance();
        }
        (controller.status().phase, (simulation.truth().output[0] * 10.0).round() / 10.0)
    };
    assert_eq!(fly(None, 4), (Phase::Hold, 0.0));
    assert_eq!(fly(Some(Order::Mission), 4), (Phase::Mission, 1.0));
    assert_eq!(fly(Some(Order::Hold), 8), (Phase::Hold, 1.0));
    assert_eq!(fly(Some(Order::Land), 8), (Phase::Grounded, 0.0));
    assert_eq!(fly(Some(Order::Mission), 4), (Phase::Mission, 1.0));
}
