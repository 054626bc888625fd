//! Checks of settings. Each error names the key, and NaN passes none.

use anyhow::{Result, ensure};
use nalgebra::DMatrix;

/// No setting or measurement of a real vehicle is this large.
pub const HUGE: f64 = 1e9;

pub fn within(key: &str, value: f64, low: f64, high: f64) -> Result<()> {
    ensure!((low..=high).contains(&value), "{key}: must be from {low} to {high}, not {value}");
    Ok(())
}

pub fn positive(key: &str, value: f64) -> Result<()> {
    ensure!(value > 0.0, "{key}: must be positive, not {value}");
    bounded(key, &[value])
}

pub fn not_negative(key: &str, value: f64) -> Result<()> {
    ensure!(value >= 0.0, "{key}: must be zero or more, not {value}");
    bounded(key, &[value])
}

pub fn bounded(key: &str, values: &[f64]) -> Result<()> {
    for value in values {
        ensure!(value.abs() <= HUGE, "{key}: must be finite and at most {HUGE:e} in size, not {value}");
    }
    Ok(())
}

pub fn vector(key: &str, values: &[f64], len: usize) -> Result<()> {
    ensure!(values.len() == len, "{key}: wrong shape: needs {len} values, not {}", values.len());
    bounded(key, values)
}

/// Reads a list of rows. Without `columns`, the first row sets the width.
pub fn matrix(key: &str, list: &[Vec<f64>], rows: usize, columns: Option<usize>) -> Result<DMatrix<f64>> {
    ensure!(list.len() == rows, "{key}: wrong shape: needs {rows} rows, not {}", list.len());
    let columns = columns.unwrap_or(list.first().map_or(0, Vec::len));
    ensure!(columns > 0, "{key}: wrong shape: it is empty");
    for (index, row) in list.iter().enumerate() {
        vector(&format!("{key}[{index}]"), row, columns)?;
    }
    Ok(DMatrix::from_fn(rows, columns, |row, column| list[row][column]))
}

/// Puts the key of the enclosing table before the key that an error names.
pub fn under<T>(table: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| anyhow::anyhow!("{table}.{error:#}"))
}
