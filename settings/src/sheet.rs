//! Reads columns of numbers from a CSV file, one row at a time.
//!
//! It accepts files as people and spreadsheets save them. The separator is detected from the header. Letter case and
//! spaces in the header do not matter, and a title above it, a row of units below it, empty rows and decimal commas are
//! all allowed. Anything that could be read in two ways is an error that names the line.

use std::io::{Chain, Cursor, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::ByteRecord;

/// The header is looked for in this many rows at the top of the file, which leaves room for a long title block.
const MAX_HEADER_ROW: usize = 50;
/// It is also looked for only in this many bytes, since they are held in memory and parsed once for each separator.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// The texts with which programs mark a missing value.
const MISSING: [&str; 7] = ["", "nan", "-nan", "na", "n/a", "#n/a", "null"];

/// A column that the caller needs.
pub struct Column {
    /// The names that it may have in the header. Messages use the first.
    pub names: Vec<String>,
    /// The spellings of its unit, one of which may follow the name. If this is empty, any unit is accepted.
    pub units: &'static [&'static str],
}

/// Splits a header's cell into lower-case words, so that `Pos X (µm)` and `pos_x_um` are the same.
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

    /// The column's index among a header's cells, or `None` if it is not there. A cell with only the name is preferred
    /// to one with a unit after it. It is an error if the unit is wrong, or if two cells match equally well.
    fn index_in(&self, cells: &[String]) -> Option<Result<usize>> {
        let suffix = |cell: &str| {
            let cell = words(cell);
            let ends = |name: &String| (1..=cell.len()).find(|end| cell[..*end].concat() == words(name).concat());
            self.names.iter().filter_map(ends).max().map(|end| cell[end..].to_vec())
        };
        let rank = |suffix: &[String]| (!suffix.is_empty(), !self.allows(suffix));
        let mut found: Vec<_> =
            cells.iter().enumerate().filter_map(|(at, cell)| Some((rank(&suffix(cell)?), at))).collect();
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

/// A CSV file whose header has been read.
pub struct Sheet<R> {
    reader: csv::Reader<Chain<Cursor<Vec<u8>>, R>>,
    record: ByteRecord,
    /// The needed columns, each with its index in a row.
    columns: Vec<(Column, usize)>,
    /// The number of cells in the header.
    width: usize,
    /// The file's decimal mark, once a number has shown it.
    mark: Option<u8>,
    /// Whether a row below the header has been read. Only the first can be a row of units.
    has_read_a_row: bool,
    /// Whether each column has had a value.
    has_value: Vec<bool>,
    values: Vec<Option<f64>>,
}

impl<R: Read> Sheet<R> {
    /// Finds the header: the row and the separator with which most of the `columns` are found.
    pub fn new(mut source: R, columns: Vec<Column>) -> Result<Self> {
        let mut top = Vec::new();
        source.by_ref().take(MAX_HEADER_BYTES).read_to_end(&mut top)?;
        let rows = |separator| {
            let rows = reader(&top[..], separator).into_byte_records().take(MAX_HEADER_ROW).map_while(Result::ok);
            rows.enumerate().map(move |(row, record)| (separator, row, texts(&record)))
        };
        let absent_columns =
            |cells: &[String]| columns.iter().filter(|column| column.index_in(cells).is_none()).collect::<Vec<_>>();
        let best = SEPARATORS.into_iter().flat_map(rows).min_by_key(|(_, _, cells)| absent_columns(cells).len());
        let (separator, row, header) = best.context("it is empty")?;
        let names: Vec<&str> = absent_columns(&header).iter().map(|column| &*column.names[0]).collect();
        ensure!(
            names.len() < columns.len(),
            "no header names the columns {}. Check that the file is CSV in UTF-8, with a row of column names",
            names.join(", ")
        );

        let mut reader = reader(Cursor::new(top).chain(source), separator);
        let record = reader.byte_records().nth(row).context("it is empty")??;
        let line = record.position().map_or(0, csv::Position::line);
        ensure!(names.is_empty(), "line {line}: the header has no column {}", names.join(", "));
        let indices = columns.iter().filter_map(|column| column.index_in(&header)).collect::<Result<Vec<_>>>();
        let width = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let has_value = vec![false; columns.len()];
        let columns = columns.into_iter().zip(indices.with_context(|| format!("line {line}"))?).collect();
        Ok(Self { reader, record, columns, width, mark: None, has_read_a_row: false, has_value, values: Vec::new() })
    }

    /// The line number of the row that was read last.
    pub fn line(&self) -> u64 {
        self.record.position().map_or(0, csv::Position::line)
    }

    /// The next row's value in each needed column, where a missing value is `None`. Returns `None` after the last row.
    pub fn row(&mut self) -> Result<Option<&[Option<f64>]>> {
        while self.reader.read_byte_record(&mut self.record)? {
            if self.parse().with_context(|| format!("line {}", self.line()))? {
                return Ok(Some(&self.values));
            }
        }
        match self.columns.iter().zip(&self.has_value).find(|(_, has_value)| !**has_value) {
            Some(((column, _), _)) => bail!("the column {} has no values", column.names[0]),
            None => Ok(None),
        }
    }

    /// Parses the present record into `values`. Returns false for an empty row or a row of units.
    fn parse(&mut self) -> Result<bool> {
        let blank = |cell: &[u8]| cell.trim_ascii().is_empty();
        if self.record.iter().all(blank) || (!std::mem::replace(&mut self.has_read_a_row, true) && self.is_units()?) {
            return Ok(false);
        }
        ensure!(
            self.record.iter().skip(self.width).all(blank),
            "it has more cells than the header. If the numbers have decimal commas, separate the cells with semicolons"
        );
        let short = self.record.len() < self.width;
        ensure!(!short || self.record.iter().skip(1).all(blank), "it has fewer cells than the header");
        self.values.clear();
        for (column, at) in &self.columns {
            let value = number(self.record.get(*at).unwrap_or_default(), &mut self.mark);
            self.values.push(value.with_context(|| column.names[0].clone())?);
        }
        self.has_value.iter_mut().zip(&self.values).for_each(|(has_value, value)| *has_value |= value.is_some());
        Ok(true)
    }

    /// Whether the present record is a row of units. It is an error if it is one and a unit is wrong.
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

/// Parses one cell, and checks that its decimal mark is the one that the file has used so far.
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
