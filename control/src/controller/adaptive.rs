//! The law's estimators, together with the filter that gives every law the same filtered rates.

use crate::adaptation::estimator::ResidualEstimator;
use crate::safety::fallback::FallbackChain;
use crate::signal::{Observation, Outputs};
use crate::status::FallbackLevel;

pub(crate) struct AdaptiveStage {
    pub chain: FallbackChain,
    /// The default law's Kalman filter, without deep features. A law that does not filter the rates itself gets them from
    /// here, with the residual that the state filter and the delay predictor integrate. The command never cancels that
    /// residual, so what the law estimates is still what is flown.
    pub rate_filter: Option<Box<ResidualEstimator>>,
}

impl AdaptiveStage {
    /// Updates every estimator with one interval, and returns the filtered rates.
    pub fn update(&mut self, seen: &Observation) -> Outputs {
        self.chain.update(seen);
        let Some(filter) = &mut self.rate_filter else { return self.chain.filtered_rates(&seen.measured) };
        filter.learn(seen, seen.dt, self.chain.adapt, false);
        let mut rates = seen.measured.clone();
        if self.chain.level != FallbackLevel::Baseline {
            filter.filtered_rates(&seen.measured, &mut rates);
        }
        rates
    }

    /// If the rates come from the separate filter, replaces `residual` by that filter's estimate at these `inputs`.
    pub fn replace_by_filter_residual(&mut self, inputs: &[f64], residual: &mut [f64]) {
        if let Some(filter) = &mut self.rate_filter {
            filter.predict(inputs, residual);
        }
    }
}
