//! Tests what `dmrac check` reports about a path, and which paths it and `dmrac onboard` refuse.

use std::f64::consts::TAU;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{objects, output, refusal};

const FENCE: &str = "supervisor.fence = { min = [-2, -2, 0], max = [2, 2, 3] }";

/// Writes `quad.toml`, which is the preset `hummingbird` plus `keys`, and `path.csv` with `rows`, separated by spaces.
fn write(folder: &Path, keys: &str, rows: &str) {
    std::fs::write(folder.join("quad.toml"), format!("base = 'hummingbird'\n{keys}")).unwrap();
    std::fs::write(folder.join("path.csv"), format!("t,x,y,z\n{}", rows.replace(' ', "\n"))).unwrap();
}

fn survey(keys: &str, rows: &str) -> Value {
    let folder = tempdir().unwrap();
    write(folder.path(), keys, rows);
    objects(folder.path(), "check quad.toml")[0]["path"].clone()
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, share: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= share * expected.abs(), "{found}, not {expected}");
}

#[test]
fn the_extent_and_peaks_of_every_kind_of_trajectory_match_its_formula() {
    let (circle, omega) =
        (survey(&format!("{FENCE}\ntrajectory.circle = {{ radius = 1.5, period = 4 }}"), ""), TAU / 4.0);
    let (centripetal, weight) = (1.5 * omega * omega, 9.81_f64);
    assert_near(&circle["speed"], 1.5 * omega, 1e-9);
    assert_near(&circle["acceleration"], centripetal, 1e-9);
    assert_near(&circle["thrust"], 0.5 * weight.hypot(centripetal), 1e-9);
    assert_near(&circle["tilt"], centripetal.atan2(weight), 1e-9);
    assert_near(&circle["body_rate"], omega * centripetal / weight.hypot(centripetal), 1e-9);
    assert_near(&circle["start_within"][0][1], 0.5, 1e-6);
    assert_eq!(circle["relative"], json!([true, true, true]));

    let waves = "[{ amplitude = 1, frequency = 1 }, { amplitude = 0.5, frequency = 2.37 }]";
    let legs = "[{ seconds = 9, trajectory.hover.position = [0, 0, 1] }, { seconds = 9, trajectory.hover.position = [2, 0, 1] }]";
    // A transition between steps or legs takes 4 s, and its speed peaks at 315/128 of the mean.
    for (trajectory, greatest_x, speed) in [
        ("hover.position = [1, 0, 2]", 1.0, 0.0),
        ("figure8 = { centre = [1, 0, 2], size = [1, 0, 0], period = 5 }", 2.0, TAU / 5.0),
        (&format!("sinusoids.waves = {waves}"), 1.5, 1.0 + 0.5 * 2.37),
        ("steps = { values = [[0, 0, 1], [2, 0, 1]], hold = 6 }", 2.0, 0.5 * 315.0 / 128.0),
        (&format!("sequence = {legs}"), 2.0, 0.5 * 315.0 / 128.0),
        ("waypoints = 'path.csv'", 2.0, 15.0 / 8.0),
    ] {
        let path = survey(&format!("trajectory.{trajectory}"), "0,0,0,1 20,0,0,1 22,2,0,1 42,2,0,1");
        assert_near(&path["extent"][0][1], greatest_x, 0.002);
        assert_near(&path["speed"], speed, 0.002);
    }
    let folder = tempdir().unwrap();
    for preset in ["arena", "wing-rock", "fan-fleet", "thesis"] {
        let text = output(folder.path(), &format!("check {preset}"));
        assert!(["extent", "speed", "acceleration"].iter().all(|word| text.contains(word)), "{text}");
    }
}

#[test]
fn rounded_waypoints_that_start_at_speed_have_the_peaks_of_the_underlying_curve() {
    let row = |tick: u32| {
        let t = f64::from(tick) * 0.01;
        format!("{t:.2},{:.3},{:.3},1", t.cos(), t.sin())
    };
    let path = survey("trajectory.waypoints = 'path.csv'", &(0..2000).map(row).collect::<Vec<_>>().join(" "));
    assert_near(&path["speed"], 1.0, 0.02);
    assert_near(&path["extent"][1][0], -1.0, 0.003);
    assert!(path["acceleration"].as_f64().unwrap() < 2.0 && path["body_rate"].as_f64().unwrap() < 1.5, "{path}");
}

#[test]
fn check_and_onboard_refuse_what_the_vehicle_or_the_fence_does_not_allow() {
    let (file, fenced) = ("trajectory.waypoints = 'path.csv'", &format!("{FENCE}\ntrajectory.waypoints = 'path.csv'"));
    let mixed = "[{ seconds = 9, trajectory.hover = {} }, { seconds = 9, trajectory.hover.position = [3, 0, 1] }]";
    for (keys, rows, cause) in [
        (file, "0,0,0,1000 3,1000,0,1000", "multirotor.max_thrust"),
        (file, "0,0,0,1000 60,100,0,1000", "z goes beyond 200 m"),
        (file, "0,0,0,1 60,1000,0,1", "path_speeds[1]"),
        (file, "0,0,0,1 3000,1,0,1 6000,1,1,1", "lasts 6000 s"),
        (file, "0,0,0,1 0.05,1,0,1 0.1,1,1,1", "multirotor.max_tilt"),
        (file, "0,0,0,3 0.7,0,0,1", "multirotor.max_tilt"),
        (fenced, "0,0,0,1 9,2.1,0,1", "x runs from 0.00 to 2.10 m"),
        (&format!("supervisor.ground = 0\n{file}"), "0,0,0,-1 9,1,0,-1", "below supervisor.ground"),
        ("trajectory.circle = { radius = 0.02, period = 0.3 }", "", "multirotor.max_body_rate"),
        (&format!("{FENCE}\ntrajectory.circle = {{ radius = 2.1, period = 20 }}"), "", "it spans 4.20 m in x"),
        (&format!("{FENCE}\ntrajectory.sequence = {mixed}"), "", "to 3.00 m, and supervisor.fence"),
        (
            &format!("{FENCE}\nsupervisor.ground = 0\ntrajectory.figure8 = {{ size = [0, 0, 1.2], period = 20 }}"),
            "",
            "z runs",
        ),
    ] {
        let folder = tempdir().unwrap();
        write(folder.path(), keys, rows);
        for command in ["check quad.toml", "onboard quad.toml --link udp://127.0.0.1:0 --until-stdin-closes"] {
            let message = refusal(folder.path(), command);
            assert!(message.contains("quad.toml") && message.contains(cause), "{keys} {rows}: {message}");
        }
    }
}

#[test]
fn a_relative_path_fits_a_distant_fence_and_a_scenario_may_cross_its_fence() {
    let far = "supervisor.fence = { min = [10, 10, 1], max = [14, 14, 3] }";
    let path = survey(&format!("{far}\ntrajectory.circle = {{ radius = 1, period = 8 }}"), "");
    assert_near(&path["start_within"][1][0], 11.0, 1e-6);

    let folder = tempdir().unwrap();
    let scenario = format!("base = 'gusts'\ntrajectory.figure8.size = [2.5, 0, 0]\ncontroller.{FENCE}");
    std::fs::write(folder.path().join("test.toml"), scenario).unwrap();
    assert!(objects(folder.path(), "check test.toml")[0]["paths"][0]["unflyable"].as_str().unwrap().contains("fence"));
    output(folder.path(), "sim test.toml --seconds 2");
}
