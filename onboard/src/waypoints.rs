//! Reads timed waypoints from a CSV file, as people and spreadsheets save one.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const MAX_BYTES: u64 = 64 << 20;
/// The header is within this many lines of the top.
const MAX_PREAMBLE: usize = 50;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// Each column's names, and the units that may follow them.
const COLUMNS: [(&[&str], &[&str]); 4] =
    [(&["t", "time"], &["s", "sec", "seconds"]), (&["x"], &["m"]), (&["y"], &["m"]), (&["z"], &["m"])];

fn records(text: &str, separator: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes())
        .into_records()
}

/// The places of the time, x, y and z, if `record` is the header.
fn columns(record: &csv::StringRecord) -> Option<Result<Vec<usize>>> {
    let words = |cell: &str| {
        cell.split(|letter: char| !letter.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect()
    };
    let cells: Vec<Vec<String>> = record.iter().map(words).collect();
    let place = |(names, units): (&[&str], &[&str])| {
        let mut found = cells
            .iter()
            .enumerate()
            .filter(|(_, words)| words.first().is_some_and(|word| names.contains(&word.as_str())));
        let (at, words) = found.next()?;
        Some(match (found.next(), words[1..].iter().all(|unit| units.contains(&unit.as_str()))) {
            (Some(_), _) => Err(anyhow::anyhow!("there are two columns {}", names[0])),
            (None, false) => Err(anyhow::anyhow!("the column {:?} must be in {}", &record[at], units[0])),
            (None, true) => Ok(at),
        })
    };
    COLUMNS.into_iter().map(place).collect::<Option<Vec<_>>>().map(|places| places.into_iter().collect())
}

/// Rows of the time, x, y and z.
pub fn parse(text: &str) -> Result<Vec<Vec<f64>>> {
    let header = |separator| {
        records(text, separator).take(MAX_PREAMBLE).enumerate().find_map(|(row, record)| {
            let record = record.ok()?;
            Some((separator, row, record.len(), columns(&record)?))
        })
    };
    let (separator, row, width, places) =
        SEPARATORS.into_iter().find_map(header).context("no header names the columns t, x, y and z")?;
    let places = places?;
    let (mut rows, mut marks): (Vec<Vec<f64>>, Option<char>) = (Vec::new(), None);
    for record in records(text, separator).skip(row + 1) {
        let record = record?;
        let line = record.position().map_or(0, csv::Position::line);
        let unit = |(at, (_, units)): (&usize, (_, &[&str]))| {
            record.get(*at).is_some_and(|cell| units.contains(&cell.trim_matches(['(', ')', '[', ']'])))
        };
        if record.iter().all(str::is_empty) || (rows.is_empty() && places.iter().zip(COLUMNS).all(unit)) {
            continue;
        }
        ensure!(
            record.iter().skip(width).all(str::is_empty),
            "line {line} has more cells than the header; with decimal commas, separate cells by ;"
        );
        let mut number = |at: &usize| {
            let cell = record.get(*at).unwrap_or_default();
            for mark in cell.chars().filter(|letter| ".,".contains(*letter)) {
                ensure!(
                    *marks.get_or_insert(mark) == mark,
                    "line {line}: {cell:?} is ambiguous, since the file has both . and , in numbers"
                );
            }
            let value = cell.replace(',', ".").replace('−', "-").parse().ok().filter(|value: &f64| value.is_finite());
            value.with_context(|| format!("line {line}: {cell:?} is not a number"))
        };
        let row: Vec<f64> = places.iter().map(&mut number).collect::<Result<_>>()?;
        if rows.last().is_some_and(|last| row[0] <= last[0]) {
            bail!("line {line}: the time {} is not after the one before it", row[0]);
        }
        rows.push(row);
    }
    Ok(rows)
}

/// Errors name the file, the line and the cause.
pub(crate) fn read(path: &Path) -> Result<Vec<Vec<f64>>> {
    let read = || {
        let mut text = String::new();
        std::fs::File::open(path)?
            .take(MAX_BYTES + 1)
            .read_to_string(&mut text)
            .context("it cannot be read as UTF-8 text")?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is larger than {MAX_BYTES} bytes");
        parse(&text)
    };
    read().with_context(|| path.display().to_string())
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
    fn files_as_people_save_them_read_like_the_clean_one() {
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
    fn what_is_ambiguous_is_named() {
        let cases = [
            ("0,0,0,1\n1,0,0,1", "no header"),
            ("t,x (mm),y,z\n0,0,0,1", "must be in m"),
            ("t,x,y,z\n0,0,0,1\n2,5,0,0,1", "line 3 has more cells"),
            ("t;x;y;z\n0;0.5;0;1\n1,000;0;0;1", "line 3: \"1,000\" is ambiguous"),
            ("t,x,y,z\n0,0,,1", "line 2: \"\" is not a number"),
            ("t,x,y,z\n1,0,0,1\n1,0,0,2", "line 3: the time"),
        ];
        for (text, cause) in cases {
            assert!(parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
