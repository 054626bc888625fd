//! Writes a log's ticks as CSV. No cell holds text that a user chose, so none can be read as a spreadsheet's formula.

use std::io::Write;

use anyhow::Result;
use dmrac_control::Input;
use dmrac_control::status::Status;
use dmrac_onboard::log::Reader;
use dmrac_proto::status::word;
use dmrac_proto::v1;

/// Some columns: their common prefix, their suffixes, and their values. Columns without a suffix are numbered.
type Group<'a> = (&'static str, &'static [&'static str], &'a [f64]);

const XYZ: &[&str] = &["x", "y", "z", "w"];

fn groups<'a>(tick: &'a v1::Tick, input: &'a Input) -> Vec<Group<'a>> {
    let Input::Multirotor(state) = input else {
        let parts = [
            ("x", input.tracked()),
            ("reference_", &tick.reference),
            ("u", &tick.command),
            ("estimate_", &tick.estimate),
        ];
        return parts.map(|(prefix, values)| (prefix, &[][..], values)).into();
    };
    vec![
        ("p", XYZ, state.position.as_slice()),
        ("v", XYZ, state.velocity.as_slice()),
        ("q", XYZ, state.q_world_body.coords.as_slice()),
        ("w", XYZ, state.body_rate.as_slice()),
        ("reference_", XYZ, &tick.reference),
        ("", &["thrust", "steering_x", "steering_y", "steering_z", "steering_w"], &tick.command),
        ("estimate_", &["fx", "fy", "fz", "rx", "ry", "rz"], &tick.estimate),
    ]
}

/// Writes a row for each tick, and returns the number of rows.
pub fn write(log: Reader, out: impl Write) -> Result<u64> {
    let (mut table, mut rows) = (csv::WriterBuilder::new().has_headers(false).from_writer(out), 0);
    for tick in log.ticks() {
        let tick = tick?;
        let (input, status) = (tick.checked_input()?, Status::from(tick.status.unwrap_or_default()));
        let groups = groups(&tick, &input);
        if rows == 0 {
            let names = groups.iter().flat_map(|(prefix, names, values)| {
                (0..values.len())
                    .map(move |at| names.get(at).map_or(format!("{prefix}{at}"), |name| format!("{prefix}{name}")))
            });
            let last = ["battery", "phase", "rung", "model", "tick_microseconds"];
            table.serialize((["t", "tick"], names.collect::<Vec<_>>(), last))?;
        }
        let battery = if let Input::Multirotor(state) = &input { state.battery } else { None };
        let numbers: Vec<&[f64]> = groups.iter().map(|group| group.2).collect();
        let (phase, fallback, microseconds) =
            (word(status.phase), word(status.fallback), f64::from(tick.nanoseconds) / 1e3);
        let row = (tick.t, tick.number, numbers, battery, phase, fallback, tick.model, microseconds);
        // The error keeps its I/O kind, so that the caller can tell a closed pipe from a real failure.
        table.serialize(row).map_err(|error| match error.kind() {
            csv::ErrorKind::Io(cause) => std::io::Error::new(cause.kind(), cause.to_string()).into(),
            _ => anyhow::Error::from(error),
        })?;
        rows += 1;
    }
    anyhow::ensure!(rows > 0, "the log holds no ticks");
    table.flush()?;
    Ok(rows)
}
