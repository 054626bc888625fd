//! Reads columns of numbers from a CSV file as people and spreadsheets save one, a row at a time.
//!
//! The header shows the separator. Letter case, spaces, a title, a row of units, empty rows and decimal commas change
//! nothing. What could be read in two ways is an error that names the line.

use std::io::{Chain, Cursor, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::ByteRecord;

/// The header is within this many rows and bytes of the top.
const MAX_PREAMBLE: (usize, u64) = (50, 1 << 20);
const SEPARATORS: [u8; 4] = *b",;\t|";
/// What programs write for a value that is missing.
const MISSING: [&str; 7] = ["", "nan", "-nan", "na", "n/a", "#n/a", "null"];

pub struct Column {
    /// Any of these.
    pub names: Vec<String>,
    /// The spellings of the unit that a header may add. With none, it may add any.
    pub units: &'static [&'static str],
}

fn words(text: &str) -> Vec<String> {
    let text = text.replace(['µ', 'μ'], "u").replace('°', " deg");
    text.split(|letter: char| !letter.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

impl Column {
    fn allows(&self, unit: &[String]) -> bool {
        unit.is_empty() || self.units.is_empty() || self.units.iter().any(|allowed| words(allowed) == unit)
    }

    /// Its place among a header's cells, if it has one. A cell with only the name outranks one with more after it.
    fn place(&self, cells: &[String]) -> Option<Result<usize>> {
        let rest = |cell: &str| {
            let cell = words(cell);
            let ends = |name: &String| (1..=cell.len()).find(|end| cell[..*end].concat() == words(name).concat());
            self.names.iter().filter_map(ends).max().map(|end| cell[end..].to_vec())
        };
        let rank = |rest: &[String]| (!rest.is_empty(), !self.allows(rest));
        let mut found: Vec<_> =
            cells.iter().enumerate().filter_map(|(at, cell)| Some((rank(&rest(cell)?), at))).collect();
        found.sort_unstable();
        Some(match found[..] {
            [] => return None,
            [((_, true), at), ..] => Err(anyhow!("the column {:?} must be in {}", cells[at], self.units[0])),
            [(first, _), (second, _), ..] if first == second => Err(anyhow!("there are two columns {}", self.names[0])),
            [(_, at), ..] => Ok(at),
        })
    }
}

fn reader<R: Read>(source: R, separator: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(source)
}

fn texts(record: &ByteRecord) -> Vec<String> {
    record.iter().map(|cell| String::from_utf8_lossy(cell).trim().into()).collect()
}

pub struct Sheet<R> {
    reader: csv::Reader<Chain<Cursor<Vec<u8>>, R>>,
    record: ByteRecord,
    columns: Vec<(Column, usize)>,
    width: usize,
    /// The decimal mark, once one has been seen.
    mark: Option<u8>,
    begun: bool,
    /// Whether each column has had a value.
    filled: Vec<bool>,
    values: Vec<Option<f64>>,
}

impl<R: Read> Sheet<R> {
    pub fn new(mut source: R, columns: Vec<Column>) -> Result<Self> {
        let mut top = Vec::new();
        source.by_ref().take(MAX_PREAMBLE.1).read_to_end(&mut top)?;
        let rows = |separator| {
            let rows = reader(&top[..], separator).into_byte_records().take(MAX_PREAMBLE.0).map_while(Result::ok);
            rows.enumerate().map(move |(row, record)| (separator, row, texts(&record)))
        };
        let lacking =
            |cells: &[String]| columns.iter().filter(|column| column.place(cells).is_none()).collect::<Vec<_>>();
        let best = SEPARATORS.into_iter().flat_map(rows).min_by_key(|(_, _, cells)| lacking(cells).len());
        let (separator, row, header) = best.context("it is empty")?;
        let names: Vec<&str> = lacking(&header).iter().map(|column| &*column.names[0]).collect();
        ensure!(
            names.len() < columns.len(),
            "no header names the columns {}; it must be CSV in UTF-8",
            names.join(", ")
        );

        let mut reader = reader(Cursor::new(top).chain(source), separator);
        let record = reader.byte_records().nth(row).context("it is empty")??;
        let line = record.position().map_or(0, csv::Position::line);
        ensure!(names.is_empty(), "line {line}: the header has no column {}", names.join(", "));
        let places = columns.iter().filter_map(|column| column.place(&header)).collect::<Result<Vec<_>>>();
        let width = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let filled = vec![false; columns.len()];
        let columns = columns.into_iter().zip(places.with_context(|| format!("line {line}"))?).collect();
        Ok(Self { reader, record, columns, width, mark: None, begun: false, filled, values: Vec::new() })
    }

    /// Of the last row.
    pub fn line(&self) -> u64 {
        self.record.position().map_or(0, csv::Position::line)
    }

    /// The next row's value in each column, or nothing for an empty cell.
    pub fn row(&mut self) -> Result<Option<&[Option<f64>]>> {
        while self.reader.read_byte_record(&mut self.record)? {
            if self.parse().with_context(|| format!("line {}", self.line()))? {
                return Ok(Some(&self.values));
            }
        }
        match self.columns.iter().zip(&self.filled).find(|(_, filled)| !**filled) {
            Some(((column, _), _)) => bail!("the column {} has no values", column.names[0]),
            None => Ok(None),
        }
    }

    /// Returns whether the record is one of numbers.
    fn parse(&mut self) -> Result<bool> {
        let blank = |cell: &[u8]| cell.trim_ascii().is_empty();
        if self.record.iter().all(blank) || (!std::mem::replace(&mut self.begun, true) && self.is_units()?) {
            return Ok(false);
        }
        ensure!(
            self.record.iter().skip(self.width).all(blank),
            "it has more cells than the header; with decimal commas, separate cells by ;"
        );
        let short = self.record.len() < self.width;
        ensure!(!short || self.record.iter().skip(1).all(blank), "it has fewer cells than the header");
        self.values.clear();
        for (column, at) in &self.columns {
            let value = number(self.record.get(*at).unwrap_or_default(), &mut self.mark);
            self.values.push(value.with_context(|| column.names[0].clone())?);
        }
        self.filled.iter_mut().zip(&self.values).for_each(|(filled, value)| *filled |= value.is_some());
        Ok(true)
    }

    /// Whether the record gives units under the header. They must then be the right ones.
    fn is_units(&self) -> Result<bool> {
        let cells = texts(&self.record);
        let of = |at: &usize| cells.get(*at).map_or("", String::as_str);
        if self.columns.iter().any(|(_, at)| number(of(at).as_bytes(), &mut None).is_ok_and(|value| value.is_some())) {
            return Ok(false);
        }
        match self.columns.iter().find(|(column, at)| !column.allows(&words(of(at)))) {
            Some((column, at)) => bail!("{} must be in {}, not {:?}", column.names[0], column.units[0], of(at)),
            None => Ok(true),
        }
    }
}

fn number(cell: &[u8], mark: &mut Option<u8>) -> Result<Option<f64>> {
    let text = String::from_utf8_lossy(cell);
    let text = text.trim();
    for found in text.bytes().filter(|byte| b".,".contains(byte)) {
        ensure!(
            *mark.get_or_insert(found) == found,
            "{text:?} is ambiguous, since the file has both . and , in numbers"
        );
    }
    let value = text.parse().or_else(|_| text.replace(',', ".").replace('−', "-").parse::<f64>());
    match value.ok().filter(|value| value.is_finite()) {
        None if !MISSING.iter().any(|missing| text.eq_ignore_ascii_case(missing)) => {
            bail!("{text:.40?} is not a number")
        }
        value => Ok(value),
    }
}
