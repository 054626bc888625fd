//! Training and evaluating models on logs and on CSV files.

use std::path::PathBuf;

use dmrac_control::Model;
use dmrac_control::adaptation::model::Calibration;
use dmrac_lab::compare::geometric_mean;
use dmrac_lab::flight::fly;
use dmrac_lab::recorded::evaluate::{Evaluation, evaluate};
use dmrac_lab::recorded::train::train;
use dmrac_lab::recorded::{Columns, Estimates, Recording, export};
use dmrac_onboard::log::Reader;
use dmrac_proto::model_file::decode;
use tempfile::{TempDir, tempdir};

use crate::logs::recorded;
use crate::models::FAN_MODEL;
use crate::{NO_TRAINING, scenario};

fn trained(recordings: &[Recording]) -> Model {
    let scenario = scenario("fan", &[]);
    train(recordings, &scenario.vehicles[0].controller.control, &scenario.learner, || {}).unwrap().model
}

#[test]
fn a_model_from_logs_beats_a_cold_start_on_a_path_that_it_has_not_seen() {
    let folder = tempdir().unwrap();
    recorded(folder.path(), "fan-fleet", &["seconds=30", NO_TRAINING], 0);
    let logs = ["", "-2", "-3", "-4"]
        .map(|number| Recording::open(&folder.path().join(format!("fan-fleet{number}.mcap")), None).unwrap());
    let error = |model: Option<Model>| {
        let mut unseen = scenario("fan", &["seconds=20", "scored_from=0"]);
        unseen.vehicles[0].controller.model = model;
        geometric_mean((50..54).map(|seed| fly(&unseen, seed, false).unwrap()[0].outcome.score.rms_error))
    };
    let model = trained(&logs);
    let scores =
        evaluate(&model, &Recording::open(&recorded(folder.path(), "fan", &[NO_TRAINING], 5), None).unwrap()).unwrap();
    let (warm, cold) = (error(Some(model)), error(None));
    println!("warm {:.2} cm, cold {:.2} cm; {}", 100.0 * warm, 100.0 * cold, serde_json::to_string(&scores).unwrap());
    assert!(warm < 0.8 * cold && scores.model < 0.8 * scores.linear && (0.85..0.95).contains(&scores.coverage));
    // A log records the thrust itself, so there is no calibration that could help the linear fit.
    assert_eq!(scores.calibrated, scores.linear);
}

#[test]
fn the_band_is_fixed_on_the_first_half_and_so_fails_when_the_second_differs() {
    let flight = CsvFlight::new();
    let rows = flight.rows.len();
    let weaker_motors = flight.text(",", |row, name, text| match name {
        "thrust" if row > rows * 6 / 10 => (1.2 * text.parse::<f64>().unwrap()).to_string(),
        _ => text.into(),
    });
    let [unchanged, changed] = [flight.text(",", |_, _, text| text.into()), weaker_motors].map(|text| {
        flight.evaluate(&decode(&FAN_MODEL).unwrap(), &text, &format!("{VELOCITY}{COLUMNS}")).unwrap().coverage
    });
    println!("coverage {unchanged:.3}, and {changed:.3} with weaker motors in the second half");
    // One output of three is wrong for four fifths of the tested labels.
    assert!(changed < unchanged - 0.15);
}

#[test]
fn the_calibrated_fit_gets_the_models_thrust_calibration() {
    // The file's commands are 60 ms early, which only a calibration with that delay can undo.
    let flight = CsvFlight::new();
    let column = flight.rows[0].iter().position(|name| name == "thrust").unwrap();
    let early = flight.text(",", |row, name, text| match flight.rows.get(row + 6) {
        Some(later) if row > 0 && name == "thrust" => later[column].clone(),
        _ => text.into(),
    });
    let [none, fitting] =
        [None, Some(Calibration { delay: 0.08, lag: 0.02, ..Calibration::linear(0.24525) })].map(|calibration| {
            let model = Model { calibration, ..decode(&FAN_MODEL).unwrap() };
            flight.evaluate(&model, &early, &format!("{VELOCITY}{COLUMNS}")).unwrap()
        });
    assert!(none.calibrated == none.linear && fitting.linear == none.linear);
    assert!(fitting.calibrated < fitting.linear, "{} against {}", fitting.calibrated, fitting.linear);
}

