//! Checks a configuration, and builds the stages of a controller from it.

use anyhow::{Context as _, Result, ensure};

use super::Controller;
use super::adaptive::AdaptiveStage;
use crate::adaptation::context::Channel;
use crate::adaptation::factory::EstimatorFactory;
use crate::adaptation::features::Structured;
use crate::adaptation::laws::{Law, Memory};
use crate::adaptation::model::Model;
use crate::adaptation::spec::{ChannelSpec, Labels, Spec};
use crate::check;
use crate::config::Config;
use crate::gains::Gains;
use crate::safety::fallback::FallbackChain;
use crate::safety::settings::Settings;
use crate::signal::StateForm;
use crate::vehicles::{Description, VehicleSetup};

/// The number of radial basis functions, hidden neurons or basis points, unless `features.nodes` gives one. It makes
/// the laws that use them about as large as the default law with its features.
const DEFAULT_NODES: usize = 25;

impl Controller {
    /// Also returns the factory that builds this controller's estimator for a new model. Errors name the key.
    pub fn new(config: &Config, model: Option<&Model>) -> Result<(Self, EstimatorFactory)> {
        let law = Law::named(&config.law).context("law")?;
        let table = format!("gains.{}", law.name);
        let mut gains = check::under(&table, Gains::new(config.gains.get(law.name).cloned().unwrap_or_default()))?;
        check::under("trajectory", config.trajectory.check(checked_axes(config)?))?;
        check_supervisor(config)?;
        check::under("adaptation", config.adaptation.check())?;

        let (stages, description) = config.build_vehicle(&mut VehicleSetup {
            trajectory: &config.trajectory,
            features: &config.features,
            estimation: config.estimation,
            supervisor: config.supervisor,
            look_ahead_share: look_ahead_share(config, law, &mut gains),
            gains: &mut gains,
        })?;
        let mut factory = factory(config, law, description)?;
        if let Some(model) = model {
            ensure!(law.is_deep(), "the law {} has no deep features, so it cannot use a model", law.name);
            model.check().and_then(|()| factory.spec.check_fits(&model.spec)).context("the model does not fit")?;
        }
        let estimator = factory.build_recording_gains(model, &mut gains);
        check::under(&table, gains.check_all_known())?;
        factory.gains = gains;
        let rate_filter = (config.estimation.filter && !estimator.filters_rates()).then(|| factory.rate_filter());
        let adaptive = AdaptiveStage { chain: FallbackChain::new(estimator, &factory), rate_filter };
        Ok((Self::from_stages(stages, adaptive, &factory), factory))
    }
}

impl Config {
    /// Checks every key, including the gains of the laws that are not flown. Errors name the key.
    pub fn check(&self) -> Result<EstimatorFactory> {
        let (_, factory) = Controller::new(self, None)?;
        for name in self.gains.keys().filter(|name| **name != self.law) {
            Law::named(name).with_context(|| format!("gains.{name}"))?;
            Controller::new(&Self { law: name.clone(), ..self.clone() }, None)?;
        }
        Ok(factory)
    }
}

/// Checks the vehicle's table, and returns how many values its reference has.
fn checked_axes(config: &Config) -> Result<usize> {
    let vehicle = config.vehicle()?;
    check::under(vehicle.name(), vehicle.validate())?;
    Ok(vehicle.reference_axes())
}

/// The share is a gain, so that it can be tuned down for a law whose weights do not describe the residual away from the
/// present state. A law that estimates only a constant has nothing to look ahead with.
fn look_ahead_share(config: &Config, law: &Law, gains: &mut Gains) -> f64 {
    if law.memory == Memory::Constant {
        return 0.0;
    }
    let share =
        gains.get("look_ahead", 1.0, "share of the look-ahead's change to the estimate that is used, at most 1");
    if config.adaptation.look_ahead { share.min(1.0) } else { 0.0 }
}

fn check_supervisor(config: &Config) -> Result<()> {
    let mut flight_settings = config.supervisor;
    (flight_settings.auto_start, flight_settings.mission_seconds) = (None, None);
    ensure!(
        config.vehicle()?.state_form() == StateForm::Multirotor || flight_settings == Settings::default(),
        "supervisor: only a multirotor has a ground and a fence, so this vehicle takes only auto_start and mission_seconds"
    );
    check::under("supervisor", config.supervisor.check())
}

fn factory(config: &Config, law: &'static Law, description: Description) -> Result<EstimatorFactory> {
    let (labels, bayesian) = match law.memory {
        Memory::Deep { labels, bayesian, .. } => (labels, bayesian),
        _ => (Labels::Measured, false),
    };
    let channel_spec = |channel: &Channel| ChannelSpec {
        name: channel.name.into(),
        outputs: channel.outputs.len(),
        scale: channel.scale,
    };
    let channels = description.channels.iter().map(channel_spec).collect();
    let spec = Spec { inputs: description.inputs, channels, labels, bayesian };
    check::under("features", spec.check())?;
    let terms = config.features.terms.as_ref().unwrap_or(&description.terms);
    let nodes = config.features.nodes.unwrap_or(DEFAULT_NODES);
    check::within("features.nodes", nodes as f64, 2.0, 500.0)?;
    Ok(EstimatorFactory {
        law,
        terms: Structured::parse(terms, &spec).context("features.terms")?,
        spec,
        adaptation: config.adaptation.clone(),
        channels: description.channels,
        nodes,
        gains: Gains::default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::{Cause, FallbackLevel};

    #[test]
    fn a_non_finite_estimate_is_replaced_in_the_same_call() {
        let linear = serde_json::json!({"a": [[0]], "b": [[1]], "reference_a": [[-1]], "reference_b": [[1]]});
        let config: Config = serde_json::from_value(serde_json::json!({"linear": linear})).unwrap();
        let factory = config.check().unwrap();
        let mut chain = FallbackChain::new(factory.build(None), &factory);
        assert_eq!((chain.estimate(&[1.0])[0], chain.level), (0.0, FallbackLevel::Full));
        assert_eq!(chain.estimate(&[f64::NAN])[0], 0.0);
        assert_eq!((chain.level, chain.cause), (FallbackLevel::Baseline, Cause::NonFinite));
    }
}
