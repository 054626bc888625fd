//! Reads a controller's file or preset, and checks everything that can be checked before a flight.

mod path_sampling;
mod path_survey;
mod settings;
pub mod waypoints;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use dmrac_control::adaptation::origin::Origin;
use dmrac_control::{Config, Controller, Model};
use dmrac_proto::client::Credentials;
use dmrac_proto::model_file;
use dmrac_settings::Document;

pub use self::path_survey::{Demands, PathSurvey};
pub(crate) use self::settings::DEFAULT_NAME;
pub use self::settings::Settings;
use crate::link::{self, LinkConfig};

#[derive(Clone, Debug)]
pub struct Configuration {
    pub control: Config,
    /// The TOML that `control` was read from. It is stored in the log.
    pub table: toml::Table,
    pub onboard: Settings,
    /// The tables `[onboard.SCHEME]`, each of which only its own link reads.
    link_tables: BTreeMap<&'static str, Document>,
    pub credentials: Option<Credentials>,
    /// The model that `onboard.model` names.
    pub model: Option<Model>,
}

impl Configuration {
    /// As [`Self::read`], for a flight outside a scenario. It also refuses a path that the vehicle cannot fly, and a
    /// model that was learned on another airframe.
    pub fn read_for_flight(document: Document) -> Result<(Self, PathSurvey)> {
        let configuration = Self::read(document.clone())?;
        let Self { control, onboard, .. } = &configuration;
        let survey = PathSurvey::of(control, &control.trajectory, None)?;
        document.blame(survey.check(control, onboard.path_speeds))?;
        document.blame(configuration.check_model(!onboard.accept_unlike))?;
        Ok((configuration, survey))
    }

    /// The part of the configuration that the vehicle link needs.
    pub fn link(&self) -> LinkConfig<'_> {
        LinkConfig {
            url: &self.onboard.link,
            control: Some(&self.control),
            has_feed: self.onboard.pose.is_some(),
            tables: &self.link_tables,
        }
    }

    /// Describes this vehicle, so that models can be matched to it.
    pub fn origin(&self) -> Result<Origin> {
        self.control.origin(self.onboard.is_simulated())
    }

    /// Warns if the configured model may not suit this vehicle. If `strict`, a model from another airframe is an error.
    ///
    /// A model from a simulation of the same airframe is never an error, because the autopilot may yet turn out to be a
    /// simulator. Until it does, a strict flight goes without that model.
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
        let mut link_tables = BTreeMap::new();
        for kind in link::KINDS {
            if let Some(check_table) = kind.check_table {
                let link_table = table.split_off(kind.scheme)?;
                check_table(&link_table)?;
                link_tables.insert(kind.scheme, link_table);
            }
        }
        let onboard: Settings = table.read()?;
        if let Some(file) = document.text("trajectory.waypoints") {
            let rows = waypoints::read(file.as_ref()).context("trajectory.waypoints");
            document.table["trajectory"]["waypoints"] = document.blame(rows)?.into();
        }
        let control: Config = document.read()?;
        document.blame(control.check().and_then(|_| onboard.check(&control, credentials.as_ref())))?;
        let mut configuration =
            Self { control, table: toml::Table::new(), onboard, link_tables, credentials, model: None };
        document.blame(configuration.check_link())?;
        configuration.model = table.blame(configuration.read_model().context("model"))?;
        Ok(Self { table: document.table, ..configuration })
    }

    fn check_link(&self) -> Result<()> {
        (link::kind_of(&self.onboard.link).context("onboard.link")?.check)(&self.link())
    }

    /// Reads the model that `onboard.model` names, and checks that the configured law can use it.
    fn read_model(&self) -> Result<Option<Model>> {
        let Some(path) = &self.onboard.model else { return Ok(None) };
        let model = model_file::read(path)?;
        Controller::new(&self.control, Some(&model)).with_context(|| path.display().to_string())?;
        Ok(Some(model))
    }
}
