//! A controller's whole configuration, from a file or preset.

use anyhow::{Context, Result};
use dmrac_control::{Config, Controller, Model};
use dmrac_proto::client::Credentials;
use dmrac_proto::model_file;
use dmrac_settings::Document;

use crate::Settings;
use crate::path::Survey;

#[derive(Clone, Debug)]
pub struct Configuration {
    pub control: Config,
    /// What `control` was read from, for the log.
    pub table: toml::Table,
    pub onboard: Settings,
    pub credentials: Option<Credentials>,
    /// The model that `onboard.model` names.
    pub model: Option<Model>,
}

impl Configuration {
    /// As [`Self::read`], for a flight that is not a scenario's. It also refuses a path that must not be flown.
    pub fn read_for_flight(document: Document) -> Result<(Self, Survey)> {
        let configuration = Self::read(document.clone())?;
        let Self { control, onboard, .. } = &configuration;
        let survey = Survey::of(control, &control.trajectory, None)?;
        document.blame(survey.check(control, onboard.path_speeds))?;
        Ok((configuration, survey))
    }

    /// Checks every key. Errors name the file, the key and the cause.
    pub fn read(mut document: Document) -> Result<Self> {
        let mut table = document.split_off("onboard")?;
        let credentials = table.text("credentials").map(|path| Credentials::read(path.as_ref())).transpose();
        let credentials = table.blame(credentials.context("credentials"))?;
        if let Some(Credentials { name, fleet: Some(fleet), .. }) = &credentials {
            table.table.entry("name").or_insert(name.as_str().into());
            table.table.entry("fleet").or_insert(fleet.as_str().into());
        }
        let onboard: Settings = table.read()?;
        if let Some(file) = document.text("trajectory.waypoints") {
            let rows = crate::waypoints::read(file.as_ref()).context("trajectory.waypoints");
            document.table["trajectory"]["waypoints"] = document.blame(rows)?.into();
        }
        let control: Config = document.read()?;
        document.blame(control.check().and_then(|_| onboard.check(&control, credentials.as_ref())))?;
        let fitting = |path: &std::path::PathBuf| {
            let model = model_file::read(path)?;
            Controller::new(&control, Some(&model)).with_context(|| path.display().to_string())?;
            anyhow::Ok(model)
        };
        let model = table.blame(onboard.model.as_ref().map(fitting).transpose().context("model"))?;
        Ok(Self { control, table: document.table, onboard, credentials, model })
    }
}
