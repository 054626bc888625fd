//! Comparing, tuning and reporting.

use dmrac_lab::compare::{self, Table};
use dmrac_lab::report;
use dmrac_lab::tune::Search;

use crate::{SHORT, flight, scenario};

#[test]
fn a_comparison_is_the_single_flights_in_order() {
    let laws = ["indi".to_string(), "pid".to_string()];
    let flights = compare::run(&[scenario("gusts", &SHORT)], &laws, &[0, 1], false, || {}).unwrap();
    assert_eq!(flights[2].outcome.score, flight("gusts", &[SHORT[0], SHORT[1], "controller.law=pid"]).outcome.score);
    let errors: Vec<f64> = flights.iter().map(|flight| flight.outcome.score.rms_error).collect();
    let ratio = (errors[2] * errors[3] / (errors[0] * errors[1])).sqrt();
    assert!((Table::of(&flights).ratios()[1] - ratio).abs() < 1e-9);
}

#[test]
fn a_crash_counts_against_a_law() {
    let score = flight("gusts", &["controller.law=pid", "delay=0.25"]).outcome.score;
    assert!(score.crashed && score.rms_error == 3.0);
}

#[test]
fn tuning_lowers_the_error_and_keeps_to_the_roughness_limit() {
    let untuned =
        |limit: &str| scenario("gusts", &[SHORT[0], SHORT[1], "controller.gains=[]", "controller.gains={}", limit]);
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
fn a_users_text_stays_text_in_the_report() {
    let mut flights = [flight("hummingbird", &["seconds=1", "scored_from=0"])];
    flights[0].outcome.scenario = "<img src=x>".into();
    let page = report::simulated("</title><b>", "", &flights);
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img src=x>") && !page.contains("</title><b>"));
    assert_eq!(page.matches("data-figure=").count(), 3);
}
