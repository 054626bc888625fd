//! No model passes unnoticed between unlike airframes or from a rehearsal to a real flight, and no name is shared.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;

use dmrac_onboard::log::Reader;
use dmrac_proto::model_file;

use super::Lab;
use super::sharing::hover_until_it_flies;
use crate::daemons::ONBOARD;
use crate::support::talker::{FLEET, Talker};
use crate::{dmrac, objects, output, refusal, wait_until};

const REAL: &str = "onboard hummingbird --link udp://127.0.0.1:0 --set onboard.simulated=false";
const HEAVY: &str = "onboard heavy --link udp://127.0.0.1:0";

/// Runs a daemon until it has said `words`. Returns whether it started with a model.
fn starts_with_model(lab: &Lab, arguments: &str, words: &str) -> bool {
    let [said, log] = ["said.txt", "flight.mcap"].map(|name| dmrac_settings::files::free_name(&lab.path().join(name)));
    let mut command = dmrac(lab.path(), &format!("{arguments} --until-stdin-closes --log {}", log.display()));
    let mut daemon = command.stdin(Stdio::piped()).stderr(File::create(&said).unwrap()).spawn().unwrap();
    wait_until(words, || std::fs::read_to_string(&said).unwrap().contains(words));
    assert!(daemon.wait().unwrap().success());
    !Reader::open(&log).unwrap().setup.model.is_empty()
}

fn kept(lab: &Lab, file: &str) -> PathBuf {
    lab.path().join("dmrac-vehicle/models").join(FLEET).join(file)
}

#[test]
fn a_named_model_flies_only_on_its_like_unless_the_user_accepts_it() {
    let (lab, model) = (Lab::new(), "--model fan.safetensors");
    let message = refusal(lab.path(), &format!("{HEAVY} {model} --until-stdin-closes"));
    assert!(message.contains("simulated multirotor of 0.5 kg") && message.contains("--accept-unlike"), "{message}");
    assert!(starts_with_model(&lab, &format!("{HEAVY} {model} --accept-unlike"), "although it was learned on"));
    assert!(starts_with_model(&lab, &format!("{ONBOARD} {model} --set multirotor.mass=0.56"), "listening"));
    assert!(!starts_with_model(&lab, &format!("{REAL} {model}"), "not flying"));
    let simulated = dmrac(lab.path(), &format!("sim heavy --seconds 1 {model}")).output().unwrap();
    assert!(simulated.status.success() && String::from_utf8_lossy(&simulated.stderr).contains("although"));

    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/fleet/model-000001.safetensors");
    assert!(starts_with_model(&lab, &format!("{REAL} --model {stored}"), "does not say what it was learned on"));
}

#[test]
fn unlike_vehicles_learn_apart_and_keep_their_models_apart() {
    let mut lab = Lab::new();
    hover_until_it_flies(&lab, "rehearsal.mcap", lab.import());
    let (service, rehearsed) =
        (format!("--offboard {}", lab.service.url), std::fs::read(kept(&lab, "vehicle.safetensors")));
    assert!(!starts_with_model(&lab, &format!("{REAL} {service}"), "in the fleet multirotor-predictive.unlike-1"));
    assert!(!starts_with_model(&lab, &format!("{HEAVY} {service}"), "in the fleet multirotor-predictive.unlike-2"));
    assert!(starts_with_model(&lab, &format!("{HEAVY} {service} --accept-unlike"), "connected to"));

    let import = format!("fleet import {FLEET}.unlike-1 fan.safetensors {service}");
    assert!(refusal(lab.path(), &import).contains("the fleet is for a real multirotor"));
    output(lab.path(), &format!("{import} --accept-unlike"));
    lab.kill();
    lab.start_again();
    wait_until("the real vehicle kept its own", || {
        starts_with_model(&lab, &format!("{REAL} {service}"), "unlike-1");
        kept(&lab, "vehicle@2.safetensors").exists()
    });
    assert!(!model_file::read(&kept(&lab, "vehicle@2.safetensors")).unwrap().origin.unwrap().simulated);
    assert_eq!(std::fs::read(kept(&lab, "vehicle.safetensors")).unwrap(), rehearsed.unwrap());
    lab.kill();
    assert!(starts_with_model(&lab, &format!("{REAL} {service}"), "vehicle@2.safetensors"));
}

#[test]
fn a_kept_model_and_a_fleet_of_format_1_still_fly_and_say_what_they_lack() {
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/fleet/model-000001.safetensors");
    let lab = Lab::after(|folder| {
        for (place, name) in [("dmrac-vehicle/models", "vehicle"), ("dmrac-data/fleets", "model-000001")] {
            let folder = folder.join(place).join(FLEET);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::copy(stored, folder.join(format!("{name}.safetensors"))).unwrap();
        }
    });
    let arguments = format!("{REAL} --offboard {}", lab.service.url);
    assert!(starts_with_model(&lab, &arguments, "the fleet is now for a real multirotor"));
    assert!(starts_with_model(&lab, &arguments, "that model does not say"));
}

#[test]
fn a_model_from_logs_knows_their_vehicle() {
    let lab = Lab::new();
    output(lab.path(), "sim fan --seconds 10 --freeze training --log light.mcap");
    output(lab.path(), "sim heavy --seconds 10 --freeze training --log heavy.mcap");
    let train = |logs: &str, out: &str| {
        let said = objects(lab.path(), &format!("train {logs} --out {out} --set learner.layers=[4]")).remove(0);
        (model_file::read(&lab.path().join(out)).unwrap().origin, said["estimates"].is_null())
    };
    let (origin, unestimated) = train("heavy.mcap", "one");
    assert!(origin.unwrap().to_string().starts_with("a simulated multirotor of 3 kg") && !unestimated);
    assert_eq!(train("light.mcap heavy.mcap", "both"), (None, true));
}

#[test]
fn two_vehicles_of_one_name_are_told_and_shown() {
    let lab = Lab::new();
    let _twin = Talker::start(&lab.service.url, "twin");
    starts_with_model(&lab, &format!("{ONBOARD} --name twin --offboard {}", lab.service.url), "is also called twin");
    wait_until("the warning had passed", || lab.status()["vehicles"][0]["suspicion"].is_null());
    let _other = Talker::start(&lab.service.url, "twin");
    wait_until("it showed", || lab.status()["vehicles"][1]["suspicion"] == "another vehicle has the same name");
}
