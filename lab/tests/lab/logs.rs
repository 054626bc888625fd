//! Flight logs: what they hold, that they replay exactly, and how a damaged one is read.

use std::path::{Path, PathBuf};

use dmrac_control::Input;
use dmrac_control::adaptation::laws::LAWS;
use dmrac_control::status::Order;
use dmrac_lab::flight::ScenarioRun;
use dmrac_lab::recorded::replay::{check, predict};
use dmrac_lab::report::{self, Digest};
use dmrac_onboard::log::{Entry, FlightLogger, Reader, Recorder, Substitute, WhenFull};
use dmrac_onboard::{ControlLoop, controller_and_manager};
use dmrac_proto::model_file::{decode, encode};
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use crate::models::FAN_MODEL;
use crate::{NO_TRAINING, SHORT, scenario};

/// Flies a scenario with these changes, and returns the path of its first vehicle's log.
pub fn recorded(folder: &Path, name: &str, changes: &[&str], seed: u64) -> PathBuf {
    let (scenario, path) =
        (scenario(name, changes), dmrac_settings::files::free_name(&folder.join(format!("{name}.mcap"))));
    let mut run = ScenarioRun::new(&scenario, seed, false).unwrap();
    run.record(&path).and_then(|()| run.fly(|_, _| {})).and_then(|()| run.flights()).unwrap();
    path
}

/// A copy of a log, with its entries changed or left out.
fn rewritten(path: &Path, change: impl FnMut(Entry) -> Option<Entry>) -> PathBuf {
    let (log, copy) = (Reader::open(path).unwrap(), dmrac_settings::files::free_name(path));
    let mut recorder = Recorder::create(&copy, WhenFull::Wait).unwrap();
    let entries = std::iter::once(Entry::Setup(log.setup.clone())).chain(log.map(Result::unwrap));
    entries.filter_map(change).for_each(|entry| recorder.record(entry));
    recorder.finish().map(|_| copy).unwrap()
}

#[test]
fn every_law_replays_bit_for_bit_through_swaps_and_freezing() {
    let folder = tempdir().unwrap();
    for (name, law) in ["fan", "wing-rock"].iter().flat_map(|name| LAWS.iter().map(move |law| (name, law.name))) {
        let changes = [
            "seconds=10",
            "scored_from=0",
            "controller.adaptation={freeze='all', freeze_at=8}",
            &format!("controller.law={law}"),
        ];
        let check = check(&recorded(folder.path(), name, &changes, 0)).unwrap();
        assert!(check.identical && check.ticks == 1000, "{law} on {name}");
    }
}

#[test]
fn orders_a_late_model_manager_bad_states_and_a_change_of_law_replay_too() {
    let (folder, arena) = (tempdir().unwrap(), scenario("arena", &[]));
    let (path, mut random) = (folder.path().join("arena.mcap"), rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(3));
    let mut configuration = arena.vehicles[0].controller.clone();
    let (controller, mut manager) = controller_and_manager(&configuration.control, None).unwrap();
    let ((mut control_loop, mut handle), mut model) = (ControlLoop::new(controller), decode(&FAN_MODEL).unwrap());
    let mut logger =
        FlightLogger::begin(Recorder::create(&path, WhenFull::Wait).unwrap(), &configuration, &mut control_loop)
            .unwrap();
    let mut simulation = arena.simulations(0).next().unwrap().unwrap();
    for tick in 0..1800 {
        let (stamp, input) = simulation.measure().unwrap();
        [(700, Order::Hold), (850, Order::Mission), (1600, Order::Land)]
            .iter()
            .filter(|order| order.0 == tick)
            .for_each(|order| assert!(handle.order(order.1)));
        assert!(tick % 7 != 0 || control_loop.tick(stamp, &Input::Vector { x: Default::default(), r: None }).is_err());
        simulation.command(&control_loop.tick(stamp, &input).unwrap()).unwrap();
        simulation.advance();
        if let Some((_, law)) = [(800, "predictive"), (1200, "indi")].iter().find(|change| change.0 == tick) {
            configuration.control.law = law.to_string();
            let incoming;
            (incoming, manager) = controller_and_manager(&configuration.control, None).unwrap();
            logger.record_setup(&configuration).unwrap();
            handle.replace_controller(incoming);
        }
        if tick % 90 == 20 && tick < 1200 {
            model.version += 1;
            manager
                .receive(dmrac_onboard::Offer { model: encode(&model).unwrap(), pinned: true, withdrawn: Vec::new() })
                .unwrap();
        }
        if random.random_bool(0.1) {
            manager.poll(|event| logger.record_event(&event));
            logger.record_ticks();
        }
    }
    assert_eq!(logger.finish().unwrap(), 0);
    let ticks: Vec<_> = Reader::open(&path).unwrap().ticks().map(Result::unwrap).collect();
    let count = |flag: fn(&dmrac_proto::v1::Tick) -> bool| ticks.iter().filter(|tick| flag(tick)).count();
    assert!(count(|tick| tick.swap) >= 5 && count(|tick| tick.relief_swap) >= 1 && count(|tick| tick.relief) == 2);
    let check = check(&path).unwrap();
    assert!(check.identical && check.ticks == 1800);
}

