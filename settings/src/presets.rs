//! The presets that are built into the binary.

use include_dir::{Dir, include_dir};

static PRESETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../presets");

/// What a file describes. Each kind has presets of its own.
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

    /// Also the name of its folder of presets.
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

    /// The text of a preset, comments included.
    pub fn preset(self, name: &str) -> Option<&'static str> {
        PRESETS.get_file(format!("{}/{name}.toml", self.name()))?.contents_utf8()
    }

    pub fn presets(self) -> Vec<&'static str> {
        let files = PRESETS.get_dir(self.name()).into_iter().flat_map(Dir::files);
        let mut names: Vec<&str> = files.filter_map(|file| file.path().file_stem()?.to_str()).collect();
        names.sort_unstable();
        names
    }
}
