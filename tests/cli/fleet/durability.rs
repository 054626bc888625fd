//! The service keeps its models and its buffer through crashes, damaged files and a full disk.

use std::path::Path;

use rand::{RngExt, SeedableRng};

use super::{OFFBOARD, Site};
use crate::support::talker::{FLEET, Talker};
use crate::{Daemon, refusal, wait_until};

#[test]
fn a_service_that_is_killed_at_any_moment_loses_no_model_and_continues_training() {
    let (mut site, mut random) = (Site::new(), rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1));
    let mut seen = 0;
    for run in 0..8 {
        let mut vehicle = Talker::start(&site.service.url, &format!("quad-{run}"));
        seen = vehicle.earn_more_than(seen);
        for _ in 0..random.random_range(0..60) {
            vehicle.talk();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        site.kill();
        seen = seen.max(vehicle.version());
        drop(vehicle);
        site.restart();
        let status = site.status();
        assert!(status["model_version"].as_u64() >= Some(seen) && status["damaged"][0].is_null(), "{status}");
        seen = site.fleet(&format!("export {FLEET} {seen} --out {run}.safetensors"))["model_version"].as_u64().unwrap();
    }
}

#[test]
fn the_buffer_survives_a_kill_and_a_second_service_is_refused() {
    let mut site = Site::new();
    Talker::start(&site.service.url, "quad").earn_more_than(0);
    wait_until("the buffer was stored", || site.stored("learner").exists());
    assert!(refusal(site.path(), OFFBOARD).contains("another service is using"));
    site.kill();
    site.restart();
    assert!(site.status()["buffered"].as_u64() >= Some(20));
}

#[test]
fn a_damaged_file_is_reported_and_kept_and_its_version_is_not_used_again() {
    let mut site = Site::new();
    assert_eq!([site.import(), site.import(), site.import()], [1, 2, 3]);
    site.fleet(&format!("pin {FLEET} 1"));
    site.kill();
    let files = ["learner", "ledger", "model-000003.safetensors"];
    files.iter().for_each(|file| std::fs::write(site.stored(file), file).unwrap());
    site.restart();
    let status = site.status();
    for file in files {
        assert!(status["damaged"].as_array().unwrap().contains(&format!("{file}.damaged").into()), "{status}");
        assert_eq!(std::fs::read_to_string(site.stored(&format!("{file}.damaged"))).unwrap(), file);
    }
    assert_eq!((&status["model_version"], &status["pinned"]), (&1.into(), &true.into()));
    assert_eq!(site.fleet(&format!("unpin {FLEET}"))["model_version"], 2);
    assert_eq!(site.import(), 4);
}

#[test]
#[cfg(target_os = "linux")]
fn on_a_full_disk_the_service_serves_its_stored_model_and_recovers_afterwards() {
    use crate::support::binary::with_fallible_disk;
    let mut site = Site::new();
    site.kill();
    site.service = Daemon::spawn(with_fallible_disk(site.path(), OFFBOARD));
    let mut vehicle = Talker::start(&site.service.url, "quad");
    vehicle.earn_more_than(0);
    site.service.limit_files_to(Some(100));
    wait_until("the status showed the failure", || {
        (0..10).for_each(|_| vehicle.talk());
        site.status()["trouble"].as_str().is_some_and(|trouble| trouble.contains("model-"))
    });
    let (stored, mut newcomer) =
        (site.status()["model_version"].as_u64().unwrap(), Talker::start(&site.service.url, "new"));
    wait_until("a newcomer got the stored model", || newcomer.version() == stored);
    assert!(!site.stored(&format!("model-{:06}.safetensors", stored + 1)).exists());
    site.service.limit_files_to(None);
    vehicle.earn_more_than(stored);
    wait_until("the failure had cleared", || site.status()["trouble"].is_null());
}

#[test]
fn a_folder_of_format_1_opens_with_nothing_lost() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/1/fleet");
    let site = Site::prepared(|folder| {
        let fleet = folder.join("dmrac-data/fleets").join(FLEET);
        std::fs::create_dir_all(&fleet).unwrap();
        for file in std::fs::read_dir(sample).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), fleet.join(file.file_name())).unwrap();
        }
    });
    let status = site.status();
    assert!(status["damaged"][0].is_null() && status["buffered"].as_u64() > Some(40), "{status}");
    assert!(status["pinned"] == true && status["model_version"] == 1 && status["history"][1]["withdrawn"].is_string());
}
