use tempfile::tempdir;

use crate::{dmrac, objects, output};

#[test]
fn init_writes_what_check_accepts() {
    let folder = tempdir().unwrap();
    for (preset, kind) in [
        ("hummingbird", "controller"),
        ("wing-rock", "controller"),
        ("fan", "scenario"),
        ("thesis", "suite"),
        ("service", "service"),
    ] {
        std::fs::write(folder.path().join("mine.toml"), output(folder.path(), &format!("init {preset}"))).unwrap();
        assert_eq!(objects(folder.path(), "check mine.toml")[0]["kind"], kind);
    }
}

#[test]
fn each_failure_is_one_clear_message_and_loses_nothing() {
    let folder = tempdir().unwrap();
    std::fs::write(folder.path().join("precious"), "mine").unwrap();
    let cases = [
        ("sim nowhere", "no such file"),
        ("sim fan --law magic", "unknown law"),
        ("sim fan --set wind.speed=3", "wind.speed: unknown key"),
        ("sim fan --save-model precious", "cannot write precious"),
        ("sim fan --model precious", "not a whole safetensors file"),
        ("sim arena", "a take-off or a landing cannot be scored"),
        ("laws --law indi", "<CONFIG>"),
        ("init hummingbird --out precious", "cannot write precious"),
        ("tune fan --out precious", "cannot write precious"),
        ("compare fan --seeds 5..2", "give 1 to"),
        ("onboard hummingbird --link udp://127.0.0.1:0 --log precious", "cannot create the log"),
        ("onboard hummingbird --name ../up", "onboard.name"),
        ("offboard --listen 0.0.0.0:0", "demands mutual TLS"),
        ("offboard --listen 127.0.0.1:0 --data precious", "cannot write to"),
        ("demo --seconds 0", "--seconds"),
    ];
    for (arguments, cause) in cases {
        let result = dmrac(folder.path(), arguments).output().unwrap();
        let message = String::from_utf8_lossy(&result.stderr);
        assert!(
            !result.status.success() && message.starts_with("error: ") && message.contains(cause),
            "{arguments}: {message}"
        );
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("precious")).unwrap(), "mine");
    let files = std::fs::read_dir(folder.path()).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_file());
    assert_eq!(files.count(), 1);
}

#[test]
fn a_file_of_another_kind_and_a_second_trajectory_are_refused() {
    let folder = tempdir().unwrap();
    let both = "base = 'hummingbird'\n[trajectory]\nwaypoints = 'path.csv'\nhover = {}";
    for (name, text) in [("mine.toml", "law = 'indi'"), ("both.toml", both), ("path.csv", "t,x,y,z\n0,0,0,1\n5,1,0,1")]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    for (arguments, cause) in
        [("sim mine.toml", "mine.toml is a controller, but a scenario is needed"), ("check both.toml", "trajectory: ")]
    {
        let result = dmrac(folder.path(), arguments).output().unwrap();
        let message = String::from_utf8_lossy(&result.stderr);
        assert!(!result.status.success() && message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn sim_and_compare_print_the_same_flight() {
    let folder = tempdir().unwrap();
    let single = objects(folder.path(), "sim fan --seconds 8 --seed 2 --law s-dmrac");
    let compared = objects(folder.path(), "compare fan --seconds 8 --seeds 1..3 --laws pid,s-dmrac --out here");
    assert_eq!((compared.len(), &compared[3]), (4, &single[0]));
    for key in ["scenario", "vehicle", "law", "seed", "rms_error", "crashed", "models_installed"] {
        assert!(!single[0][key].is_null(), "{key}");
    }
    assert!(folder.path().join("here/report.html").is_file());
}

#[test]
fn a_saved_model_beats_a_cold_start() {
    let folder = tempdir().unwrap();
    output(folder.path(), "sim fan --save-model fan.safetensors");
    let error = |flags: &str| {
        objects(folder.path(), &format!("sim fan --seed 1 --freeze training {flags}"))[0]["rms_error"].as_f64().unwrap()
    };
    assert!(error("--model fan.safetensors") < 0.6 * error(""));
}

#[test]
fn tune_writes_a_configuration_that_flies_as_it_said() {
    let folder = tempdir().unwrap();
    let tuned = objects(folder.path(), "tune gusts --law l1 --seconds 8 --budget 30 --out tuned.toml");
    std::fs::write(folder.path().join("test.toml"), "base = 'gusts'\ncontroller = 'tuned.toml'").unwrap();
    let flown = &objects(folder.path(), "sim test.toml --seconds 8 --seed 1000")[0];
    assert_eq!(flown["law"], "l1");
    assert!((flown["rms_error"].as_f64().unwrap() - tuned[0]["after"]["rms_error"].as_f64().unwrap()).abs() < 1e-12);
}
