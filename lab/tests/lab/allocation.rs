//! The control tick must neither allocate nor free memory.

#[path = "../../../tests/support/allocator.rs"]
mod allocator;

use dmrac_control::Input;
use dmrac_control::adaptation::laws::LAWS;
use dmrac_onboard::{Event, controller_and_manager};
use dmrac_proto::{model_file, plant};

use self::allocator::calls_in;
use crate::{flight, scenario};

/// A copy of the state with one of its numbers replaced by `value`.
fn corrupted(input: &Input, value: f64) -> Input {
    let mut input = input.clone();
    match &mut input {
        Input::Vector { x, .. } => x[0] = value,
        Input::Multirotor(state) => state.velocity.x = value,
    }
    input
}

#[test]
fn orders_failsafes_and_a_change_of_law_do_not_allocate() {
    let mut rig = crate::rig::Rig::of(&scenario("arena", &[]), Some(crate::models::harmful_model(5.0)), 0);
    let (incoming, _models) =
        controller_and_manager(&scenario("arena", &["controller.law=indi"]).vehicles[0].controller.control, None)
            .unwrap();
    let (mut incoming, mut phases) = (Some(incoming), Vec::new());
    for tick in 0..1600 {
        let Some((stamp, Input::Multirotor(mut state))) = rig.simulation.measure() else { unreachable!() };
        state.situation.age = if (900..930).contains(&tick) { 0.2 } else { 0.0 };
        let calls = calls_in(|| {
            rig.simulation.command(&rig.control_loop.tick(stamp, &Input::Multirotor(state)).unwrap()).unwrap()
        });
        assert_eq!(calls, 0, "at tick {tick}");
        rig.simulation.advance();
        incoming.take_if(|_| tick == 600).into_iter().for_each(|controller| rig.handle.replace_controller(controller));
        assert!(tick != 1000 || rig.handle.order(dmrac_control::status::Order::Land));
        phases.push(rig.status().phase);
    }
    phases.dedup();
    assert_eq!(phases.len(), 7, "{phases:?}");
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(calls_in(|| drop(std::hint::black_box(vec![1]))), 2);
}

#[test]
fn no_law_allocates_between_receiving_a_state_and_sending_a_command() {
    let vehicles: [(&str, plant::StateDecoder); 2] =
        [("fan", plant::decode_multirotor_state), ("wing-rock", plant::decode_linear_state)];
    for ((name, decode), law) in vehicles.into_iter().flat_map(|vehicle| LAWS.iter().map(move |law| (vehicle, law))) {
        let choice = format!("controller.law={}", law.name);
        let changes = ["seconds=24", &choice];
        let scenario = scenario(name, &changes);
        let mut model = flight(name, &changes).model.map(|file| model_file::decode(&file).unwrap());
        assert_eq!(model.is_some(), law.is_deep(), "{} on {name}", law.name);

        let (mut controller, mut models) =
            controller_and_manager(&scenario.vehicles[0].controller.control, None).unwrap();
        let mut simulation = scenario.simulations(0).next().unwrap().unwrap();
        let (mut state, mut answer, mut swaps) = (Vec::new(), Vec::with_capacity(1024), 0);
        for tick in 0..1000 {
            let (stamp, input) = simulation.measure().unwrap();
            plant::encode_state(stamp, &input, &mut state).unwrap();
            let calls = calls_in(|| {
                let (stamp, input) = decode(&state).unwrap();
                let command = controller.tick(stamp, &input).unwrap();
                plant::encode_command(stamp, &command, controller.controller.status(), &mut answer).unwrap();
                simulation.command(&command).unwrap();
                for (stamp, input) in
                    [(stamp, input.clone()), (stamp - 0.04, input.clone()), (stamp + 1.0, corrupted(&input, f64::NAN))]
                {
                    assert!(controller.tick(stamp, &input).is_err());
                }
                // On the last tick, add outliers, gaps in time, and more records than the model manager's queue holds.
                for extra in 1..if tick == 999 { 3000 } else { 0 } {
                    controller
                        .tick(stamp + f64::from(extra * extra) * 1e-4, &corrupted(&input, f64::from(extra % 7) * 1e8))
                        .unwrap();
                }
            });
            assert_eq!(calls, 0, "{} on {name}, at tick {tick}", law.name);
            simulation.advance();
            if let Some(model) = model.as_mut().filter(|_| tick % 200 == 50) {
                model.version += 1;
                models.offer(&model_file::encode(model).unwrap()).unwrap();
            }
            models.poll(|event| swaps += u32::from(matches!(event, Event::Installed { .. })));
        }
        assert!(!law.is_deep() || swaps >= 3, "{} on {name} swapped {swaps} times", law.name);
    }
}
