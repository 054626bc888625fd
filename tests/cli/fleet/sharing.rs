use std::process::Stdio;

use dmrac_proto::v1::Verdict;
use dmrac_proto::v1::verdict::Opinion;
use serde_json::json;

use super::Lab;
use crate::daemons::{ONBOARD, exchange, model_in_use, plant};
use crate::support::talker::{FLEET, Talker};
use crate::{Daemon, dmrac, refusal, wait_until};

pub fn hover_until_it_flies(lab: &Lab, log: &str, version: u64) {
    let daemon = Daemon::start(lab.path(), &format!("{ONBOARD} --offboard {} --log {log}", lab.service.url));
    let (socket, mut t) = (plant(&daemon), 0.0);
    wait_until("the model was flown", || {
        t += 1e-4;
        exchange(&socket, t);
        model_in_use(&lab.path().join(log)) == Some(version)
    });
    daemon.stop();
}

#[test]
fn a_newcomer_gets_the_model_and_starts_with_it_when_there_is_no_network() {
    let mut lab = Lab::new();
    let version = lab.import();
    hover_until_it_flies(&lab, "first.mcap", version);
    assert_eq!(lab.status()["vehicles"][0]["name"], "vehicle");
    lab.kill();
    hover_until_it_flies(&lab, "second.mcap", version);
}

#[test]
fn a_misfit_is_told_why_and_gets_a_fleet_of_its_own_by_default() {
    let lab = Lab::new();
    lab.import();
    let (errors, arguments) = (
        lab.path().join("misfit.txt"),
        format!("onboard wing-rock --link udp://127.0.0.1:0 --offboard {}", lab.service.url),
    );
    let mut command = dmrac(lab.path(), &format!("{arguments} --fleet {FLEET} --until-stdin-closes"));
    let mut misfit = command.stdin(Stdio::piped()).stderr(std::fs::File::create(&errors).unwrap()).spawn().unwrap();
    wait_until("the misfit was told", || std::fs::read_to_string(&errors).unwrap().contains("its inputs are"));
    assert!(misfit.wait().unwrap().success());

    let _other = Daemon::start(lab.path(), &arguments);
    let status = format!("fleet status --offboard {}", lab.service.url);
    wait_until("there were two fleets", || crate::objects(lab.path(), &status).len() == 2);
    assert_eq!(lab.fleet("status linear-predictive")["model_version"], 0);
}

#[test]
fn an_operator_pins_rolls_back_and_exports_and_it_all_survives_a_restart() {
    let mut lab = Lab::new();
    let mut vehicle = Talker::start(&lab.service.url, "quad");
    assert_eq!([lab.import(), lab.import(), lab.import()], [1, 2, 3]);
    assert_eq!(lab.fleet(&format!("pin {FLEET} 2"))["pinned"], true);
    assert_eq!(lab.import(), 2);
    wait_until("the pin reached the vehicle", || vehicle.version() == 2 && vehicle.offer.as_ref().unwrap().pinned);
    lab.kill();
    lab.start_again();
    assert_eq!(lab.status()["model_version"], 2);
    assert_eq!(lab.fleet(&format!("unpin {FLEET}"))["model_version"], 4);
    assert_eq!(lab.fleet(&format!("roll-back {FLEET}"))["model_version"], 3);
    assert_eq!(lab.fleet(&format!("roll-back {FLEET} 1"))["model_version"], 1);
    lab.kill();
    lab.start_again();
    wait_until("the rollback reached it", || vehicle.version() == 1);
    assert_eq!(vehicle.offer.as_ref().unwrap().withdrawn, [2, 3, 4]);
    assert_eq!(lab.import(), 5);

    lab.fleet(&format!("export {FLEET} 3 --out three.safetensors"));
    let exported = std::fs::read(lab.path().join("three.safetensors")).unwrap();
    assert!(exported == std::fs::read(lab.stored("model-000003.safetensors")).unwrap());
    let refused = |arguments: String| refusal(lab.path(), &format!("fleet {arguments} --offboard {}", lab.service.url));
    assert!(refused(format!("export {FLEET} --out three.safetensors")).contains("new file"));
    assert!(refused(format!("pin {FLEET} 9")).contains("no version 9"));
    assert!(refused("pin other".into()).contains("no fleet \"other\""));
}

#[test]
fn a_model_that_most_vehicles_turn_down_is_withdrawn() {
    let lab = Lab::new();
    let mut vehicles = ["a", "b", "c"].map(|name| Talker::start(&lab.service.url, name));
    let flying =
        || lab.status()["vehicles"].as_array().map(|all| all.iter().filter(|one| one["phase"] == "mission").count());
    wait_until("all three flew", || flying() == Some(3));
    assert_eq!([lab.import(), lab.import()], [1, 2]);
    vehicles[0].uplink.send_verdict(Verdict { version: 2, opinion: Opinion::Harmed.into() });
    wait_until("one had complained", || lab.status()["history"][1]["harmed"] == 1);
    assert_eq!(lab.status()["model_version"], 2);
    wait_until("the third was told", || {
        vehicles[1].uplink.send_verdict(Verdict { version: 2, opinion: Opinion::Rejected.into() });
        vehicles[2].version() == 1
    });
    assert_eq!(vehicles[2].offer.as_ref().unwrap().withdrawn, [2]);
}

#[test]
fn a_vehicle_with_the_wrong_units_is_visibly_set_aside() {
    let lab = Lab::new();
    let mut vehicles = ["a", "b", "c", "odd"].map(|name| Talker::start(&lab.service.url, name));
    wait_until("it was set aside", || {
        for (index, vehicle) in vehicles.iter_mut().enumerate() {
            for _ in 0..5 {
                let mut sample = vehicle.next_sample();
                sample.inputs.iter_mut().filter(|_| index == 3).for_each(|input| *input *= 1000.0);
                vehicle.uplink.send(sample);
            }
        }
        lab.status()["vehicles"][3]["suspicion"].as_str().is_some_and(|why| why.contains("units"))
    });
    assert_eq!(lab.status()["vehicles"][3]["weight"], json!(0.0));
}