#[test]
fn the_first_tick_that_differs_or_is_missing_is_reported() {
    let folder = tempdir().unwrap();
    let path = recorded(folder.path(), "fan", &SHORT, 0);
    let nudged = rewritten(&path, |mut entry| {
        if let Entry::Tick(tick) = &mut entry
            && tick.number >= 777
        {
            tick.command[1] = tick.command[1].next_up();
        }
        Some(entry)
    });
    let gapped = rewritten(&path, |entry| {
        (!matches!(&entry, Entry::Tick(tick) if (300..320).contains(&tick.number))).then_some(entry)
    });
    let [nudge, gap] = [&nudged, &gapped].map(|path| check(path).unwrap().first_difference.unwrap());
    assert!((nudge.tick, gap.tick) == (777, 300) && gap.cause.contains("not recorded"));
    let summary = Digest::of(&gapped).unwrap().summary;
    assert!(summary.ticks_missing == 20 && !summary.replayed);
}

#[test]
fn a_truncated_log_opens_up_to_the_cut_and_no_damage_goes_undetected() {
    let folder = tempdir().unwrap();
    let (path, copy) =
        (recorded(folder.path(), "wing-rock", &["seconds=40", NO_TRAINING], 0), folder.path().join("copy"));
    let (bytes, mut random) = (std::fs::read(&path).unwrap(), rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(4));
    let read = |bytes: &[u8]| {
        std::fs::write(&copy, bytes).unwrap();
        Reader::open(&copy)?.ticks().collect::<Result<Vec<_>, _>>()
    };
    let whole = read(&bytes).unwrap();
    for _ in 0..40 {
        let at = random.random_range(bytes.len() / 2..bytes.len());
        for ticks in [read(&bytes[..at]), read(&[&bytes[..at], &[0; 5000]].concat())].map(Result::unwrap) {
            assert!(ticks.len() >= 1000 && whole.starts_with(&ticks), "cut at {at}");
        }
        let (mut damaged, at) = (bytes.clone(), random.random_range(0..bytes.len()));
        damaged[at] ^= 1 << random.random_range(0..8);
        assert!(read(&damaged).ok().is_none_or(|ticks| ticks == whole), "a flip in byte {at} was not detected");
    }
}

#[test]
fn another_law_or_model_shows_what_it_would_have_predicted() {
    let folder = tempdir().unwrap();
    let path = recorded(folder.path(), "fan", &["seconds=25", NO_TRAINING], 9);
    let error = |law: Option<&str>, model| {
        predict(&path, Substitute { law: law.map(String::from), model }, std::io::sink()).unwrap()
    };
    let same = error(Some("predictive"), None);
    assert_eq!(same.error, same.flown_error);
    assert!(
        error(None, decode(&FAN_MODEL).ok()).error < 0.9 * same.error && error(Some("indi"), None).error != same.error
    );
}

#[test]
fn the_default_laws_own_band_holds_about_nine_labels_in_ten() {
    let folder = tempdir().unwrap();
    let coverage = |name: &str, changes: &[&str]| {
        let coverage = Digest::of(&recorded(folder.path(), name, changes, 7)).unwrap().summary.coverage;
        println!("{name} {changes:?}: coverage {coverage:.3?}");
        coverage
    };
    let coverages = ["fan", "gusts", "payload-drop", "wing-rock"].map(|name| coverage(name, &[]).unwrap());
    assert!(coverages.iter().all(|coverage| (0.85..0.97).contains(coverage)));

    // With its process noise nearly off, the filter is far too confident in gusts, and the coverage must show that.
    let overconfident =
        "controller.gains.predictive={force_drift=1e-9, force_linear_drift=1e-9, force_feature_drift=1e-9}";
    assert!(coverage("gusts", &[overconfident, NO_TRAINING]).unwrap() < 0.6);
    assert_eq!(coverage("gusts", &["controller.law=indi"]), None);
}

#[test]
fn a_report_escapes_the_names_of_flights() {
    let folder = tempdir().unwrap();
    let mut digests = ["fan", "gusts"].map(|name| Digest::of(&recorded(folder.path(), name, &[], 7)).unwrap());
    digests[0].summary.flight = "<img src=x onerror=alert(1)>".into();
    let page = report::recorded(&digests, None).unwrap();
    assert!(
        !page.contains("<img src=x")
            && page.contains("&amp;lt;img src=x")
            && page.contains("t-SNE of the features, by flight")
    );
}

#[test]
fn a_log_of_format_1_opens_with_nothing_lost() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/stored/1/flight.mcap");
    let summary = Digest::of(&path).unwrap().summary;
    assert_eq!((summary.ticks, summary.ticks_missing, summary.models_installed, summary.cut_off), (150, 0, 1, false));
}
