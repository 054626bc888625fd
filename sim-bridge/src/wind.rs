//! Steady, gusting and fan-jet wind.

use anyhow::{Result, ensure};
use dmrac_control::check;
use nalgebra::Vector3;
use serde::Deserialize;

use crate::random::{Random, Stream};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Parameters {
    /// m/s.
    velocity: Vector3<f64>,
    /// The standard deviation of the gusts on each axis, m/s, and their correlation time, s.
    turbulence: f64,
    gust_time: f64,
    /// Seconds in which the wind rises at the start, and turns round at `reverse_at`.
    ramp: f64,
    reverse_at: Option<f64>,
    jet: Option<Jet>,
}

/// The wind blows only in a tube along its own direction, with a Gaussian profile.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Jet {
    through: Vector3<f64>,
    radius: f64,
}

impl Default for Parameters {
    fn default() -> Self {
        Self { velocity: Vector3::zeros(), turbulence: 0.0, gust_time: 2.0, ramp: 4.0, reverse_at: None, jet: None }
    }
}

impl Parameters {
    pub fn check(&self) -> Result<()> {
        check::within("velocity (its size)", self.velocity.norm(), 0.0, 100.0)?;
        check::within("turbulence", self.turbulence, 0.0, 30.0)?;
        check::positive("gust_time", self.gust_time)?;
        check::not_negative("ramp", self.ramp)?;
        check::not_negative("reverse_at", self.reverse_at.unwrap_or(0.0))?;
        if let Some(jet) = &self.jet {
            ensure!(self.velocity.norm() > 0.0, "jet: needs a velocity to give it a direction");
            check::bounded("jet.through", jet.through.as_slice())?;
            check::positive("jet.radius", jet.radius)?;
        }
        Ok(())
    }
}

pub(crate) struct Wind {
    parameters: Parameters,
    direction: Vector3<f64>,
    gust: Vector3<f64>,
    /// The wind in the middle of the jet, or everywhere.
    core: Vector3<f64>,
    random: Random,
}

impl Wind {
    pub fn new(parameters: &Parameters, seed: u64) -> Self {
        Self {
            direction: parameters.velocity.try_normalize(0.0).unwrap_or_default(),
            parameters: parameters.clone(),
            gust: Vector3::zeros(),
            core: Vector3::zeros(),
            random: Random::new(seed, Stream::Wind),
        }
    }

    /// The gusts are an Ornstein-Uhlenbeck process, stepped exactly.
    pub fn advance(&mut self, t: f64, dt: f64) {
        let Parameters { velocity, turbulence, gust_time, ramp, reverse_at, .. } = self.parameters;
        let kept = (-dt / gust_time).exp();
        self.gust = self.gust * kept + self.random.vector(turbulence * (1.0 - kept * kept).sqrt());
        let risen = |since: f64| if t >= since + ramp { 1.0 } else { ((t - since) / ramp).max(0.0) };
        self.core = (velocity * (1.0 - 2.0 * reverse_at.map_or(0.0, risen)) + self.gust) * risen(0.0);
    }

    pub fn at(&self, position: Vector3<f64>) -> Vector3<f64> {
        let Some(jet) = &self.parameters.jet else { return self.core };
        let off_axis = (position - jet.through).cross(&self.direction).norm_squared();
        self.core * (-off_axis / (2.0 * jet.radius * jet.radius)).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gusts_have_the_stated_size_and_the_jet_its_profile() {
        let jet = Some(Jet { through: Vector3::new(0.0, 1.0, 0.0), radius: 0.5 });
        let parameters =
            Parameters { velocity: Vector3::x() * 6.0, turbulence: 0.4, ramp: 0.0, jet, ..Parameters::default() };
        let mut wind = Wind::new(&parameters, 1);
        let mut squares = 0.0;
        for step in 0..100_000 {
            wind.advance(f64::from(step) * 0.1, 0.1);
            squares += (wind.at(Vector3::new(9.0, 1.0, 0.0)).x - 6.0).powi(2);
        }
        assert!(((squares / 1e5).sqrt() - 0.4).abs() < 0.02);
        let ratio = wind.at(Vector3::new(0.0, 1.0, 0.5)).x / wind.at(Vector3::y()).x;
        assert!((ratio - (-0.5_f64).exp()).abs() < 1e-12);
    }
}
