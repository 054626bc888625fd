//! Whole flights in virtual time.

mod allocation;
mod campaign;
mod fleet;
mod flights;
mod ground;
mod linear;
mod logs;
mod models;
mod rig;
mod settings;
mod supervisor;
mod tools;
mod training;

use dmrac_lab::flight::fly;
use dmrac_lab::{Flight, Scenario};

/// A preset, with `KEY=VALUE` changes.
fn scenario(name: &str, changes: &[&str]) -> Scenario {
    Scenario::load(name, &|document| changes.iter().try_for_each(|change| document.assign(change))).unwrap()
}

fn flight(name: &str, changes: &[&str]) -> Flight {
    fly(&scenario(name, changes), 0, true).unwrap().swap_remove(0)
}

/// The RMS error of a flight that must not crash.
fn error(name: &str, changes: &[&str]) -> f64 {
    let score = flight(name, changes).outcome.score;
    assert!(!score.crashed, "{name} crashed with {changes:?}");
    score.rms_error
}

const NO_TRAINING: &str = "controller.adaptation.freeze=training";
/// Removes the gains that a preset has tuned for its comparisons. It takes a value of another type to empty a table.
const DEFAULT_GAINS: [&str; 2] = ["controller.gains=[]", "controller.gains={}"];
const SHORT: [&str; 2] = ["seconds=12", "scored_from=6"];
