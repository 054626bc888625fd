//! Shows flights: progress while they run, then a table or JSON lines, and a report.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dmrac_lab::Flight;
use dmrac_lab::compare::Table;
use dmrac_settings::files::{self, check_new, write_new};
use indicatif::{ProgressBar, ProgressStyle};

use crate::console::Stream;
use crate::output::Output;

pub fn progress(length: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix:12} {bar:30} {pos}/{len} {msg} ({eta} left)")?;
    Ok(ProgressBar::new(length as u64).with_style(style))
}

pub fn print(flights: &[Flight], output: Output) -> Result<()> {
    flights.iter().try_for_each(|flight| output.object(&flight.outcome))?;
    let table = Table::of(flights);
    let width = table.rows.iter().map(|row| row.title.chars().count()).max().unwrap_or(0);
    output.text(format!(
        "{:width$}  {:12} {:>12} {:>17} {:>8} {:>10} {:>8}",
        "", "law", "RMS error", "range", "crashes", "roughness", "thrust"
    ))?;
    for row in &table.rows {
        let (factor, unit) = row.display_unit();
        for (index, (law, cell)) in table.laws.iter().zip(&row.cells).filter(|(_, cell)| cell.flights > 0).enumerate() {
            let [least, most] = cell.range.map(|error| factor * error);
            output.text(format!(
                "{:width$}  {law:12} {:>7.2} {unit:4} {:>17} {:>8} {:>10.4} {:>8.4}",
                if index == 0 { &row.title } else { "" },
                factor * cell.error,
                if cell.flights > 1 { format!("{least:.2} to {most:.2}") } else { "-".into() },
                format!("{}/{}", cell.crashes, cell.flights),
                cell.roughness,
                cell.thrust_roughness,
            ))?;
        }
    }
    if table.laws.len() > 1 {
        output.text(format!("\nError against {}, in geometric mean:", table.laws[0]))?;
        table
            .laws
            .iter()
            .zip(table.ratios())
            .skip(1)
            .try_for_each(|(law, ratio)| output.text(format!("  {law:12} {ratio:6.2}×")))?;
    }
    Ok(())
}

/// An error if no flight went without a crash, so that a script does not take the errors for results.
pub fn check_not_all_crashed(flights: &[Flight]) -> Result<()> {
    ensure!(flights.iter().any(|flight| !flight.outcome.score.crashed), "every flight crashed");
    Ok(())
}

/// Where a report will go. It is made before the flights, so that a folder that cannot be written costs none.
pub struct Report(PathBuf);

impl Report {
    /// `path` is a new `.html` file, or a folder. That gets `report.html`, or if it has one `report-2.html`, and so on.
    pub fn at(path: &Path) -> Result<Self> {
        let named = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("html"));
        let file = if named { path.into() } else { files::free_name(&path.join("report.html")) };
        let folder = file.parent().map_or(Ok(()), std::fs::create_dir_all);
        folder.with_context(|| format!("cannot write to {}", path.display()))?;
        check_new(&file).map(|()| Self(file))
    }

    pub fn write(&self, title: &str, introduction: &str, flights: &[Flight]) -> Result<()> {
        self.save(&dmrac_lab::report::simulated(title, introduction, flights))
    }

    pub fn save(&self, page: &str) -> Result<()> {
        // Another run may have taken the name meanwhile.
        let path = files::free_name(&self.0);
        write_new(&path, page.as_bytes())?;
        Stream::Error.line(format_args!("Report: {}", path.display())).ok();
        Ok(())
    }
}
