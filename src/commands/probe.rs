use std::io::IsTerminal;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use dmrac_control::estimation::pose::Pose;
use dmrac_onboard::Configuration;
use dmrac_onboard::link::{Check, Verdict};
use dmrac_onboard::probe::{self, Findings, Target, Timing};
use dmrac_settings::{Document, Kind};
use serde_json::json;

use super::flags::Assignments;
use crate::output::Output;
use crate::shutdown::Shutdown;

/// How long to listen, s. It covers a few rounds of requests to an autopilot.
const DEFAULT_SECONDS: f64 = 3.0;
/// A vehicle's check goes on for up to this many seconds while something is missing, because an autopilot's estimator
/// can need that long to form a position from forwarded poses.
const MAX_WAIT_SECONDS: f64 = 30.0;
/// Seconds between updates of the live pose on a terminal, which is about as fast as it can be read.
const DISPLAY_PERIOD: f64 = 0.1;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac probe vicon://0.0.0.0:51001/quad\n  dmrac probe 'vrpn://motive:3883/quad?up=y'\n  dmrac probe mavlink://serial:/dev/ttyACM0:921600\n  dmrac probe quad.toml --seconds 20"
)]
pub struct Arguments {
    /// Either a URL (vicon://, vrpn://, mavlink:// or udp://), or a controller's file or preset. A feed's URL without
    /// an object lists the feed's objects. A controller gets the whole pre-flight check of its autopilot and its pose
    /// feed
    #[arg(value_name = "URL-OR-CONFIG")]
    target: String,
    /// Seconds to listen for [default: 3, or for a controller up to 30 while something is missing]
    #[arg(long, value_name = "N")]
    seconds: Option<f64>,
    #[command(flatten)]
    assignments: Assignments,
}

fn describe(Pose { position, q_world_body }: Pose, lacks_position: bool) -> String {
    let [roll, pitch, yaw] = <[f64; 3]>::from(q_world_body.euler_angles()).map(f64::to_degrees);
    let place = match lacks_position {
        true => "no position".into(),
        false => format!("x {:+.3}, y {:+.3}, z {:+.3} m", position.x, position.y, position.z),
    };
    format!("{place}; roll {roll:+.1}°, pitch {pitch:+.1}°, yaw {yaw:+.1}°")
}

fn verdict(check: &Check) -> &'static str {
    match check.verdict {
        Verdict::Pass => "ok",
        Verdict::Note => "note",
        Verdict::Missing(_) => "missing",
        Verdict::Fail(_) => "unsafe",
    }
}

fn listen(target: Target, seconds: Option<f64>) -> Result<Findings> {
    let (stop, start, live) = (Shutdown::default().flag()?, Instant::now(), std::io::stderr().is_terminal());
    let (may_wait, mut shown) = (seconds.is_none() && matches!(target, Target::Vehicle(_)), 0.0);
    let findings = probe::run(target, |findings| {
        let elapsed = start.elapsed().as_secs_f64();
        if let Some(pose) = findings.pose.filter(|_| live && elapsed > shown + DISPLAY_PERIOD) {
            eprint!("\r{}\x1b[K", describe(pose, findings.lacks_position));
            shown = elapsed;
        }
        let waits = may_wait && findings.checks.iter().any(|check| matches!(check.verdict, Verdict::Missing(_)));
        elapsed < seconds.unwrap_or(if waits { MAX_WAIT_SECONDS } else { DEFAULT_SECONDS }) && !stop.is_asked()
    });
    if live {
        eprint!("\r\x1b[K");
    }
    findings
}

pub fn run(Arguments { target, seconds, assignments }: Arguments, output: Output) -> Result<()> {
    seconds.into_iter().try_for_each(|seconds| dmrac_control::check::within("--seconds", seconds, 0.1, 3600.0))?;
    let load = || {
        let mut document = Document::load(Kind::Controller, &target)?;
        assignments.apply(&mut document)?;
        Configuration::read(document)
    };
    let vehicle = (!target.contains("://")).then(load).transpose()?;
    let findings = listen(vehicle.as_ref().map_or(Target::Url(&target), Target::Vehicle), seconds)?;
    let Findings { pose, lacks_position, checks, names, warnings, .. } = &findings;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    checks.iter().try_for_each(|check| output.text(format!("{:7} {check}", verdict(check))))?;
    let url = vehicle.as_ref().map_or(&target, |vehicle| &vehicle.onboard.link);
    let pose = pose.with_context(|| match names.is_empty() {
        true => format!("nothing came from {url}"),
        false => format!("no valid pose came from {url}; it has {names:?}"),
    })?;

    let (Timing { rate_hz, jitter, dropouts }, q) = (findings.timing(), pose.q_world_body);
    let line = |check: &Check| json!({"subject": check.subject, "value": check.value, "verdict": verdict(check), "text": check.to_string()});
    output.object(&json!({
        "position": (!lacks_position).then_some(pose.position), "attitude": {"w": q.w, "x": q.i, "y": q.j, "z": q.k},
        "rate_hz": rate_hz, "jitter_ms": 1e3 * jitter, "dropouts": dropouts, "objects": names, "warnings": warnings,
        "checks": checks.iter().map(line).collect::<Vec<_>>(),
    }))?;
    output.text(format!(
        "{}\n{rate_hz:.1} Hz, jitter {:.2} ms, {dropouts} dropout(s)\nseen: {names:?}",
        describe(pose, *lacks_position),
        1e3 * jitter,
    ))?;
    // A URL alone does not say how the vehicle will be flown, so something that is missing may not be needed.
    let forbids = |check: &&Check| match check.verdict {
        Verdict::Missing(_) => vehicle.is_some(),
        _ => check.objection().is_some(),
    };
    let reasons: Vec<String> = checks.iter().filter(forbids).map(Check::to_string).collect();
    ensure!(reasons.is_empty(), "dmrac would refuse to fly:\n  {}", reasons.join("\n  "));
    Ok(())
}
