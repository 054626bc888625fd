//! Comparing, tuning and reporting.

use dmrac_lab::compare::{self, Table};
use dmrac_lab::report;
use dmrac_lab::tune::Search;

use crate::{SHORT, flight, scenario};

#[test]
fn a_comparison_gives_the_same_flights_as_single_runs_in_order() {
    let laws = ["indi".to_string(), "pid".to_string()];
    let flights = compare::run(&[scenario("gusts", &SHORT)], &laws, &[0, 1], false, || {}).unwrap();
    assert_eq!(flights[2].outcome.score, flight("gusts", &[SHORT[0], SHORT[1], "controller.law=pid"]).outcome.score);
    let errors: Vec<f64> = flights.iter().map(|flight| flight.outcome.score.rms_error).collect();
    let ratio = (errors[2] * errors[3] / (errors[0] * errors[1])).sqrt();
    assert!((Table::of(&flights).ratios()[1] - ratio).abs() < 1e-9);
}

#[test]
fn a_crash_is_scored_at_the_crash_error() {
    let score = flight("gusts", &["controller.law=pid", "delay=0.25"]).outcome.score;
    assert!(score.crashed && score.rms_error == 3.0);
}

#[test]
fn tuning_lowers_the_error_and_keeps_to_the_limit_on_command_change() {
    // The derived gains are already near the best, so start with a position gain that is about five times too low. The
    // first change removes the preset's tuned gains.
    let detuned = ["controller.gains=[]", "controller.gains={indi={position=10}}"];
    let untuned = |limit: &str| scenario("gusts", &[&SHORT[..], &detuned, &[limit]].concat());
    let tune = |limit: &str| {
        Search { scenarios: &[untuned(limit)], law: "indi", seeds: &[1000], budget: 200, spread: 0.35 }
            .run(|| {})
            .unwrap()
    };
    let (free, smooth) = (tune("limits.roughness=0.3"), tune("limits.roughness=0.08"));
    assert!(free.after.rms_error < 0.8 * free.before.rms_error && free.after.within_limits);
    assert!(!smooth.before.within_limits && smooth.after.within_limits);
    assert!(smooth.after.rms_error > free.after.rms_error);
}

#[test]
fn a_report_escapes_html_in_names() {
    let mut flights = [flight("hummingbird", &["seconds=1", "scored_from=0"])];
    flights[0].outcome.scenario = "<img src=x>".into();
    let page = report::simulated("</title><b>", "", &flights);
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img src=x>") && !page.contains("</title><b>"));
    assert_eq!(page.matches("data-figure=").count(), 3);
}

/// A plant such as a cart has its error in metres, although it has one output and not a position in space.
#[test]
fn a_report_follows_the_plants_own_unit_and_needs_no_true_residual() {
    let mut flights = [flight("wing-rock", &["seconds=1", "scored_from=0"])];
    flights[0].outcome.units.error = "m";
    flights[0].trace.truth.iter_mut().for_each(|truth| truth.residual.clear());
    let page = report::simulated("", "", &flights);
    assert!(page.contains("first tracked state (m)") && page.contains("error (cm)"));
    assert_eq!(page.matches("data-figure=").count(), 2);
}
