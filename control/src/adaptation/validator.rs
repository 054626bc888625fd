//! Prepares a new model for the tick, away from it: fits its head to the recent flight, and tests it there.

use std::collections::VecDeque;

use nalgebra::{DMatrix, DVectorView};

use super::estimator::ResidualEstimator;
use super::factory::EstimatorFactory;
use super::model::Model;
use super::spec::Labels;
use crate::signal::Observation;

/// Seconds of flight that a new model is fitted to, and the most observations kept of them.
const HISTORY: f64 = 8.0;
const MAX_HISTORY: usize = 4000;
/// With less free flight than this, in seconds, there is nothing to judge a model by. It is then taken, but acts only
/// once it has passed its trial in the tick.
const MIN_HISTORY: f64 = 1.0;
/// The first part of the history only warms the filters up.
const WARM_UP: f64 = 0.25;
/// The ridge that holds a refitted head of the thesis's laws near the trained one, for each observation.
const RIDGE: f64 = 0.03;

pub struct ModelValidator {
    factory: EstimatorFactory,
    history: VecDeque<Observation>,
    current: Option<Model>,
    last_swap: Option<f64>,
}

impl ModelValidator {
    /// `current` is the model that the controller started with.
    pub fn new(factory: EstimatorFactory, current: Option<Model>) -> Self {
        Self { factory, history: VecDeque::new(), current, last_swap: None }
    }

    pub fn observe(&mut self, seen: Observation) {
        while self.history.len() >= MAX_HISTORY || self.history.front().is_some_and(|old| old.t < seen.t - HISTORY) {
            self.history.pop_front();
        }
        self.history.push_back(seen);
    }

    /// The model that was last taken.
    pub fn current(&self) -> Option<&Model> {
        self.current.as_ref()
    }

    fn now(&self) -> f64 {
        self.history.back().map_or(0.0, |seen| seen.t)
    }

    /// Whether the dwell time since the last swap has passed.
    pub fn is_ready(&self) -> bool {
        self.last_swap.is_none_or(|last| self.now() - last >= self.factory.adaptation.dwell)
    }

    /// Returns `model` ready to fly, unless it predicts the recent flight worse than the current one, and the ratio of
    /// their squared errors if there is one. A `binding` model is taken in any case. It must have passed [`Model::check`]
    /// and fit the vehicle.
    pub fn consider(&mut self, model: Option<Model>, binding: bool) -> (Option<Box<ResidualEstimator>>, Option<f64>) {
        let (mut next, mut ratio) = (self.factory.build(model.as_ref()), None);
        let judged = self.history.iter().map(|seen| seen.dt).sum::<f64>() >= MIN_HISTORY;
        match self.factory.spec.labels {
            Labels::Estimated => model.iter().for_each(|model| self.match_estimates(&mut next, model)),
            Labels::Measured => {
                let misses = self.replay(&mut next);
                if judged {
                    let current = self.replay(&mut self.factory.build(self.current.as_ref()));
                    let ratios = misses.iter().zip(current).map(|(new, old)| (new + 1e-30) / (old + 1e-30));
                    ratio = Some(ratios.product::<f64>().powf(1.0 / misses.len() as f64));
                }
            }
        }
        let no_worse = ratio.is_none_or(|ratio| ratio <= 1.0);
        next.validated = judged && no_worse;
        let (taken, ratio) = (binding || no_worse, ratio.filter(|_| !binding));
        if taken {
            (self.current, self.last_swap) = (model, Some(self.now()));
        }
        (taken.then_some(next), ratio)
    }

    /// Runs the law over the history, which fits its head and covariance. Returns each channel's squared misses.
    fn replay(&self, adaptive: &mut ResidualEstimator) -> Vec<f64> {
        let mut totals = vec![0.0; self.factory.channels.len()];
        for (index, seen) in self.history.iter().enumerate() {
            adaptive.learn(seen, if index == 0 { 0.0 } else { seen.dt }, true, false);
            if index as f64 >= WARM_UP * self.history.len() as f64 {
                totals.iter_mut().zip(adaptive.squared_innovations()).for_each(|(total, miss)| *total += miss);
            }
        }
        totals
    }

    /// Gives `adaptive` the head that best repeats the recent estimates, and repeats the last one exactly.
    fn match_estimates(&self, adaptive: &mut ResidualEstimator, model: &Model) {
        let Some(last) = self.history.back() else { return };
        let ridge = RIDGE * self.history.len() as f64;
        let mut gram = DMatrix::identity(model.prior.mean.nrows(), model.prior.mean.nrows()) * ridge;
        let mut moments = &model.prior.mean * ridge;
        for seen in &self.history {
            let phi = adaptive.phi(&seen.inputs);
            gram.syger(1.0, phi, phi, 1.0);
            moments.ger(1.0, phi, &DVectorView::from(&seen.estimate[..]), 1.0);
        }
        let Some(mut head) = gram.cholesky().map(|factor| factor.solve(&moments)) else { return };
        let gap = DVectorView::from(&last.estimate[..]) - head.tr_mul(adaptive.phi(&last.inputs));
        head.row_mut(0).iter_mut().zip(&gap).for_each(|(constant, gap)| *constant += gap);
        adaptive.set_weights(&head);
    }
}
