//! Vehicles learn faster in a fleet, and a faulty one cannot harm the rest. `--nocapture` prints the figures.

use dmrac_control::Model;
use dmrac_control::adaptation::label::Sample;
use dmrac_lab::Scenario;
use dmrac_lab::compare::geometric_mean;
use dmrac_lab::flight::{ScenarioRun, fly};
use dmrac_lab::scenario::Vehicle;
use dmrac_proto::model_file::decode;
use rand::{RngExt, SeedableRng};

use crate::{NO_TRAINING, scenario};

const SEEDS: std::ops::Range<u64> = 0..4;

/// The first `count` vehicles of the preset `fan-fleet`, flying for `seconds`.
fn fleet(count: usize, seconds: f64) -> Scenario {
    let mut fleet = scenario("fan-fleet", &[&format!("seconds={seconds}"), &format!("scored_from={}", seconds / 2.0)]);
    fleet.vehicles.truncate(count);
    fleet
}

/// The model that the fleet has at the end of its flight.
fn learned(fleet: &Scenario, seed: u64) -> Option<Model> {
    fly(fleet, seed, false).unwrap().swap_remove(0).model.map(|file| decode(&file).unwrap())
}

/// The first 10 s of a new vehicle, on a path that the fleet has not flown.
fn newcomer(changes: &[&str]) -> Scenario {
    scenario("fan", &[&["seconds=10", "scored_from=0"], changes].concat())
}

fn newcomers_error(model: Option<Model>, seed: u64) -> f64 {
    let mut newcomer = newcomer(&[NO_TRAINING]);
    newcomer.vehicles[0].controller.model = model;
    fly(&newcomer, 1000 + seed, false).unwrap()[0].outcome.score.rms_error
}

#[test]
fn a_newcomer_to_a_fleet_has_half_the_error_of_one_that_starts_alone() {
    let error = |others: usize| {
        let mut fleet = fleet(others, 60.0);
        fleet.vehicles.push(Vehicle { name: "newcomer".into(), joins_at: 61.0, ..newcomer(&[]).vehicles.remove(0) });
        // One flight's error varies by a tenth from seed to seed, which is more than this test's margin, so it takes
        // ten.
        geometric_mean((0..10).map(|seed| fly(&fleet, seed, false).unwrap()[others].outcome.score.rms_error))
    };
    let (joined, alone) = (error(8), error(0));
    println!("joined {:.2} cm, alone {:.2} cm", 100.0 * joined, 100.0 * alone);
    assert!(joined <= 0.5 * alone);
}

#[test]
fn eight_vehicles_learn_in_a_quarter_of_the_time_of_one() {
    let quality =
        |count, seconds| geometric_mean(SEEDS.map(|seed| newcomers_error(learned(&fleet(count, seconds), seed), seed)));
    for seconds in [20.0, 30.0] {
        let (eight, one) = (quality(8, seconds), quality(1, 4.0 * seconds));
        println!("eight after {seconds} s: {:.2} cm; one after four times that: {:.2} cm", 100.0 * eight, 100.0 * one);
        assert!(eight <= one);
    }
}

#[test]
fn one_vehicle_in_five_that_sends_faulty_samples_is_excluded_and_costs_the_others_nothing() {
    type Fault = fn(&mut Sample, f64);
    let faults: [(&str, Fault); 8] = [
        ("nothing", |_, _| {}),
        ("labels in cm/s²", |sample, _| sample.label.iter_mut().for_each(|label| *label *= 100.0)),
        ("labels in g", |sample, _| sample.label.iter_mut().for_each(|label| *label /= 9.81)),
        ("position in mm", |sample, _| sample.inputs[6..].iter_mut().for_each(|input| *input *= 1000.0)),
        ("the wrong sign", |sample, _| sample.label.iter_mut().for_each(|label| *label = -*label)),
        ("noise", |sample, noise| {
            (1..).zip(&mut sample.label).for_each(|(n, label)| *label = 3.0 * (noise * f64::from(n)).sin())
        }),
        ("stuck labels", |sample, _| sample.label.fill(1.5)),
        ("a stuck velocity", |sample, _| sample.inputs[..3].fill(0.7)),
    ];
    let (five, runs) = (fleet(5, 40.0), 6);
    // A faulty vehicle's good samples are lost whatever the learner does, so the harm is measured against four alone.
    let four = (0..runs as u64).flat_map(|seed| fly(&fleet(4, 40.0), seed, false).unwrap());
    let alone = geometric_mean(four.map(|flight| flight.outcome.score.rms_error));
    println!("four alone have {:.3} cm", 100.0 * alone);
    let errors = faults.map(|(fault, corrupt)| {
        let mut excluded = 0;
        let error = geometric_mean((0..runs as u64).flat_map(|seed| {
            let (mut run, mut random) =
                (ScenarioRun::new(&five, seed, false).unwrap(), rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed));
            run.fly(|vehicle, sample| {
                if vehicle == 4 {
                    corrupt(sample, random.random_range(0.0..1e3))
                }
            })
            .unwrap();
            let trusts: Vec<_> =
                run.learners().next().unwrap().contributions().into_values().map(|one| one.trust).collect();
            assert!(trusts[..4].iter().all(|trust| !trust.is_excluded()), "{fault}: {trusts:?}");
            excluded += usize::from(trusts[4].is_excluded());
            run.flights().unwrap().into_iter().take(4).map(|flight| flight.outcome.score.rms_error)
        }));
        println!("{fault}: the others have {:.3} cm; excluded in {excluded} of {runs} runs", 100.0 * error);
        (error, excluded)
    });
    assert!(errors[0].1 == 0 && errors[1..].iter().all(|(error, excluded)| *error < 1.1 * alone && *excluded == runs));
}
