//! Flights of the real firmwares' simulator builds, which are not part of the project. `DMRAC_CAPTURES` names their
//! folder. In a `.tlog`, each frame follows a big-endian u64 of Unix microseconds.

use dmrac_onboard::link::Notice;
use dmrac_onboard::link::mavlink::{MavlinkConfig, Outbox, Protocol};
use dmrac_proto::autopilot::dialect::MavMessage;
use dmrac_proto::autopilot::{self, Firmware, MavlinkReader};

struct Discard;

impl Outbox for Discard {
    fn send(&mut self, _: &[u8]) {}

    fn notify(&mut self, _: Notice) {}
}

/// Each frame, with its seconds since the first.
fn frames(name: &str) -> Vec<(f64, Vec<u8>)> {
    let bytes = std::fs::read(std::path::Path::new(&std::env::var("DMRAC_CAPTURES").unwrap()).join(name)).unwrap();
    let (mut rest, mut frames, mut start) = (&bytes[..], Vec::new(), None);
    while let Some((stamp, after)) = rest.split_first_chunk() {
        let stamp = u64::from_be_bytes(*stamp);
        let (frame, later) = after.split_at(usize::from(after[1]) + if after[0] == 0xFD { 12 } else { 8 });
        rest = later;
        frames.push(((stamp - *start.get_or_insert(stamp)) as f64 * 1e-6, frame.to_vec()));
    }
    frames
}

/// The times at which a signal changes.
fn edges(signal: &[(f64, bool)]) -> Vec<f64> {
    signal.windows(2).filter(|pair| pair[0].1 != pair[1].1).map(|pair| pair[1].0).collect()
}

#[test]
#[ignore = "needs DMRAC_CAPTURES"]
fn real_flights_give_the_right_modes_and_times() {
    // When it followed dmrac, stopped and followed again; when it took off and landed; and when the thrust fell to zero.
    let flights = [
        ("arducopter-4.7.0-dev.tlog", Firmware::ArduCopter, [4.47, 8.24, 8.99], [5.30, 13.20], 12.10),
        ("px4-1.16.1.tlog", Firmware::Px4, [2.91, 6.78, 7.64], [3.50, 11.70], 10.71),
    ];
    for (name, firmware, switches, lifts, cut) in flights {
        let mut protocol = Protocol::new(MavlinkConfig::default());
        let (mut obeyed, mut landed, mut thrusts, mut oldest) = (Vec::new(), Vec::new(), Vec::new(), 0.0_f64);
        // One reader takes the whole stream, and each frame must come out as soon as it has gone in.
        let mut reader = MavlinkReader::new(std::collections::VecDeque::new());
        for (t, frame) in frames(name) {
            reader.get_mut().extend(frame);
            let Some((header, message)) = autopilot::read(&mut reader).unwrap() else { continue };
            if let MavMessage::SET_ATTITUDE_TARGET(setpoint) = &message {
                thrusts.push((t, setpoint.thrust > 0.0));
            }
            protocol.receive(header, &message, t, &mut Discard);
            if let Some((_, state)) = protocol.poll(None, t, &mut Discard) {
                obeyed.push((t, state.situation.obeyed == Some(true)));
                landed.extend(state.situation.landed.map(|landed| (t, landed)));
                oldest = oldest.max(state.situation.age);
            }
        }
        let (switched, lifted) = (edges(&obeyed), edges(&landed));
        println!("{name}: switches at {switched:.2?}, landed state at {lifted:.2?}, states up to {oldest:.3} s old");
        assert_eq!(protocol.autopilot(), Some((firmware, 1)));
        let follows = |found: &[f64], expected: &[f64], within: f64| {
            found.len() >= expected.len()
                && found.iter().zip(expected).all(|(t, at)| (-0.01..within).contains(&(t - at)))
        };
        // A change of the landed state counts with its second report, 0.1 s later.
        assert!(follows(&switched, &switches, 0.03) && follows(&lifted, &lifts, 0.13) && lifted.len() == 2);
        assert!((edges(&thrusts).last().unwrap() - cut).abs() < 0.02 && oldest < 0.05 && obeyed.len() > 1000);
    }
}
