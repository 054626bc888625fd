//! A controller's whole configuration, from a file or preset.

use anyhow::{Context, Result};
use dmrac_control::{Config, Controller, Model};
use dmrac_proto::model_file;
use dmrac_settings::Document;

use crate::Settings;

#[derive(Clone, Debug)]
pub struct Configuration {
    pub control: Config,
    pub onboard: Settings,
    /// The model that `onboard.model` names.
    pub model: Option<Model>,
}

impl Configuration {
    /// Checks everything. Errors name the file, the key and the cause.
    pub fn read(mut document: Document) -> Result<Self> {
        let table = document.split_off("onboard")?;
        let onboard: Settings = table.read()?;
        if let Some(file) = document.text("trajectory.waypoints") {
            let rows = crate::waypoints::read(file.as_ref()).context("trajectory.waypoints");
            document.put("trajectory.waypoints", document.blame(rows)?);
        }
        let control: Config = document.read()?;
        document.blame(control.check().and_then(|_| onboard.check(&control)))?;
        let fitting = |path: &std::path::PathBuf| {
            let model = model_file::read(path)?;
            Controller::new(&control, Some(&model)).with_context(|| path.display().to_string())?;
            anyhow::Ok(model)
        };
        let model = table.blame(onboard.model.as_ref().map(fitting).transpose().context("model"))?;
        Ok(Self { control, onboard, model })
    }
}
