//! The keys of a scenario that describe one simulated flight. `docs/configuration.md` lists them.

use anyhow::{Result, bail, ensure};
use dmrac_control::dynamics::actuator::MAX_DELAY;
use dmrac_control::guidance::trajectory::Trajectory;
use dmrac_control::{Config, check};
use serde::Deserialize;

use crate::parts::faults::Faults;
use crate::parts::sensors::Sensors;
use crate::parts::wind::WindParameters;
use crate::plant::{Conditions, Plant, PlantKind};
use crate::plants::{self, with_every_plant};

/// The longest flight, s. It is one day, so that a mistyped length does not run for ever.
const MAX_SECONDS: f64 = 86_400.0;

/// Defines [`Setup`] with an optional table for each plant. They are fields of `Setup` itself because serde cannot
/// refuse unknown keys in a struct that flattens another.
macro_rules! define_setup {
    ($($plant:ident :: $table:ident,)*) => {
        /// One vehicle's plant, and the conditions in which it flies.
        #[derive(Clone, Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Setup {
            /// The length of the flight, s.
            pub seconds: f64,
            /// The time from which the tracking error is scored, s.
            #[serde(default)]
            pub scored_from: f64,
            /// The rate at which states are sent, Hz.
            #[serde(default = "default_rate")]
            pub rate: f64,
            /// The time from sending a command until it acts, s.
            #[serde(default)]
            pub delay: f64,
            /// A tracking error above this counts as a crash.
            #[serde(default = "default_crash_error")]
            pub crash_error: f64,
            /// Where the plant starts: a multirotor's position, or another plant's state vector.
            pub start: Option<Vec<f64>>,
            /// The reference that the plant sends with each state. Without it, the controller flies its own.
            pub trajectory: Option<Trajectory>,
            $($plant: Option<plants::$plant::$table>,)*
            #[serde(default)]
            pub(crate) sensors: Sensors,
            #[serde(default)]
            wind: WindParameters,
            #[serde(default)]
            faults: Faults,
        }

        impl Setup {
            /// The name of every kind of plant, with its table if this scenario has one.
            fn plant_tables(&self) -> Vec<(&'static str, Option<&dyn PlantKind>)> {
                vec![$((stringify!($plant), self.$plant.as_ref().map(|table| table as &dyn PlantKind)),)*]
            }
        }
    };
}
with_every_plant!(define_setup);

fn default_rate() -> f64 {
    100.0
}

fn default_crash_error() -> f64 {
    3.0
}

impl Setup {
    /// The name and the table of the scenario's plant. There must be exactly one.
    pub(crate) fn plant_kind(&self) -> Result<(&'static str, &dyn PlantKind)> {
        let tables = self.plant_tables();
        let given: Vec<_> = tables.iter().filter_map(|(name, table)| Some((*name, (*table)?))).collect();
        match given[..] {
            [only] => Ok(only),
            [] => bail!(
                "the scenario has no plant. Add one of the tables {}, or name a preset, as in \
                 quadrotor = \"hummingbird\"",
                tables.iter().map(|(name, _)| format!("[{name}]")).collect::<Vec<_>>().join(", ")
            ),
            [(first, _), (second, _), ..] => bail!(
                "{first}, {second}: a vehicle has one plant, but both of these are given. Remove one, or choose a base \
                 that does not bring it in"
            ),
        }
    }

    /// Checks every key, and builds the plant for this controller to fly. An error names the key.
    pub(crate) fn build_plant(&self, controller: &Config, seed: u64) -> Result<Box<dyn Plant>> {
        self.check_common_keys()?;
        let ((name, kind), vehicle) = (self.plant_kind()?, controller.vehicle()?);
        ensure!(
            kind.state_form() == vehicle.state_form(),
            "{name}: the scenario's controller has a [{}] table, so it cannot fly this plant. Change the plant or the \
             controller",
            vehicle.name()
        );
        for (key, is_given) in
            [("wind", self.wind != Default::default()), ("faults", self.faults != Default::default())]
        {
            ensure!(
                !is_given || kind.models_wind_and_faults(),
                "{key}: the {name} plant does not model this; remove it"
            );
        }
        check::under(name, kind.check())?;
        let trajectory = self.trajectory.as_ref().unwrap_or(&controller.trajectory);
        check::under("trajectory", trajectory.check(vehicle.reference_axes()))?;
        kind.build(&Conditions {
            start: self.start.as_deref(),
            trajectory,
            sends_reference: self.trajectory.is_some(),
            sensors: self.sensors,
            wind: &self.wind,
            faults: &self.faults,
            controller,
            seed,
        })
    }

    fn check_common_keys(&self) -> Result<()> {
        check::within("seconds", self.seconds, 0.1, MAX_SECONDS)?;
        check::within("rate", self.rate, 10.0, 2000.0)?;
        check::not_negative("scored_from", self.scored_from)?;
        ensure!(
            self.scored_from <= self.seconds - 1.0 / self.rate,
            "scored_from: must be before the flight ends at {} s, not {}",
            self.seconds,
            self.scored_from
        );
        check::within("delay", self.delay, 0.0, MAX_DELAY)?;
        check::positive("crash_error", self.crash_error)?;
        check::under("sensors", self.sensors.check())?;
        check::under("wind", self.wind.check())?;
        check::under("faults", self.faults.check())
    }
}
