//! Measures how quickly training resumes after an outage. A vehicle flies in real time while a relay freezes, drops or
//! slows its connection to the service, and while the service is restarted. It needs Linux.
//!
//! `cargo bench --bench outage`

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::binary::{Daemon, objects, wait_until};
use support::relay::{Link, Relay};

/// Long enough for samples to flow normally again before the next fault.
const TIME_BETWEEN_FAULTS: Duration = Duration::from_secs(4);
/// Each fault and its duration in seconds. `None` kills the service. The longest fault overflows the vehicle's queue of
/// samples.
const FAULTS: [(Option<Link>, f64); 8] = [
    (Some(Link::Frozen), 1.5),
    (Some(Link::Frozen), 4.3),
    (Some(Link::Frozen), 30.0),
    (Some(Link::Dropped), 3.4),
    (Some(Link::Slow(30e3)), 8.0),
    (Some(Link::Slow(2e3)), 8.0),
    (None, 0.0),
    (None, 5.7),
];

fn main() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let mut service = Daemon::start(folder, "offboard --listen 127.0.0.1:0");
    let (restart, relay) = (format!("offboard --listen {}", service.address()), Relay::to(service.address()));
    let status = format!("fleet status --offboard {}", service.url);
    let samples = || objects(folder, &status).pop().and_then(|fleet| fleet["samples"].as_u64());
    let vehicle = Daemon::start(
        folder,
        &format!("onboard hummingbird --link udp://127.0.0.1:0 --offboard http://{}", relay.address),
    );
    let seconds: f64 = FAULTS.iter().map(|(_, seconds)| seconds + TIME_BETWEEN_FAULTS.as_secs_f64() + 2.0).sum();
    let flight = format!("sim-bridge fan --seconds {seconds:.0} --link {}", vehicle.url);

    let flown = std::thread::scope(|scope| {
        let flying = scope.spawn(|| objects(folder, &flight).remove(0));
        for (fault, seconds) in FAULTS {
            std::thread::sleep(TIME_BETWEEN_FAULTS);
            match fault {
                Some(link) => relay.set(link),
                None => drop(service.child.kill().and_then(|()| service.child.wait()).unwrap()),
            }
            std::thread::sleep(Duration::from_secs_f64(seconds));
            let megabytes = vehicle.megabytes();
            if fault.is_none() {
                service = Daemon::start(folder, &restart);
            }
            let (restored_at, before) = (Instant::now(), samples());
            relay.set(Link::Clear);
            // This is more samples than the relay could have held, so the vehicle itself is sending again.
            wait_until("samples flowed", || samples() > before.map(|before| before + 20));
            let (fault, back) =
                (fault.map_or("Killed".into(), |link| format!("{link:?}")), restored_at.elapsed().as_secs_f64());
            println!("{fault:14} for {seconds:4} s: back in {back:.2} s, onboard {megabytes:.1} MB");
        }
        flying.join().unwrap()
    });
    let summary = vehicle.stop();
    println!(
        "{} ticks of {}, {} late commands, RMS error {} m",
        summary["ticks"],
        seconds.round() * 100.0,
        flown["late_commands"],
        flown["rms_error"]
    );
}