#[test]
fn a_calm_flight_shows_the_hover_thrust_and_the_latency() {
    let folder = tempdir().unwrap();
    for (delay, lag) in [(0.01, 0.02), (0.04, 0.02), (0.02, 0.07)] {
        let changes = [
            format!("delay={delay}"),
            format!("quadrotor.motor_lag={lag}"),
            format!("controller.multirotor={{delay={delay}, motor_lag={lag}}}"),
            "wind={velocity=[0.01, 0, 0], turbulence=0}".into(),
            NO_TRAINING.into(),
        ];
        let log = recorded(folder.path(), "fan", &changes.each_ref().map(String::as_str), 1);
        let found = Estimates::of(&[Recording::open(&log, None).unwrap()]).unwrap();
        println!("{delay} and {lag}: {}", serde_json::to_string(&found).unwrap());
        assert!(
            (found.hover.unwrap() / 4.905 - 1.0).abs() < 0.03 && (found.latency.unwrap() - delay - lag).abs() < 0.016
        );
    }
}

#[test]
fn an_estimate_holds_the_truth_within_its_uncertainty_or_is_not_given() {
    let (folder, still) = (tempdir().unwrap(), "wind={velocity=[0.01, 0, 0], turbulence=0}");
    // Each flight has a scenario, a change to it, the true mass, and whether the mass can be estimated. The true delay
    // and the true lag are both 20 ms.
    let flights = [
        ("fan", still, 0.5, true),
        ("fan", "quadrotor.mass=0.6", 0.6, true),
        ("ground-effect", still, 0.5, true),
        ("hummingbird", "wind.velocity=[2, 0, 0]", 0.5, true),
        ("gusts", "wind.velocity=[7, 3, 0]", 0.5, false),
        ("gusts", "wind.velocity=[11, 3, 0]", 0.5, false),
        ("battery-sag", still, 0.5, false),
        ("fan", "seconds=6", 0.5, false),
    ];
    for ((name, change, mass, shown), seed) in flights.into_iter().flat_map(|flight| [(flight, 20), (flight, 21)]) {
        let log = recorded(folder.path(), name, &["seconds=30", "scored_from=0", NO_TRAINING, change], seed);
        let found = Estimates::of(&[Recording::open(&log, None).unwrap()]).unwrap();
        assert_eq!(found.hover.is_some(), shown, "{name}, {change}: {found:?}");
        for (estimate, uncertainty, truth) in [
            (found.hover, found.hover_uncertainty, mass * dmrac_control::GRAVITY),
            (found.delay, found.delay_uncertainty, 0.02),
            (found.motor_lag, found.motor_lag_uncertainty, 0.02),
            (found.latency, found.latency_uncertainty, 0.04),
        ] {
            let holds = estimate.is_none_or(|estimate| (estimate - truth).abs() <= uncertainty.unwrap());
            assert!(holds, "{name}, {change}: {found:?}");
        }
    }
}

const COLUMNS: &str = r#"
time.column = "t"
position.columns = ["px", "py", "pz"]
attitude = { w = "qw", x = "qx", y = "qy", z = "qz" }
thrust = { columns = ["thrust"], range = [0, 20], hover = 0.24525 }
"#;
const VELOCITY: &str = "velocity.columns = ['vx', 'vy', 'vz']\n";

/// An exported flight, from which the tests write CSV files.
struct CsvFlight {
    folder: TempDir,
    /// The cells of each row, beginning with the header.
    rows: Vec<Vec<String>>,
}

impl CsvFlight {
    fn new() -> Self {
        let (folder, mut text) = (tempdir().unwrap(), Vec::new());
        export::write(
            Reader::open(&recorded(folder.path(), "fan", &["seconds=24", NO_TRAINING], 2)).unwrap(),
            &mut text,
        )
        .unwrap();
        let cells = |line: &str| line.split(',').map(String::from).collect();
        Self { folder, rows: String::from_utf8(text).unwrap().lines().map(cells).collect() }
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        std::fs::write(self.folder.path().join(name), text).unwrap();
        self.folder.path().join(name)
    }

    /// The file's text. `cell` makes each cell from its row's number, its column's name and its original text.
    fn text(&self, separator: &str, cell: impl Fn(usize, &str, &str) -> String) -> String {
        let line = |(row, cells): (usize, &Vec<String>)| {
            cells
                .iter()
                .zip(&self.rows[0])
                .map(|(text, name)| cell(row, name, text))
                .collect::<Vec<_>>()
                .join(separator)
                + "\n"
        };
        self.rows.iter().enumerate().map(line).collect()
    }

