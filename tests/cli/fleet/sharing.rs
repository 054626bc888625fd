//! How models reach vehicles, and how operators and vehicles withdraw them.

use std::process::Stdio;

use dmrac_proto::v1::Verdict;
use dmrac_proto::v1::verdict::Opinion;
use serde_json::json;

use super::Site;
use crate::daemons::{ONBOARD, exchange, model_in_use, plant};
use crate::support::talker::{FLEET, Talker};
use crate::{Daemon, dmrac, refusal, wait_until};

pub fn hover_until_model_is_flown(site: &Site, log: &str, version: u64) {
    let daemon = Daemon::start(site.path(), &format!("{ONBOARD} --offboard {} --log {log}", site.service.url));
    let (socket, mut t) = (plant(&daemon), 0.0);
    wait_until("the model was flown", || {
        t += 1e-4;
        exchange(&socket, t);
        model_in_use(&site.path().join(log)) == Some(version)
    });
    daemon.stop();
}

#[test]
fn a_newcomer_gets_the_model_and_starts_with_it_when_there_is_no_network() {
    let mut site = Site::new();
    let version = site.import();
    hover_until_model_is_flown(&site, "first.mcap", version);
    assert_eq!(site.status()["vehicles"][0]["name"], "vehicle");
    site.kill();
    hover_until_model_is_flown(&site, "second.mcap", version);
}

#[test]
fn a_vehicle_that_does_not_fit_is_told_why_and_gets_a_fleet_of_its_own_by_default() {
    let site = Site::new();
    site.import();
    let (errors, arguments) = (
        site.path().join("mismatched.txt"),
        format!("onboard wing-rock --link udp://127.0.0.1:0 --offboard {}", site.service.url),
    );
    let mut command = dmrac(site.path(), &format!("{arguments} --fleet {FLEET} --until-stdin-closes"));
    let mut mismatched = command.stdin(Stdio::piped()).stderr(std::fs::File::create(&errors).unwrap()).spawn().unwrap();
    wait_until("the vehicle was told", || std::fs::read_to_string(&errors).unwrap().contains("its inputs are"));
    assert!(mismatched.wait().unwrap().success());

    let _other = Daemon::start(site.path(), &arguments);
    let status = format!("fleet status --offboard {}", site.service.url);
    wait_until("there were two fleets", || crate::objects(site.path(), &status).len() == 2);
    assert_eq!(site.fleet("status linear-predictive")["model_version"], 0);
}

#[test]
fn an_operator_pins_rolls_back_and_exports_and_it_all_survives_a_restart() {
    let mut site = Site::new();
    let mut vehicle = Talker::start(&site.service.url, "quad");
    assert_eq!([site.import(), site.import(), site.import()], [1, 2, 3]);
    assert_eq!(site.fleet(&format!("pin {FLEET} 2"))["pinned"], true);
    assert_eq!(site.import(), 2);
    wait_until("the pin reached the vehicle", || vehicle.version() == 2 && vehicle.offer.as_ref().unwrap().pinned);
    site.kill();
    site.restart();
    assert_eq!(site.status()["model_version"], 2);
    assert_eq!(site.fleet(&format!("unpin {FLEET}"))["model_version"], 4);
    assert_eq!(site.fleet(&format!("roll-back {FLEET}"))["model_version"], 3);
    assert_eq!(site.fleet(&format!("roll-back {FLEET} 1"))["model_version"], 1);
    site.kill();
    site.restart();
    wait_until("the rollback reached it", || vehicle.version() == 1);
    assert_eq!(vehicle.offer.as_ref().unwrap().withdrawn, [2, 3, 4]);
    assert_eq!(site.import(), 5);

    site.fleet(&format!("export {FLEET} 3 --out three.safetensors"));
    let exported = std::fs::read(site.path().join("three.safetensors")).unwrap();
    assert!(exported == std::fs::read(site.stored("model-000003.safetensors")).unwrap());
    let refused =
        |arguments: String| refusal(site.path(), &format!("fleet {arguments} --offboard {}", site.service.url));
    assert!(refused(format!("export {FLEET} --out three.safetensors")).contains("new file"));
    assert!(refused(format!("pin {FLEET} 9")).contains("no version 9"));
    assert!(refused("pin other".into()).contains("no fleet \"other\""));
}

#[test]
fn a_model_that_most_vehicles_reject_is_withdrawn() {
    let site = Site::new();
    let mut vehicles = ["a", "b", "c"].map(|name| Talker::start(&site.service.url, name));
    let flying =
        || site.status()["vehicles"].as_array().map(|all| all.iter().filter(|one| one["phase"] == "mission").count());
    wait_until("all three flew", || flying() == Some(3));
    assert_eq!([site.import(), site.import()], [1, 2]);
    vehicles[0].uplink.send_verdict(Verdict { version: 2, opinion: Opinion::Harmed.into() });
    wait_until("one had complained", || site.status()["history"][1]["harmed"] == 1);
    assert_eq!(site.status()["model_version"], 2);
    wait_until("the third was told", || {
        vehicles[1].uplink.send_verdict(Verdict { version: 2, opinion: Opinion::Rejected.into() });
        vehicles[2].version() == 1
    });
    assert_eq!(vehicles[2].offer.as_ref().unwrap().withdrawn, [2]);
}

#[test]
fn a_vehicle_with_the_wrong_units_is_shown_as_excluded() {
    let site = Site::new();
    let mut vehicles = ["a", "b", "c", "odd"].map(|name| Talker::start(&site.service.url, name));
    wait_until("it was excluded", || {
        for (index, vehicle) in vehicles.iter_mut().enumerate() {
            for _ in 0..5 {
                let mut sample = vehicle.next_sample();
                sample.inputs.iter_mut().filter(|_| index == 3).for_each(|input| *input *= 1000.0);
                vehicle.uplink.send(sample);
            }
        }
        site.status()["vehicles"][3]["suspicion"].as_str().is_some_and(|why| why.contains("units"))
    });
    assert_eq!(site.status()["vehicles"][3]["weight"], json!(0.0));
}
