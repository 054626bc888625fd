use std::path::Path;

use rand::{RngExt, SeedableRng};

use super::{Lab, OFFBOARD};
use crate::support::talker::{FLEET, Talker};
use crate::{Daemon, refusal, wait_until};

#[test]
fn killed_at_any_moment_it_loses_no_model_and_trains_on() {
    let (mut lab, mut random) = (Lab::new(), rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1));
    let mut seen = 0;
    for life in 0..8 {
        let mut vehicle = Talker::start(&lab.service.url, &format!("quad-{life}"));
        seen = vehicle.earn_more_than(seen);
        for _ in 0..random.random_range(0..60) {
            vehicle.talk();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        lab.kill();
        seen = seen.max(vehicle.version());
        drop(vehicle);
        lab.start_again();
        let status = lab.status();
        assert!(status["model_version"].as_u64() >= Some(seen) && status["damaged"][0].is_null(), "{status}");
        seen = lab.fleet(&format!("export {FLEET} {seen} --out {life}.safetensors"))["model_version"].as_u64().unwrap();
    }
}

#[test]
fn the_buffer_outlives_a_kill_and_a_second_service_is_refused() {
    let mut lab = Lab::new();
    Talker::start(&lab.service.url, "quad").earn_more_than(0);
    wait_until("the buffer was stored", || lab.stored("learner").exists());
    assert!(refusal(lab.path(), OFFBOARD).contains("another service is using"));
    lab.kill();
    lab.start_again();
    assert!(lab.status()["buffered"].as_u64() >= Some(20));
}

#[test]
fn a_damaged_file_is_named_and_kept_and_its_version_is_not_used_again() {
    let mut lab = Lab::new();
    assert_eq!([lab.import(), lab.import(), lab.import()], [1, 2, 3]);
    lab.fleet(&format!("pin {FLEET} 1"));
    lab.kill();
    let files = ["learner", "ledger", "model-000003.safetensors"];
    files.iter().for_each(|file| std::fs::write(lab.stored(file), file).unwrap());
    lab.start_again();
    let status = lab.status();
    for file in files {
        assert!(status["damaged"].as_array().unwrap().contains(&format!("{file}.damaged").into()), "{status}");
        assert_eq!(std::fs::read_to_string(lab.stored(&format!("{file}.damaged"))).unwrap(), file);
    }
    assert_eq!((&status["model_version"], &status["pinned"]), (&1.into(), &true.into()));
    assert_eq!(lab.fleet(&format!("unpin {FLEET}"))["model_version"], 2);
    assert_eq!(lab.import(), 4);
}

#[test]
#[cfg(target_os = "linux")]
fn on_a_full_disk_it_serves_what_it_has_and_then_goes_on() {
    use crate::support::binary::with_fallible_disk;
    let mut lab = Lab::new();
    lab.kill();
    lab.service = Daemon::spawn(with_fallible_disk(lab.path(), OFFBOARD));
    let mut vehicle = Talker::start(&lab.service.url, "quad");
    vehicle.earn_more_than(0);
    lab.service.limit_files_to(Some(100));
    wait_until("the trouble showed", || {
        (0..10).for_each(|_| vehicle.talk());
        lab.status()["trouble"].as_str().is_some_and(|trouble| trouble.contains("model-"))
    });
    let (stored, mut newcomer) =
        (lab.status()["model_version"].as_u64().unwrap(), Talker::start(&lab.service.url, "new"));
    wait_until("a newcomer got the stored model", || newcomer.version() == stored);
    assert!(!lab.stored(&format!("model-{:06}.safetensors", stored + 1)).exists());
    lab.service.limit_files_to(None);
    vehicle.earn_more_than(stored);
    wait_until("the trouble had passed", || lab.status()["trouble"].is_null());
}

#[test]
fn a_folder_of_format_1_opens_whole() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/1/fleet");
    let lab = Lab::after(|folder| {
        let fleet = folder.join("dmrac-data/fleets").join(FLEET);
        std::fs::create_dir_all(&fleet).unwrap();
        for file in std::fs::read_dir(sample).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), fleet.join(file.file_name())).unwrap();
        }
    });
    let status = lab.status();
    assert!(status["damaged"][0].is_null() && status["buffered"].as_u64() > Some(40), "{status}");
    assert!(status["pinned"] == true && status["model_version"] == 1 && status["history"][1]["withdrawn"].is_string());
}
