//! How a daemon records its flights, also when it is killed or the disk is full.

use std::path::Path;

use serde_json::Value;
use tempfile::tempdir;

use crate::daemons::{ONBOARD, exchange, plant};
use crate::{Daemon, objects, output, refusal, wait_until};

fn ticks_in(log: &Path) -> usize {
    dmrac_onboard::log::Reader::open(log).map_or(0, |log| log.ticks().count())
}

#[test]
fn a_daemon_records_by_default_and_every_command_can_read_its_logs() {
    let scratch = tempdir().unwrap();
    let folder = scratch.path();
    let service = Daemon::start(folder, "offboard --listen 127.0.0.1:0");
    let daemon = Daemon::start(folder, &format!("{ONBOARD} --offboard {}", service.url));
    for seconds in [30, 5] {
        output(folder, &format!("sim-bridge fan --seconds {seconds} --speed 10 --link {}", daemon.url));
    }
    let summary = daemon.stop();
    let logs: Vec<&str> = summary["logs"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    assert!(
        logs.len() == 2 && summary["records_lost"] == 0 && summary["models_installed"].as_u64() > Some(0),
        "{summary}"
    );
    for (log, ticks) in logs.iter().zip([3000, 500]) {
        assert_eq!(objects(folder, &format!("replay {log}"))[0]["ticks"], ticks);
        assert_eq!(output(folder, &format!("export {log}")).lines().count(), ticks + 1);
    }

    let (first, both) = (logs[0], logs.join(" "));
    assert_eq!(objects(folder, &format!("report {both} --out page.html")).len(), 2);
    assert!(refusal(folder, &format!("report {both} --out page.html")).contains("new file"));
    assert_eq!(objects(folder, &format!("train {both} --out model.safetensors"))[0]["flights"], 2);
    let scores = &objects(folder, &format!("evaluate model.safetensors {first}"))[0];
    assert!(
        scores["model"].as_f64() < scores["linear"].as_f64() && scores["linear"].as_f64() < scores["zero"].as_f64()
    );
    assert!(objects(folder, &format!("replay {first} --model model.safetensors --out other.csv"))[0]["error"].is_f64());
    output(folder, &format!("fleet import seeded model.safetensors --offboard {}", service.url));
    Daemon::start(folder, &format!("{ONBOARD} --model model.safetensors --no-log")).stop();
    assert!(refusal(folder, "train other.csv --out x").contains("--columns"));
    assert!(refusal(folder, "replay other.csv").contains("other.csv: it is not an MCAP log"));
}

#[test]
fn a_daemon_that_is_killed_leaves_a_log_that_replays() {
    let folder = tempdir().unwrap();
    let daemon = Daemon::start(folder.path(), &format!("{ONBOARD} --log flight.mcap"));
    let socket = plant(&daemon);
    (0..100).for_each(|tick| drop(exchange(&socket, 0.01 * f64::from(tick))));
    wait_until("the ticks were on the disk", || ticks_in(&folder.path().join("flight.mcap")) == 100);
    drop(daemon);
    let check = &objects(folder.path(), "replay flight.mcap")[0];
    assert!(check["ticks"] == 100 && check["cut_off"] == true);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_loses_records_but_no_tick_and_recording_resumes_afterwards() {
    let folder = tempdir().unwrap();
    let daemon = Daemon::spawn(crate::with_fallible_disk(folder.path(), &format!("{ONBOARD} --log flight.mcap")));
    let (socket, log, mut ticks) = (plant(&daemon), folder.path().join("flight.mcap"), 0);
    let mut fly = |count: u32| {
        (ticks..ticks + count).for_each(|tick| drop(exchange(&socket, 0.01 * f64::from(tick))));
        ticks += count;
        ticks as usize
    };
    daemon.limit_files_to(Some(20_000));
    wait_until("the disk was full", || fly(50) > 0 && log.metadata().unwrap().len() == 20_000);
    // These are more ticks than the recorder can queue, so some records must be lost.
    let flown = fly(12_000);
    daemon.limit_files_to(None);
    let last = || dmrac_onboard::log::Reader::open(&log).ok()?.ticks().last().map(|tick| tick.unwrap().number as usize);
    wait_until("it recorded again", || fly(50) > 0 && last() > Some(flown));
    let (flown, summary) = (fly(0), daemon.stop());
    let missing = (flown - ticks_in(&log)) as u64;
    assert!(
        summary["ticks"] == flown
            && missing > 0
            && (missing..missing + 9).contains(&summary["records_lost"].as_u64().unwrap())
    );
    assert!(refusal(folder.path(), "replay flight.mcap").contains("were not recorded"));
}

#[test]
fn at_the_cap_or_the_reserve_recording_stops_the_flight_goes_on_and_nothing_is_deleted() {
    let scratch = tempdir().unwrap();
    let (folder, logs) = (scratch.path(), scratch.path().join("dmrac-vehicle/logs"));
    std::fs::create_dir_all(&logs).unwrap();
    std::fs::write(logs.join("old.mcap"), vec![7; 900_000]).unwrap();
    let fly = |limit: &str| {
        let daemon = Daemon::start(folder, &format!("{ONBOARD} --set onboard.{limit}"));
        output(folder, &format!("sim-bridge gusts --seconds 15 --speed 20 --link {}", daemon.url));
        daemon.stop()
    };
    let capped = fly("log_cap_mb=1");
    let log = folder.join(capped["logs"][0].as_str().unwrap());
    assert!(capped["ticks"] == 1500 && capped["records_lost"].as_u64() > Some(500), "{capped}");
    // The old log leaves 100 kB under the cap. The new log may exceed that by the chunk that was being written.
    assert!(ticks_in(&log) > 100 && log.metadata().unwrap().len() < 400_000);
    for limit in ["log_cap_mb=1", "log_reserve_mb=1e9"] {
        let unrecorded = fly(limit);
        assert!(unrecorded["ticks"] == 1500 && unrecorded["logs"][0].is_null(), "{unrecorded}");
    }
    assert!(logs.read_dir().unwrap().count() == 2 && logs.join("old.mcap").metadata().unwrap().len() == 900_000);
    let named = format!("{ONBOARD} --log named.mcap --set onboard.log_reserve_mb=1e9");
    assert!(refusal(folder, &named).contains("onboard.log_reserve_mb") && !folder.join("named.mcap").exists());
}
