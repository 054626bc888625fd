//! The kinds of TOML file, and the presets of each kind that are built into the binary.

use include_dir::{Dir, include_dir};
use toml::Table;

static PRESETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../presets");

/// What a file describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Controller,
    Scenario,
    Suite,
    Service,
    Quadrotor,
    Columns,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Controller, Self::Scenario, Self::Suite, Self::Service, Self::Quadrotor, Self::Columns];

    /// The kind's name on the command line, which is also the name of its folder in `presets/`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Scenario => "scenario",
            Self::Suite => "suite",
            Self::Service => "service",
            Self::Quadrotor => "quadrotor",
            Self::Columns => "columns",
        }
    }

    /// What a message calls a file of this kind.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Controller => "a controller",
            Self::Scenario => "a scenario",
            Self::Suite => "a suite",
            Self::Service => "a service configuration",
            Self::Quadrotor => "a simulated quadrotor",
            Self::Columns => "a description of CSV columns",
        }
    }

    /// What a file of this kind holds, and which commands take it.
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Controller => "a vehicle's nominal model and control law, for `dmrac onboard`",
            Self::Scenario => {
                "a simulated flight (plant, disturbances and controller), for `dmrac sim` and `sim-bridge`"
            }
            Self::Suite => "a list of scenarios, for `dmrac compare` and `tune`",
            Self::Service => "the settings of the training service, for `dmrac offboard`",
            Self::Quadrotor => "the physical constants of a simulated plant, for a scenario's `quadrotor` key",
            Self::Columns => {
                "the columns and units of CSV flight data, for `--columns` of `dmrac train` and `evaluate`"
            }
        }
    }

    /// The text of a preset, with its comments.
    pub fn preset(self, name: &str) -> Option<&'static str> {
        PRESETS.get_file(format!("{}/{name}.toml", self.name()))?.contents_utf8()
    }

    /// The names of this kind's presets, in alphabetical order.
    pub fn presets(self) -> Vec<&'static str> {
        let files = PRESETS.get_dir(self.name()).into_iter().flat_map(Dir::files);
        let mut names: Vec<&str> = files.filter_map(|file| file.path().file_stem()?.to_str()).collect();
        names.sort_unstable();
        names
    }

    /// Top-level keys that only a file of this kind has.
    pub fn distinctive_keys(self) -> &'static [&'static str] {
        match self {
            Self::Controller => {
                &["multirotor", "law", "gains", "onboard", "features", "estimation", "adaptation", "supervisor"]
            }
            Self::Scenario => &["controller", "vehicles", "seconds", "quadrotor", "wind", "sensors", "faults"],
            Self::Suite => &["scenarios"],
            Self::Service => &["listen", "data", "http", "tls"],
            Self::Quadrotor => &["thrust_coefficient"],
            Self::Columns => &["time", "thrust"],
        }
    }

    /// Whether the table has a key that only this kind has.
    pub(crate) fn matches_keys(self, table: &Table) -> bool {
        // Controllers and scenarios both have `[linear]`, but only a controller's has a reference model.
        let has_reference_model = table.get("linear").is_some_and(|linear| linear.get("reference_a").is_some());
        self.distinctive_keys().iter().any(|key| table.contains_key(*key))
            || (self == Self::Controller && has_reference_model)
    }
}
