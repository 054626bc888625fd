use anyhow::Result;

use crate::output::Output;

pub fn run(output: Output) -> Result<()> {
    output.text(format!("{:44} {:>10} {:>10}", "microseconds", "median", "99.9%"))?;
    dmrac_lab::bench::run(|measure| {
        let tail = measure.p999_microseconds.map_or("-".into(), |tail| format!("{tail:.2}"));
        output.text(format!("{:44} {:>10.2} {tail:>10}", measure.name, measure.microseconds))?;
        output.object(&measure)
    })
}
