//! A model never moves to another airframe, or from a simulator to a real vehicle, without the user being told. Nor do
//! two vehicles share a name unnoticed.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;

use dmrac_onboard::log::Reader;
use dmrac_proto::model_file;

use super::Site;
use super::sharing::hover_until_model_is_flown;
use crate::daemons::ONBOARD;
use crate::support::talker::{FLEET, Talker};
use crate::{dmrac, objects, output, refusal, wait_until};

const REAL: &str = "onboard hummingbird --link udp://127.0.0.1:0 --set onboard.simulated=false";
const HEAVY: &str = "onboard heavy --link udp://127.0.0.1:0";

/// Runs a daemon until it has logged `words`. Returns whether it started with a model.
fn starts_with_model(site: &Site, arguments: &str, words: &str) -> bool {
    let [said, log] = ["said.txt", "flight.mcap"].map(|name| dmrac_settings::files::free_name(&site.path().join(name)));
    let mut command = dmrac(site.path(), &format!("{arguments} --until-stdin-closes --log {}", log.display()));
    let mut daemon = command.stdin(Stdio::piped()).stderr(File::create(&said).unwrap()).spawn().unwrap();
    wait_until(words, || std::fs::read_to_string(&said).unwrap().contains(words));
    assert!(daemon.wait().unwrap().success());
    !Reader::open(&log).unwrap().setup.model.is_empty()
}

/// The path of a model in the vehicle's cache.
fn cached(site: &Site, file: &str) -> PathBuf {
    site.path().join("dmrac-vehicle/models").join(FLEET).join(file)
}

#[test]
fn a_model_file_flies_only_on_a_similar_airframe_unless_the_user_accepts_it() {
    let (site, model) = (Site::new(), "--model fan.safetensors");
    let message = refusal(site.path(), &format!("{HEAVY} {model} --until-stdin-closes"));
    assert!(message.contains("simulated multirotor of 0.5 kg") && message.contains("--accept-unlike"), "{message}");
    assert!(starts_with_model(&site, &format!("{HEAVY} {model} --accept-unlike"), "although it was learned on"));
    assert!(starts_with_model(&site, &format!("{ONBOARD} {model} --set multirotor.mass=0.56"), "listening"));
    assert!(!starts_with_model(&site, &format!("{REAL} {model}"), "not flying"));
    let simulated = dmrac(site.path(), &format!("sim heavy --seconds 1 {model}")).output().unwrap();
    assert!(simulated.status.success() && String::from_utf8_lossy(&simulated.stderr).contains("although"));

    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/fleet/model-000001.safetensors");
    assert!(starts_with_model(&site, &format!("{REAL} --model {stored}"), "does not say what it was learned on"));
}

#[test]
fn unlike_vehicles_get_separate_fleets_and_separate_cached_models() {
    let mut site = Site::new();
    hover_until_model_is_flown(&site, "rehearsal.mcap", site.import());
    let (service, rehearsed) =
        (format!("--offboard {}", site.service.url), std::fs::read(cached(&site, "vehicle.safetensors")));
    assert!(!starts_with_model(&site, &format!("{REAL} {service}"), "in the fleet multirotor-predictive.unlike-1"));
    assert!(!starts_with_model(&site, &format!("{HEAVY} {service}"), "in the fleet multirotor-predictive.unlike-2"));
    assert!(starts_with_model(&site, &format!("{HEAVY} {service} --accept-unlike"), "connected to"));

    let import = format!("fleet import {FLEET}.unlike-1 fan.safetensors {service}");
    assert!(refusal(site.path(), &import).contains("the fleet is for a real multirotor"));
    output(site.path(), &format!("{import} --accept-unlike"));
    site.kill();
    site.restart();
    wait_until("the real vehicle kept its own", || {
        starts_with_model(&site, &format!("{REAL} {service}"), "unlike-1");
        cached(&site, "vehicle@2.safetensors").exists()
    });
    assert!(!model_file::read(&cached(&site, "vehicle@2.safetensors")).unwrap().origin.unwrap().simulated);
    assert_eq!(std::fs::read(cached(&site, "vehicle.safetensors")).unwrap(), rehearsed.unwrap());
    site.kill();
    assert!(starts_with_model(&site, &format!("{REAL} {service}"), "vehicle@2.safetensors"));
}

#[test]
fn a_cached_model_and_a_fleet_of_format_1_fly_with_a_warning_that_they_have_no_origin() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/fleet/model-000001.safetensors");
    let site = Site::prepared(|folder| {
        for (place, name) in [("dmrac-vehicle/models", "vehicle"), ("dmrac-data/fleets", "model-000001")] {
            let folder = folder.join(place).join(FLEET);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::copy(stored, folder.join(format!("{name}.safetensors"))).unwrap();
        }
    });
    let arguments = format!("{REAL} --offboard {}", site.service.url);
    assert!(starts_with_model(&site, &arguments, "the fleet is now for a real multirotor"));
    assert!(starts_with_model(&site, &arguments, "that model does not say"));
}

#[test]
fn a_model_from_logs_records_their_airframe() {
    let site = Site::new();
    output(site.path(), "sim fan --seconds 10 --freeze training --log light.mcap");
    output(site.path(), "sim heavy --seconds 10 --freeze training --log heavy.mcap");
    let train = |logs: &str, out: &str| {
        let said = objects(site.path(), &format!("train {logs} --out {out} --set learner.layers=[4]")).remove(0);
        (model_file::read(&site.path().join(out)).unwrap().origin, said["estimates"].is_null())
    };
    let (origin, unestimated) = train("heavy.mcap", "one");
    assert!(origin.unwrap().to_string().starts_with("a simulated multirotor of 3 kg") && !unestimated);
    assert_eq!(train("light.mcap heavy.mcap", "both"), (None, true));
}

#[test]
fn two_vehicles_of_one_name_are_warned_and_marked_in_the_status() {
    let site = Site::new();
    let _twin = Talker::start(&site.service.url, "twin");
    starts_with_model(&site, &format!("{ONBOARD} --name twin --offboard {}", site.service.url), "is also called twin");
    wait_until("the warning had passed", || site.status()["vehicles"][0]["suspicion"].is_null());
    let _other = Talker::start(&site.service.url, "twin");
    wait_until("it showed", || site.status()["vehicles"][1]["suspicion"] == "another vehicle has the same name");
}
