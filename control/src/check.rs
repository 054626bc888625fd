//! Range and shape checks for configured values.
//!
//! Each function takes the `key` under which the user gave the value, and starts its error message with that key.
//! Every check rejects NaN.

use anyhow::{Result, ensure};
use nalgebra::DMatrix;

/// The largest magnitude that is accepted for any setting or measurement. No real vehicle comes near it in SI units,
/// and products of many such numbers still do not overflow.
pub const HUGE: f64 = 1e9;

/// Checks that `low ≤ value ≤ high`.
pub fn within(key: &str, value: f64, low: f64, high: f64) -> Result<()> {
    ensure!((low..=high).contains(&value), "{key}: must be from {low} to {high}, not {value}");
    Ok(())
}

/// Checks that `value` is above zero and at most [`HUGE`].
pub fn positive(key: &str, value: f64) -> Result<()> {
    ensure!(value > 0.0, "{key}: must be positive, not {value}");
    bounded(key, &[value])
}

/// Checks that `value` is at least zero and at most [`HUGE`].
pub fn not_negative(key: &str, value: f64) -> Result<()> {
    ensure!(value >= 0.0, "{key}: must be zero or more, not {value}");
    bounded(key, &[value])
}

/// Checks that the magnitude of every value is at most [`HUGE`].
pub fn bounded(key: &str, values: &[f64]) -> Result<()> {
    for value in values {
        ensure!(value.abs() <= HUGE, "{key}: must be finite and at most {HUGE:e} in magnitude, not {value}");
    }
    Ok(())
}

/// Checks that there are exactly `len` values, and that they are [`bounded`].
pub fn vector(key: &str, values: &[f64], len: usize) -> Result<()> {
    ensure!(values.len() == len, "{key}: wrong shape: needs {len} values, not {}", values.len());
    bounded(key, values)
}

/// Checks a list of rows and converts it to a matrix. If `columns` is `None`, the first row sets the number of columns.
pub fn matrix(key: &str, list: &[Vec<f64>], rows: usize, columns: Option<usize>) -> Result<DMatrix<f64>> {
    ensure!(list.len() == rows, "{key}: wrong shape: needs {rows} rows, not {}", list.len());
    let columns = columns.unwrap_or(list.first().map_or(0, Vec::len));
    ensure!(columns > 0, "{key}: wrong shape: it is empty");
    for (index, row) in list.iter().enumerate() {
        vector(&format!("{key}[{index}]"), row, columns)?;
    }
    Ok(DMatrix::from_fn(rows, columns, |row, column| list[row][column]))
}

/// Prefixes an error's key with the name of its `table`, so that `mass: …` becomes `multirotor.mass: …`.
pub fn under<T>(table: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| anyhow::anyhow!("{table}.{error:#}"))
}
