//! Feeds libFuzzer's inputs to the parser that the environment variable `PARSER` names. `fuzz/run` builds and runs it.
#![no_main]

use std::sync::LazyLock;

use dmrac_proto::autopilot::{self, Estimate, Firmware, MavlinkReader};
use dmrac_proto::{model_file, plant, vicon, vrpn};

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a parser"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match PARSER.as_str() {
    "plant" =>
        drop((plant::decode_multirotor_state(bytes), plant::decode_linear_state(bytes), plant::decode_command(bytes))),
    "model" => drop(model_file::decode(bytes)),
    "vicon" => _ = vicon::decode(bytes).map(|(_, objects)| objects.count()),
    "vrpn" => {
        let mut decoder = vrpn::Decoder::default();
        let greeting = vrpn::encode_greeting(["quad"].into_iter());
        std::iter::once(&greeting[..]).chain(bytes.chunks(37)).try_for_each(|piece| decoder.feed(piece, |_| {})).ok();
    }
    "mavlink" => {
        let (mut reader, mut estimate) = (MavlinkReader::new(bytes), Estimate::default());
        while let Ok(message) = autopilot::read(&mut reader) {
            message.map(|(_, message)| {
                [Firmware::Px4, Firmware::ArduCopter].map(|firmware| estimate.read(firmware, &message))
            });
        }
    }
    "waypoints" => drop(dmrac_onboard::configuration::waypoints::parse(&String::from_utf8_lossy(bytes))),
    other => panic!("there is no parser {other}"),
});
