//! Prepares a new model for flight, outside the tick: fits its output-layer weights to the recent flight, and accepts
//! it only if it predicts that flight at least as well as the model in use.

use std::collections::VecDeque;

use nalgebra::DVectorView;

use super::estimator::ResidualEstimator;
use super::factory::EstimatorFactory;
use super::model::Model;
use super::spec::Labels;
use crate::math::ridge::NormalEquations;
use crate::signal::Observation;

/// The length of recent flight that a new model is fitted to and tested on, s. A longer history makes the test less
/// noisy, but takes longer to replay and may reach back to conditions that have since changed.
const HISTORY: f64 = 8.0;
/// The most observations kept, which is the whole history at 500 Hz. It bounds the memory and the time of a replay.
const MAX_OBSERVATIONS: usize = 4000;
/// With less free flight than this, in seconds, a model cannot be tested. It is then accepted, but does not affect the
/// command until it has passed its trial in the tick.
const MIN_HISTORY: f64 = 1.0;
/// The first part of the history, as a fraction, in which the filters are still converging and their errors do not
/// count.
const WARM_UP: f64 = 0.25;
/// For the thesis's laws: the ridge, per observation, that pulls the refitted weights towards the trained ones. A
/// larger value keeps more of what was trained, and a smaller one matches the recent estimates more closely.
const RIDGE: f64 = 0.03;
/// Added to both squared errors, so that their ratio is 1 when both are zero.
const TINY_ERROR: f64 = 1e-30;

pub struct ModelValidator {
    factory: EstimatorFactory,
    history: VecDeque<Observation>,
    current: Option<Model>,
    /// The flight time at which the current model was accepted, s.
    last_swap: Option<f64>,
}

impl ModelValidator {
    /// `current` is the model that the controller started with.
    pub fn new(factory: EstimatorFactory, current: Option<Model>) -> Self {
        Self { factory, history: VecDeque::new(), current, last_swap: None }
    }

    /// Adds one tick's observation to the history.
    pub fn observe(&mut self, observation: Observation) {
        let too_old = |old: &Observation| old.t < observation.t - HISTORY;
        while self.history.len() >= MAX_OBSERVATIONS || self.history.front().is_some_and(too_old) {
            self.history.pop_front();
        }
        self.history.push_back(observation);
    }

    /// The model that was last accepted.
    pub fn current(&self) -> Option<&Model> {
        self.current.as_ref()
    }

    fn now(&self) -> f64 {
        self.history.back().map_or(0.0, |observation| observation.t)
    }

    /// Whether the dwell time since the last swap has passed.
    pub fn is_ready(&self) -> bool {
        self.last_swap.is_none_or(|last| self.now() - last >= self.factory.adaptation.dwell)
    }

    /// Tests `model` on the recent flight, and accepts it unless it predicts worse than the current model. A `forced`
    /// model is accepted in any case. The model must have passed [`Model::check`] and must fit the vehicle.
    ///
    /// Returns an estimator that is ready to fly if the model was accepted. Also returns its squared prediction error
    /// divided by the current model's, if that comparison decided the matter.
    pub fn consider(&mut self, model: Option<Model>, forced: bool) -> (Option<Box<ResidualEstimator>>, Option<f64>) {
        let (mut candidate, mut ratio) = (self.factory.build(model.as_ref()), None);
        let testable = self.history.iter().map(|observation| observation.dt).sum::<f64>() >= MIN_HISTORY;
        match self.factory.spec.labels {
            Labels::Estimated => model.iter().for_each(|model| self.match_estimates(&mut candidate, model)),
            Labels::Measured => {
                let errors = self.replay(&mut candidate);
                if testable {
                    let current = self.replay(&mut self.factory.build(self.current.as_ref()));
                    let ratios = errors.iter().zip(current).map(|(new, old)| (new + TINY_ERROR) / (old + TINY_ERROR));
                    // The channels have different units, so their ratios are combined by a geometric mean.
                    ratio = Some(ratios.product::<f64>().powf(1.0 / errors.len() as f64));
                }
            }
        }
        let no_worse = ratio.is_none_or(|ratio| ratio <= 1.0);
        candidate.validated = testable && no_worse;
        let accepted = forced || no_worse;
        if accepted {
            (self.current, self.last_swap) = (model, Some(self.now()));
        }
        (accepted.then_some(candidate), ratio.filter(|_| !forced))
    }

    /// Runs the adaptive law over the history, which fits its weights and their covariance. Returns each channel's sum
    /// of squared prediction errors.
    fn replay(&self, estimator: &mut ResidualEstimator) -> Vec<f64> {
        let mut totals = vec![0.0; self.factory.channels.len()];
        for (index, observation) in self.history.iter().enumerate() {
            estimator.learn(observation, if index == 0 { 0.0 } else { observation.dt }, true, false);
            if index as f64 >= WARM_UP * self.history.len() as f64 {
                totals.iter_mut().zip(estimator.squared_innovations()).for_each(|(total, error)| *total += error);
            }
        }
        totals
    }

    /// Gives `estimator` the weights that best reproduce the recent estimates. The constant term is then shifted to
    /// reproduce the last estimate exactly, so that the command does not jump at the swap.
    fn match_estimates(&self, estimator: &mut ResidualEstimator, model: &Model) {
        let Some(last) = self.history.back() else { return };
        let (trained, ridge) = (&model.prior.mean, RIDGE * self.history.len() as f64);
        let mut equations = NormalEquations::new(trained.nrows(), trained.ncols()).with_ridge_towards(ridge, trained);
        for observation in &self.history {
            equations.add_sample(estimator.phi(&observation.inputs), &observation.estimate);
        }
        let Some(mut weights) = equations.solve() else { return };
        let offset = DVectorView::from(&last.estimate[..]) - weights.tr_mul(estimator.phi(&last.inputs));
        weights.row_mut(0).iter_mut().zip(&offset).for_each(|(constant, offset)| *constant += offset);
        estimator.set_weights(&weights);
    }
}
