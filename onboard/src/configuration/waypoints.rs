//! Reads timed waypoints from a CSV file. It accepts the separators, decimal marks and headers that spreadsheets write.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use dmrac_settings::files;
use dmrac_settings::sheet::{Column, Sheet};

/// Room for about a million rows.
const MAX_BYTES: u64 = 64 << 20;
/// The names that each column may have, and the units that may follow them.
const COLUMNS: [(&[&str], &[&str]); 4] =
    [(&["t", "time"], &["s", "sec", "seconds"]), (&["x"], &["m"]), (&["y"], &["m"]), (&["z"], &["m"])];

/// Returns rows of the time, x, y and z.
pub fn parse(text: &str) -> Result<Vec<Vec<f64>>> {
    let columns =
        COLUMNS.map(|(names, units)| Column { names: names.iter().map(|name| name.to_string()).collect(), units });
    let (mut sheet, mut rows) = (Sheet::new(text.as_bytes(), columns.into())?, Vec::<Vec<f64>>::new());
    while let Some(cells) = sheet.row()? {
        let row = cells.iter().copied().collect::<Option<Vec<f64>>>();
        let lacking = cells.iter().position(Option::is_none).map_or("", |at| COLUMNS[at].0[0]);
        let row =
            row.with_context(|| format!("line {}: a cell is empty, or says that {lacking} is missing", sheet.line()))?;
        ensure!(
            rows.last().is_none_or(|last| row[0] > last[0]),
            "line {}: the time {} is not after the one before it",
            sheet.line(),
            row[0]
        );
        rows.push(row);
    }
    Ok(rows)
}

/// Errors name the file, the line and the cause.
pub(crate) fn read(path: &Path) -> Result<Vec<Vec<f64>>> {
    files::read_text(path, MAX_BYTES).and_then(|text| parse(&text)).with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_numbers_survive_any_separator_and_decimal_mark(
            points in proptest::collection::vec([-1e4..1e4, -1e4..1e4, -1e4..1e4_f64], 1..20),
            separator in "[;\t|]",
            mark in "[.,]",
        ) {
            let rows: Vec<Vec<f64>> = (0..).zip(points).map(|(t, [x, y, z])| vec![0.5 * f64::from(t), x, y, z]).collect();
            let line = |row: &Vec<f64>| row.iter().map(|value| value.to_string().replace('.', &mark)).collect::<Vec<_>>().join(&separator);
            let lines: Vec<String> = std::iter::once(["t", "x", "y", "z"].join(&separator)).chain(rows.iter().map(line)).collect();
            prop_assert_eq!(parse(&lines.join("\r\n")).unwrap(), rows);
        }
    }

    #[test]
    fn files_from_spreadsheets_read_like_a_plain_one() {
        let saved = [
            "t,x,y,z\n0,0,0,1\n2.5,1.25,-1,1\n",
            "t,x,y,z\n[s],[m],[m],[m]\n0,0,0,1\n2.5,1.25,-1,1\n",
            "\u{feff}Time (s);X [m];Y [m];Z [m]\r\n0;0;0;1\r\n;;;\r\n2,5;1,25;-1;1\r\n",
            "My flight, take 2\n\nnote\t z \t y \t x \t T\nstart\t1\t0\t0\t0\n\t1\t−1\t1.25\t2.5",
            "t,x,y,z,\n0,0,0,1,\n\"2,5\",\"1,25\",-1,1,\n",
        ];
        for text in saved {
            assert_eq!(parse(text).unwrap(), [[0.0, 0.0, 0.0, 1.0], [2.5, 1.25, -1.0, 1.0]], "{text}");
        }
    }

    #[test]
    fn an_ambiguous_file_is_refused_with_its_cause() {
        let cases = [
            ("0,0,0,1\n1,0,0,1", "no header"),
            ("t,x (mm),y,z\n0,0,0,1", "must be in m"),
            ("t,x,y,z\n0,0,0,1\n2,5,0,0,1", "line 3: it has more cells"),
            ("t;x;y;z\n0;0.5;0;1\n1,000;0;0;1", "line 3: t: \"1,000\" is ambiguous"),
            ("t,x,y,z\n0,0,,1", "line 2: a cell is empty"),
            ("t,x,y,z\ns,mm,m,m\n0,0,0,1", "line 2: x must be in m"),
            ("t,x,y,z\n0,0,1", "line 2: it has fewer cells"),
            ("t,x,y,z\n", "the column t has no values"),
            ("t,x,y\n0,0,0", "line 1: the header has no column z"),
            ("t,x,y,z,X\n0,0,0,1,2", "two columns x"),
            ("t,x,y,z\n1,0,0,1\n1,0,0,2", "line 3: the time"),
        ];
        for (text, cause) in cases {
            assert!(format!("{:#}", parse(text).unwrap_err()).contains(cause), "{text}");
        }
    }
}
