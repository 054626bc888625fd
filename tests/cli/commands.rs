//! The commands that need no daemon, and their error messages.

use tempfile::tempdir;

use crate::{dmrac, objects, output, refusal};

#[test]
fn check_accepts_the_files_that_init_writes() {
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
fn a_failing_command_names_the_cause_and_overwrites_no_file() {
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
fn a_newcomers_mistake_gets_a_message_that_says_what_to_do() {
    let folder = tempdir().unwrap();
    let files = [
        ("f16.toml", "[linear]\nreference_a = [[-1]]"),
        ("indi.toml", "base = 'hummingbird'\nlaw = 'indi'"),
        ("windy.toml", "base = 'hummingbird'\nwind.turbulence = 1"),
        ("roll.toml", "seconds = 9\ncontroller = 'wing-rock'"),
        ("no-controller.toml", "seconds = 9\nquadrotor = 'heavy'"),
        ("misspelt.toml", "seconds = 9\nquadrotor = 'heavy'\ncontroler = 'heavy'"),
        ("mismatch.toml", "seconds = 9\nquadrotor = 'heavy'\ncontroller = 'wing-rock'"),
        ("two-plants.toml", "base = 'wing-rock'\nquadrotor = 'heavy'"),
        ("top-level.toml", "base = 'hummingbird'\nmass = 1"),
    ];
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let cases = [
        ("sim f16.toml", "f16.toml is a controller, but a scenario", "`dmrac init wing-rock --kind scenario`"),
        ("compare indi.toml", "indi.toml is a controller", "controller = \"indi.toml\""),
        ("onboard windy.toml", "windy.toml is a scenario, but a controller", "`dmrac sim windy.toml`"),
        ("onboard roll.toml", "roll.toml is a scenario", "which is wing-rock"),
        ("sim thesis", "the preset thesis is a suite", "`dmrac compare thesis`"),
        ("sim gust", "no such file or preset", "Did you mean the preset gusts?"),
        ("sim nowhere", "no such file or preset", "The scenario presets are arena, "),
        ("init humingbird", "no preset", "Did you mean hummingbird?"),
        ("init fan --kind controller", "the preset fan is a scenario", "--kind scenario"),
        ("sim roll.toml", "has no plant", "[quadrotor]"),
        ("sim no-controller.toml", "controller: missing key", "controller = \"hummingbird\""),
        ("sim misspelt.toml", "controler: unknown key", "Did you mean `controller`?"),
        ("sim mismatch.toml", "quadrotor: the scenario's controller has a [linear] table", "Change the plant"),
        ("sim two-plants.toml", "quadrotor, linear: a vehicle has one plant", "Remove one"),
        ("check top-level.toml", "mass: unknown key", "Did you mean `multirotor.mass`?"),
        ("sim fan --set wind.turbulance=1", "wind.turbulance: unknown key", "Did you mean `turbulence`?"),
        ("sim fan --set law=pid", "law: this is a controller's key", "controller.law"),
        ("sim fan --set controller=heavy", "--set changes single keys", "write a scenario file"),
        ("sim fan --set seconds=long", "seconds: invalid type", "expected a number"),
        ("sim wing-rock --set wind.turbulence=1", "wind: the linear plant does not model this", "remove it"),
    ];
    for (arguments, cause, remedy) in cases {
        let message = refusal(folder.path(), arguments);
        assert!(message.contains(cause) && message.contains(remedy), "{arguments}: {message}");
    }
}

#[test]
fn a_second_trajectory_is_refused() {
    let folder = tempdir().unwrap();
    let both = "base = 'hummingbird'\n[trajectory]\nwaypoints = 'path.csv'\nhover = {}";
    for (name, text) in [("both.toml", both), ("path.csv", "t,x,y,z\n0,0,0,1\n5,1,0,1")] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    assert!(refusal(folder.path(), "check both.toml").contains("trajectory: "));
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
fn the_controller_that_tune_writes_has_the_error_that_tune_reported() {
    let folder = tempdir().unwrap();
    let tuned = objects(folder.path(), "tune gusts --law l1 --seconds 8 --budget 30 --out tuned.toml");
    std::fs::write(folder.path().join("test.toml"), "base = 'gusts'\ncontroller = 'tuned.toml'").unwrap();
    let flown = &objects(folder.path(), "sim test.toml --seconds 8 --seed 1000")[0];
    assert_eq!(flown["law"], "l1");
    assert!((flown["rms_error"].as_f64().unwrap() - tuned[0]["after"]["rms_error"].as_f64().unwrap()).abs() < 1e-12);
}
