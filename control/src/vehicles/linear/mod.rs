//! Model reference control of a linear plant.
//!
//! With `e = x - x_rm`, the command is `u = -k_x x_rm + k_r r - (k_x + k_e) e - f̂`. For `k_e = 0` and no lag this is
//! the thesis's `u = -k_x x + k_r r - f̂`. Every law gets the first two terms one actuation lag early, and may add the
//! optimal feedback `k_e`, which makes the error decay faster than the reference model moves. A law that anticipates
//! takes `e` and `f̂` at the state predicted for that same moment.

use anyhow::{Context, Result, ensure};
use nalgebra::{DMatrix, DVector, DVectorView};

use super::{Briefing, Description, Vehicle, VehicleKind, chosen};
use crate::adaptation::estimator::Channel;
use crate::adaptation::laws::Law;
use crate::adaptation::origin::Nominal;
use crate::adaptation::spec::InputSpec;
use crate::check;
use crate::config::Config;
use crate::dynamics::NOMINAL_PERIOD;
use crate::dynamics::actuator::{DelayLine, Lag, steps};
use crate::dynamics::linear::flow::Flow;
use crate::dynamics::linear::system::{Matrices, System, fastest_rate};
use crate::gains::Gains;
use crate::guidance::command::ReferenceCommand;
use crate::math::low_pass::smoothing_factor;
use crate::math::lyapunov;
use crate::safety::fallback::FallbackChain;
use crate::safety::monitors::linear::Monitor;
use crate::signal::clock::Instant;
use crate::signal::{Command, Dropped, Input, Observation, Outputs, StateForm, States, zeros};
use crate::status::{Alert, Alerts};
use crate::tracking::anti_windup::unwound;
use crate::tracking::period::LoopPeriod;

/// The nominal plant, with the state of its actuator.
struct NominalState {
    x: DVector<f64>,
    actuator: Outputs,
}

struct Linear {
    matrices: Matrices,
    delay: f64,
    lag: f64,
    max_input: Vec<f64>,
    command: ReferenceCommand,
    k_e: DMatrix<f64>,
    /// `B'P`, for the error dynamics under all the feedback.
    b_p: DMatrix<f64>,
    anticipates: bool,
    look_ahead: bool,
    /// How fast the states that the law does not filter follow their sensors, rad/s.
    fusion: f64,
    /// The share of the lag that the feed-forward leads by.
    lead: f64,
    pace: LoopPeriod,
    plant: Flow,
    reference: Flow,
    sent: DelayLine,
    now: NominalState,
    ahead: NominalState,
    has_reference: bool,
    x_rm: DVector<f64>,
    x_rm_ahead: DVector<f64>,
    withheld: Outputs,
    monitor: Monitor,
    scratch: DVector<f64>,
    rates: DVector<f64>,
}

pub(crate) fn build(
    system: &System,
    config: &Config,
    law: &Law,
    gains: &mut Gains,
) -> Result<(Box<dyn Vehicle>, Description)> {
    ensure!(config.supervisor == Default::default(), "supervisor: only a multirotor has phases of flight");
    let matrices = check::under("linear", system.check())?;
    let (states, inputs) = matrices.b.shape();
    check::under("trajectory", config.trajectory.check(matrices.reference_b.ncols()))?;
    let latency = system.delay + system.lag;
    let scale = |state: usize| system.state_scale.as_ref().map_or(1.0, |scale| scale[state]);

    let default = if law.anticipates { 0.9 } else { 0.4 } / (latency + 2.0 * NOMINAL_PERIOD);
    let feedback = gains.get("feedback", default, "bandwidth of the feedback beyond the reference model's, rad/s");
    let others = gains.get("untracked_weight", 0.002, "weight of the other states in that feedback and in Q");
    let weights = DMatrix::from_fn(states, states, |row, column| match row == column {
        true => (if system.tracked.contains(&row) { 1.0 } else { others.max(1e-9) }) / scale(row).powi(2),
        false => 0.0,
    });
    let k_e = lyapunov::feedback(&matrices.reference_a, &matrices.b, &weights, feedback);
    let q = if feedback > 0.0 && system.q.is_none() { &weights } else { &matrices.q };
    let p =
        lyapunov::solve(&(&matrices.reference_a - &matrices.b * &k_e), q).context("linear: the loop is not stable")?;
    let mut b_p = matrices.b.tr_mul(&p);
    if feedback > 0.0 {
        // Scaling Q so that B'PB has size one keeps the meaning of Γ apart from the feedback.
        b_p /= (&b_p * &matrices.b).singular_values().max();
    }

    let names: Vec<String> = (0..states).map(|state| format!("x{state}")).collect();
    let all: Vec<&str> = names.iter().map(String::as_str).collect();
    let (linear, deep) =
        (chosen("linear", &config.features.linear, &all, &all)?, chosen("deep", &config.features.deep, &all, &all)?);
    let input = |at: usize| InputSpec { name: names[at].clone(), scale: scale(at), linear: linear[at], deep: deep[at] };
    let channel = Channel {
        name: "residual",
        prefix: "",
        outputs: 0..inputs,
        scale: system.residual_scale,
        noise: system.noise * matrices.b_inverse.singular_values().max(),
        bandwidth: feedback + fastest_rate(&matrices.reference_a),
        error_gain: (&b_p * &matrices.b).singular_values().max(),
    };
    let description =
        Description { inputs: (0..states).map(input).collect(), channels: vec![channel], terms: names.clone() };

    let model = || NominalState { x: DVector::zeros(states), actuator: zeros(inputs) };
    let vehicle = Linear {
        delay: system.delay,
        lag: system.lag,
        max_input: system.max_input.clone().unwrap_or(vec![check::HUGE; inputs]),
        command: ReferenceCommand::new(config.trajectory.clone(), matrices.reference_b.ncols()),
        k_e,
        b_p,
        anticipates: law.anticipates,
        look_ahead: law.anticipates && config.adaptation.look_ahead,
        fusion: if law.anticipates {
            gains.get("fusion", 5.0, "how fast the other states follow their sensors, rad/s")
        } else {
            0.0
        },
        lead: gains.get("lead", 0.9, "share of the lag by which the feed-forward leads").min(3.0),
        pace: LoopPeriod::new(latency + 2.0 * NOMINAL_PERIOD, NOMINAL_PERIOD),
        plant: Flow::new(&matrices.a, &matrices.b),
        reference: Flow::new(&matrices.reference_a, &matrices.reference_b),
        sent: DelayLine::new(zeros(inputs)),
        now: model(),
        ahead: model(),
        has_reference: false,
        x_rm: DVector::zeros(states),
        x_rm_ahead: DVector::zeros(states),
        withheld: zeros(inputs),
        monitor: Monitor::new((0..states).map(scale).collect(), system.noise),
        scratch: DVector::zeros(states),
        rates: DVector::zeros(inputs),
        matrices,
    };
    Ok((Box::new(vehicle), description))
}

