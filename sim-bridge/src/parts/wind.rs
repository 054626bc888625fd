//! The wind: a steady velocity plus gusts, which blows either everywhere or only in a fan's jet.

use anyhow::{Result, ensure};
use dmrac_control::check;
use nalgebra::Vector3;
use serde::Deserialize;

use super::random::{Random, Stream};

/// A scenario's `[wind]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct WindParameters {
    /// The mean velocity in the world frame, m/s.
    velocity: Vector3<f64>,
    /// The standard deviation of the gusts on each axis, m/s.
    turbulence: f64,
    /// The correlation time of the gusts, s.
    gust_time: f64,
    /// The time that the wind takes to rise at the start of the flight, and to reverse, s.
    ramp: f64,
    /// The time at which the mean velocity begins to reverse, s.
    reverse_at: Option<f64>,
    jet: Option<Jet>,
}

/// Confines the wind to a jet. The jet's axis is parallel to the mean velocity, and its profile is Gaussian.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Jet {
    /// A point on the axis, m.
    through: Vector3<f64>,
    /// The standard deviation of the profile, m.
    radius: f64,
}

impl Default for WindParameters {
    fn default() -> Self {
        Self { velocity: Vector3::zeros(), turbulence: 0.0, gust_time: 2.0, ramp: 4.0, reverse_at: None, jet: None }
    }
}

impl WindParameters {
    pub fn check(&self) -> Result<()> {
        check::within("velocity (its magnitude)", self.velocity.norm(), 0.0, 100.0)?;
        check::within("turbulence", self.turbulence, 0.0, 30.0)?;
        check::positive("gust_time", self.gust_time)?;
        check::not_negative("ramp", self.ramp)?;
        check::not_negative("reverse_at", self.reverse_at.unwrap_or(0.0))?;
        if let Some(jet) = &self.jet {
            ensure!(self.velocity.norm() > 0.0, "jet: blows along wind.velocity, which must therefore not be zero");
            check::bounded("jet.through", jet.through.as_slice())?;
            check::positive("jet.radius", jet.radius)?;
        }
        Ok(())
    }
}

pub(crate) struct Wind {
    parameters: WindParameters,
    direction: Vector3<f64>,
    gust: Vector3<f64>,
    /// The velocity on the jet's axis, or everywhere if there is no jet.
    core: Vector3<f64>,
    random: Random,
}

impl Wind {
    pub fn new(parameters: &WindParameters, seed: u64) -> Self {
        Self {
            direction: parameters.velocity.try_normalize(0.0).unwrap_or_default(),
            parameters: parameters.clone(),
            gust: Vector3::zeros(),
            core: Vector3::zeros(),
            random: Random::new(seed, Stream::Wind),
        }
    }

    /// Moves on by one tick. The gusts are an Ornstein-Uhlenbeck process, which is discretised exactly.
    pub fn advance(&mut self, t: f64, dt: f64) {
        let WindParameters { velocity, turbulence, gust_time, ramp, reverse_at, .. } = self.parameters;
        let decay = (-dt / gust_time).exp();
        self.gust = self.gust * decay + self.random.vector(turbulence * (1.0 - decay * decay).sqrt());
        let ramp_from = |since: f64| if t >= since + ramp { 1.0 } else { ((t - since) / ramp).max(0.0) };
        self.core = (velocity * (1.0 - 2.0 * reverse_at.map_or(0.0, ramp_from)) + self.gust) * ramp_from(0.0);
    }

    /// The wind's velocity at a position in the world frame, m/s.
    pub fn at(&self, position: Vector3<f64>) -> Vector3<f64> {
        let Some(jet) = &self.parameters.jet else { return self.core };
        let off_axis_squared = (position - jet.through).cross(&self.direction).norm_squared();
        self.core * (-off_axis_squared / (2.0 * jet.radius * jet.radius)).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gusts_have_the_stated_size_and_the_jet_its_profile() {
        let jet = Some(Jet { through: Vector3::new(0.0, 1.0, 0.0), radius: 0.5 });
        let parameters = WindParameters {
            velocity: Vector3::x() * 6.0,
            turbulence: 0.4,
            ramp: 0.0,
            jet,
            ..WindParameters::default()
        };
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
