//! A controller's whole configuration, from a file or preset.

use anyhow::{Context, Result, bail};
use dmrac_control::adaptation::origin::Origin;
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
    /// As [`Self::read`], for a flight that is not a scenario's. It also refuses a path that must not be flown, and
    /// another airframe's model.
    pub fn read_for_flight(document: Document) -> Result<(Self, Survey)> {
        let configuration = Self::read(document.clone())?;
        let Self { control, onboard, .. } = &configuration;
        let survey = Survey::of(control, &control.trajectory, None)?;
        document.blame(survey.check(control, onboard.path_speeds))?;
        document.blame(configuration.check_model(!onboard.accept_unlike))?;
        Ok((configuration, survey))
    }

    /// This vehicle, as the origin of what it learns.
    pub fn origin(&self) -> Result<Origin> {
        self.control.origin(self.onboard.is_simulated())
    }

    /// Warns of a model that may not suit this vehicle. If `strict`, another airframe's is an error.
    ///
    /// One from a simulation is then no error, since an autopilot may yet show that it is a simulator. Until it does,
    /// the flight goes without the model.
    pub fn check_model(&self, strict: bool) -> Result<()> {
        const OVERRIDE: &str = "To fly it anyway, add --accept-unlike or set onboard.accept_unlike = true";
        let Some((model, path)) = self.model.as_ref().zip(self.onboard.model.as_ref()) else { return Ok(()) };
        let (own, path) = (self.origin()?, path.display());
        match model.origin.as_ref().map(|learned| (learned.check_suits(&own), learned.vehicle.is_like(&own.vehicle))) {
            None => tracing::warn!("{path} does not say what it was learned on; be sure that it suits {own}"),
            Some((Ok(()), _)) => {}
            Some((Err(error), _)) if !strict => tracing::warn!("flying {path}, although {error}"),
            Some((Err(error), true)) => {
                tracing::warn!("not flying {path}, unless the vehicle turns out to be a simulator: {error}. {OVERRIDE}")
            }
            Some((Err(error), false)) => bail!("onboard.model: {path}: {error}. {OVERRIDE}"),
        }
        Ok(())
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