    fn evaluate(&self, model: &Model, text: &str, columns: &str) -> anyhow::Result<Evaluation> {
        let columns = Columns::load(self.write("columns.toml", columns).to_str().unwrap())?;
        evaluate(model, &Recording::open(&self.write("flight.csv", text), Some(&columns))?)
    }

    /// The error with no prediction, the error of the fan's model, and the number of samples.
    fn scores(&self, text: &str, columns: &str) -> Result<(f64, f64, usize), String> {
        self.evaluate(&decode(&FAN_MODEL).unwrap(), text, columns)
            .map(|scores| (scores.zero, scores.model, scores.samples))
            .map_err(|error| format!("{error:#}"))
    }
}

#[test]
fn the_common_variants_of_a_csv_file_give_the_same_result() {
    let (flight, columns) = (CsvFlight::new(), format!("{VELOCITY}{COLUMNS}"));
    let clean = flight.text(",", |_, _, text| text.into());
    let expected = flight.scores(&clean, &columns).unwrap();
    let saved = [
        flight.text(";", |_, _, text| text.replace('.', ",")),
        flight.text("\t", |row, _, text| if row == 0 { format!(" {} ", text.to_uppercase()) } else { text.into() }),
        flight.text(
            ",",
            |row, name, text| if row == 0 && name == "px" { "P x (m)".into() } else { format!("\"{text}\"") },
        ),
        format!("\u{feff}Flight 3, by the window\n\n{}", clean.replace('\n', "\r\n,,\r\n")),
    ];
    assert!(saved.iter().all(|text| flight.scores(text, &columns) == Ok(expected)));

    let near = |(zero, model, _): (f64, f64, usize)| {
        (zero / expected.0 - 1.0).abs() < 0.03 && (model / expected.1 - 1.0).abs() < 0.15
    };
    let occluded = flight.text(",", |row, name, text| {
        if (row % 100 == 7 || (500..600).contains(&row)) && "pqv".contains(&name[..1]) { "" } else { text }.into()
    });
    let scores = flight.scores(&occluded, &columns).unwrap();
    assert!(near(scores) && (20..30).contains(&(expected.2 - scores.2)), "{scores:?} against {expected:?}");
    assert!(near(flight.scores(&clean, COLUMNS).unwrap()), "without velocity");

    let down_in_mm = flight.text(",", |row, name, text| match (row, name) {
        (1.., "px" | "vx") => (1e3 * text.parse::<f64>().unwrap()).to_string(),
        (1.., "py" | "pz" | "vy" | "vz") => (-1e3 * text.parse::<f64>().unwrap()).to_string(),
        (1.., "qy" | "qz") => (-text.parse::<f64>().unwrap()).to_string(),
        _ => text.into(),
    });
    let scores = flight.scores(&down_in_mm, &format!("up = '-z'\nposition.unit = 'mm'\n{columns}")).unwrap();
    assert!((scores.1 - expected.1).abs() < 1e-6);
}

#[test]
fn a_file_that_cannot_be_read_correctly_is_refused_with_the_cause() {
    let (flight, columns) = (CsvFlight::new(), format!("{VELOCITY}{COLUMNS}"));
    let with = |at: usize, column: &str, new: &str| {
        flight.text(",", |row, name, text| if (row, name) == (at, column) { new } else { text }.into())
    };
    let clean = with(0, "", "");
    let cases = [
        (with(0, "pz", "height"), columns.clone(), "flight.csv: line 1: the header has no column pz"),
        (with(0, "px", "px [mm]"), columns.clone(), "must be in m"),
        (with(40, "py", "1.2.3"), columns.clone(), "line 41: py: \"1.2.3\" is not a number"),
        (with(40, "py", "1,5"), columns.clone(), "line 41: it has more cells"),
        (with(40, "t", "0.1"), columns.clone(), "line 41: the time goes back"),
        (with(40, "qw", "30"), columns.clone(), "line 41: the attitude is not a unit quaternion"),
        (clean.clone(), format!("up = '-z'\n{columns}"), "it has no flight"),
        (clean.clone(), format!("velocity.unit = 'ft'\n{columns}"), "the velocity is not the change of the position"),
        (clean.clone(), columns.replace("w = \"qw\", x = \"qx\"", "w = \"qx\", x = \"qw\""), "on its side or back"),
        (clean.clone(), columns.replace("[0, 20]", "[0, 1]"), "outside thrust.range"),
        (clean, format!("time.unit = 'min'\n{columns}"), "time.unit: must be one of"),
    ];
    for (text, columns, cause) in cases {
        let message = flight.scores(&text, &columns).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}