impl Linear {
    /// Runs `x_rm_ahead` from `start` for `span` seconds.
    fn run_reference(&mut self, start: f64, span: f64) {
        let (count, dt) = steps(span, NOMINAL_PERIOD);
        for step in 0..count {
            let command = self.command.at(start + (step as f64 + 0.5) * dt);
            self.reference.advance(&mut self.x_rm_ahead, &command, dt);
        }
    }

    /// Runs the model `ahead` from `start` for `span` seconds, on the commands that were sent.
    fn run_plant(&mut self, start: f64, span: f64, residual: &[f64]) {
        let (count, dt) = steps(span, NOMINAL_PERIOD);
        let lag = Lag::new(self.lag, dt);
        for step in 0..count {
            let mut input = self.sent.mean(start + step as f64 * dt - self.delay, dt);
            for ((input, actuator), residual) in input.iter_mut().zip(&mut self.ahead.actuator).zip(residual) {
                *input = lag.follow(actuator, *input) + residual;
            }
            self.plant.advance(&mut self.ahead.x, &input, dt);
        }
    }

    fn start_ahead_from_now(&mut self) {
        self.ahead.x.copy_from(&self.now.x);
        self.ahead.actuator.clone_from(&self.now.actuator);
        self.x_rm_ahead.copy_from(&self.x_rm);
    }

    /// Brings the model and the reference up to the measured `state`, replaces the outliers in that by their
    /// predictions, and describes the interval in `seen`.
    fn observe(&mut self, now: Instant, state: &mut States, seen: &mut Observation) {
        let x = DVectorView::from(&state[..]);
        if !std::mem::replace(&mut self.has_reference, true) {
            self.x_rm.copy_from(&x);
        }
        let first = seen.measured.is_empty();
        if first {
            seen.estimate = zeros(self.rates.len());
        }
        if first || now.dt == 0.0 {
            self.now.x.copy_from(&x);
        }
        self.start_ahead_from_now();
        self.run_plant(now.t - now.dt, now.dt, &seen.estimate);
        self.run_reference(now.t - now.dt, now.dt);
        self.x_rm.copy_from(&self.x_rm_ahead);
        let restart = self.monitor.screen(state, self.ahead.x.as_slice(), if first { 0.0 } else { now.dt });
        let x = DVectorView::from(&state[..]);
        if restart {
            [&mut self.now.x, &mut self.ahead.x].into_iter().for_each(|model| model.copy_from(&x));
        }
        if restart && self.monitor.is_starting() {
            self.x_rm.copy_from(&x);
        }

        seen.inputs = self.now.x.iter().zip(&self.ahead.x).map(|(from, to)| (from + to) / 2.0).collect();
        self.ahead.x.sub_to(&self.now.x, &mut self.scratch);
        self.rates.gemv(1.0 / now.dt.max(f64::MIN_POSITIVE), &self.matrices.b_inverse, &self.scratch, 0.0);
        seen.modelled = self.rates.iter().zip(&seen.estimate).map(|(change, residual)| change - residual).collect();
        x.sub_to(&self.x_rm, &mut self.scratch);
        self.rates.gemv(1.0, &self.b_p, &self.scratch, 0.0);
        seen.error =
            self.rates.iter().zip(&self.withheld).map(|(error, withheld)| unwound(*error, *withheld)).collect();
        self.rates.gemv(1.0, &self.matrices.b_inverse, &x, 0.0);
        seen.measured = self.rates.iter().copied().collect();
        seen.dt = if first || restart { 0.0 } else { now.dt };
        std::mem::swap(&mut self.now, &mut self.ahead);
    }

