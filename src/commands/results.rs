//! Shows simulated flights to the user: a progress bar while they run, then a table or JSON lines, and a report.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dmrac_control::signal::StateForm;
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

/// Prints a JSON line for each flight, or else a table with a line for each vehicle and law.
pub fn print(flights: &[Flight], output: Output) -> Result<()> {
    flights.iter().try_for_each(|flight| output.object(&flight.outcome))?;
    let table = Table::of(flights);
    let width = table.rows.iter().map(|row| row.title.chars().count()).max().unwrap_or(0);
    output.text(format!(
        "{:width$}  {:12} {:>12} {:>17} {:>8} {:>15} {:>14}",
        "", "law", "RMS error", "range over seeds", "crashes", "command change", "thrust change"
    ))?;
    for row in &table.rows {
        let (factor, unit) = row.units.displayed_error();
        for (index, (law, cell)) in table.laws.iter().zip(&row.cells).filter(|(_, cell)| cell.flights > 0).enumerate() {
            let [least, most] = cell.range.map(|error| factor * error);
            output.text(format!(
                "{:width$}  {law:12} {:>7.2} {unit:4} {:>17} {:>8} {:>15.4} {:>14}",
                if index == 0 { &row.title } else { "" },
                factor * cell.error,
                if cell.flights > 1 { format!("{least:.2} to {most:.2}") } else { "-".into() },
                format!("{}/{}", cell.crashes, cell.flights),
                cell.command_change,
                if row.units.form == StateForm::Multirotor {
                    format!("{:.4} N", cell.thrust_change)
                } else {
                    "-".into()
                },
            ))?;
        }
    }
    output.text("A change is the RMS difference between one tick's command and the next.")?;
    if table.laws.len() > 1 {
        output.text(format!("\nEach law's error divided by that of {}, as a geometric mean:", table.laws[0]))?;
        table
            .laws
            .iter()
            .zip(table.ratios())
            .skip(1)
            .try_for_each(|(law, ratio)| output.text(format!("  {law:12} {ratio:6.2}×")))?;
    }
    Ok(())
}

/// Fails if every flight crashed, so that a script does not mistake the errors for valid results.
pub fn check_not_all_crashed(flights: &[Flight]) -> Result<()> {
    ensure!(
        flights.iter().any(|flight| !flight.outcome.score.crashed),
        "every flight crashed: the error passed the scenario's crash_error, or the vehicle hit the ground. Check that \
         the controller's model and delay are near the plant's"
    );
    Ok(())
}

/// The path of a report. It is checked before the flights, so that an unwritable folder is found before the long wait.
pub struct Report(PathBuf);

impl Report {
    /// `path` is a new `.html` file, or a folder. In a folder the report is `report.html`, or if that exists
    /// `report-2.html`, and so on.
    pub fn at(path: &Path) -> Result<Self> {
        let is_file = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("html"));
        let file = if is_file { path.into() } else { files::free_name(&path.join("report.html")) };
        let folder = file.parent().map_or(Ok(()), std::fs::create_dir_all);
        folder.with_context(|| format!("cannot write to {}", path.display()))?;
        check_new(&file).map(|()| Self(file))
    }

    /// Writes the report on simulated flights.
    pub fn write(&self, title: &str, introduction: &str, flights: &[Flight]) -> Result<()> {
        self.save(&dmrac_lab::report::simulated(title, introduction, flights))
    }

    pub fn save(&self, page: &str) -> Result<()> {
        // Another run may have taken the name since it was checked.
        let path = files::free_name(&self.0);
        write_new(&path, page.as_bytes())?;
        Stream::Error.line(format_args!("Report: {}", path.display())).ok();
        Ok(())
    }
}
