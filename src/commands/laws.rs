//! `dmrac laws`: lists the control laws, or prints the gains with which a controller flies.

use anyhow::Result;
use dmrac_control::adaptation::laws::LAWS;
use dmrac_onboard::Configuration;
use dmrac_settings::{Document, Kind};
use serde_json::json;

use super::flags::{Assignments, ControllerFlags};
use crate::output::Output;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  dmrac laws\n  dmrac laws hummingbird --law indi",
    mut_arg("law", |law| law.requires("config"))
)]
pub struct Arguments {
    /// A controller's file or preset. Its gains are printed as TOML, to paste into a file. Without it, the laws are
    /// listed
    config: Option<String>,
    #[command(flatten)]
    controller: ControllerFlags,
    #[command(flatten)]
    assignments: Assignments,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let Some(config) = arguments.config else {
        return LAWS.iter().try_for_each(|law| {
            output.object(&json!({"law": law.name, "about": law.about}))?;
            output.text(format!("{:12} {}", law.name, law.about))
        });
    };
    let mut document = Document::load(Kind::Controller, &config)?;
    arguments.controller.apply(&mut document, "")?;
    arguments.assignments.apply(&mut document)?;
    let factory = Configuration::read(document)?.control.check()?;
    output.text(format!("[gains.{}]", factory.law.name))?;
    factory.gains().iter().try_for_each(|gain| {
        output
            .object(&json!({"law": factory.law.name, "gain": gain.name, "value": gain.value, "about": gain.about}))?;
        let rounded: f64 = format!("{:.3e}", gain.value).parse()?;
        output.text(format!("{:36} # {}", format!("{} = {rounded:?}", gain.name), gain.about))
    })
}