    /// Corrects the model's state by the measurement `x` and the law's filtered `rates`.
    fn correct(&mut self, x: DVectorView<f64>, rates: &[f64], dt: f64) {
        if !self.anticipates {
            return self.now.x.copy_from(&x);
        }
        // The rates' correction built up over the interval, and moved the other states on its way.
        self.rate_correction(rates);
        self.now.x.gemv(dt / 2.0, &self.matrices.a, &self.scratch, 1.0);
        let share = smoothing_factor(self.fusion, dt);
        self.now.x.axpy(share, &x, 1.0 - share);
        self.rate_correction(rates);
        self.now.x += &self.scratch;
    }

    /// Leaves in `scratch` the step along `B` that gives the model's state these `rates`.
    fn rate_correction(&mut self, rates: &[f64]) {
        self.rates.copy_from_slice(rates);
        self.rates.gemv(-1.0, &self.matrices.b_inverse, &self.now.x, 1.0);
        self.scratch.gemv(1.0, &self.matrices.b, &self.rates, 0.0);
    }
}

impl Vehicle for Linear {
    fn sent(&mut self) -> &mut DelayLine {
        &mut self.sent
    }

    fn reference(&self) -> &[f64] {
        self.x_rm.as_slice()
    }

    fn alerts(&self) -> Alerts {
        self.monitor.alerts
    }

    fn briefing(&self) -> Briefing {
        Briefing::Linear(self.x_rm.iter().copied().collect())
    }

    fn take_over(&mut self, briefing: Briefing) {
        if let Briefing::Linear(x_rm) = briefing {
            self.x_rm.copy_from_slice(&x_rm);
            self.has_reference = true;
            self.monitor.skip_start();
        }
    }

    fn admit(&self, input: &Input) -> Result<(), Dropped> {
        match input {
            Input::Vector { x, .. } if x.len() == self.x_rm.len() => Dropped::unless_finite(x),
            _ => Err(Dropped::Malformed),
        }
    }

    fn step(&mut self, now: Instant, input: &Input, estimator: &mut FallbackChain, seen: &mut Observation) -> Command {
        let Input::Vector { x, r } = input else { return Command::Vector { u: zeros(self.rates.len()) } };
        let mut state = x.clone();
        self.pace.update(now.dt);
        self.observe(now, &mut state, seen);
        let x = DVectorView::from(&state[..]);
        estimator.update(seen);
        self.correct(x, &estimator.filtered(&seen.measured), now.dt);
        seen.estimate.clone_from(estimator.predict(self.now.x.as_slice()));
        let refused = r.as_ref().is_some_and(|r| !self.command.supply(now.t, r));
        self.monitor.alerts.raise_if(refused, Alert::BadReference);

        // The command takes effect after the delay, and is felt about one lag and half a period later.
        self.start_ahead_from_now();
        let predicted = if self.anticipates { self.delay } else { 0.0 };
        let lead = self.delay + self.lead * self.lag + self.pace.period / 2.0;
        self.run_plant(now.t, predicted, &seen.estimate);
        self.run_reference(now.t, predicted);
        self.ahead.x.sub_to(&self.x_rm_ahead, &mut self.scratch);
        self.run_reference(now.t + predicted, lead - predicted);
        self.rates.gemv(-self.pace.speed(), &self.k_e, &self.scratch, 0.0);
        self.scratch += &self.x_rm_ahead;
        self.rates.gemv(-1.0, &self.matrices.k_x, &self.scratch, 1.0);
        let command = self.command.at(now.t + lead);
        self.rates.gemv(1.0, &self.matrices.k_r, &DVectorView::from(&command[..]), 1.0);
        let residual = if self.look_ahead { estimator.predict(self.scratch.as_slice()) } else { &seen.estimate };

        let mut u = Outputs::new();
        for (input, limit) in self.max_input.iter().enumerate() {
            let wanted = self.rates[input] - residual[input];
            u.push(if wanted.is_nan() { 0.0 } else { wanted.clamp(-limit, *limit) });
            self.withheld[input] = wanted - u[input];
        }
        let saturated = self.withheld.iter().any(|withheld| *withheld != 0.0);
        self.monitor.watch(&state, self.x_rm.as_slice(), saturated, now.dt);
        self.sent.push(now.t, u.clone());
        Command::Vector { u }
    }
}

impl VehicleKind for System {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn describe(&self) -> String {
        format!("a linear plant with {} states and {} inputs", self.a.len(), self.b.first().map_or(0, Vec::len))
    }

    fn state_form(&self) -> StateForm {
        StateForm::Vector
    }

    fn reference_axes(&self) -> usize {
        self.reference_b.first().map_or(0, Vec::len)
    }

    fn nominal(&self) -> Nominal {
        Nominal::Linear { a: self.a.concat(), b: self.b.concat() }
    }
}
