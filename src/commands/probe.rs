use std::io::IsTerminal;
use std::time::Instant;

use anyhow::{Context, Result};
use dmrac_control::pose::Pose;
use dmrac_onboard::probe::{self, Timing};
use serde_json::json;

use crate::output::Output;
use crate::shutdown::Shutdown;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac probe vicon://0.0.0.0:51001/quad\n  dmrac probe 'vrpn://motive:3883/quad?up=y'\n  dmrac probe mavlink://serial:/dev/ttyACM0:921600"
)]
pub struct Arguments {
    /// vicon://, vrpn://, mavlink:// or udp://. Without an object, it lists a feed's objects
    url: String,
    #[arg(long, value_name = "N", default_value_t = 3.0)]
    seconds: f64,
}

fn describe(Pose { position, q_world_body }: Pose) -> String {
    let [roll, pitch, yaw] = <[f64; 3]>::from(q_world_body.euler_angles()).map(f64::to_degrees);
    format!(
        "x {:+.3}, y {:+.3}, z {:+.3} m; roll {roll:+.1}°, pitch {pitch:+.1}°, yaw {yaw:+.1}°",
        position.x, position.y, position.z
    )
}

pub fn run(Arguments { url, seconds }: Arguments, output: Output) -> Result<()> {
    dmrac_control::check::within("--seconds", seconds, 0.1, 3600.0)?;
    let (stop, start, live) = (Shutdown::default().flag()?, Instant::now(), std::io::stderr().is_terminal());
    let mut shown = 0.0;
    let findings = probe::run(&url, |findings| {
        let elapsed = start.elapsed().as_secs_f64();
        if let Some(pose) = findings.pose.filter(|_| live && elapsed > shown + 0.1) {
            eprint!("\r{}\x1b[K", describe(pose));
            shown = elapsed;
        }
        elapsed < seconds && !stop.is_asked()
    })?;
    if live {
        eprint!("\r\x1b[K");
    }
    findings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let pose = findings.pose.with_context(|| match findings.names.is_empty() {
        true => format!("nothing came from {url}"),
        false => format!("no valid pose came from {url}; it has {:?}", findings.names),
    })?;
    let (Timing { rate_hz, jitter, dropouts }, q) = (findings.timing(), pose.q_world_body);
    output.object(&json!({
        "position": pose.position, "attitude": {"w": q.w, "x": q.i, "y": q.j, "z": q.k},
        "rate_hz": rate_hz, "jitter_ms": 1e3 * jitter, "dropouts": dropouts, "objects": findings.names, "warnings": findings.warnings,
    }))?;
    output.text(format!(
        "{}\n{rate_hz:.1} Hz, jitter {:.2} ms, {dropouts} dropout(s)\nseen: {:?}",
        describe(pose),
        1e3 * jitter,
        findings.names
    ))
}
