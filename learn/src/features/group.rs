//! Divides the buffer into groups of samples, each of which gets its own output-layer weights.

use dmrac_control::adaptation::spec::Labels;

use super::buffer::Buffer;
use super::design::{Design, Table};
use super::segment::{MIN_SEGMENT, Point};

/// The ridge that pulls the fleet's mean output-layer weights towards zero, as a fraction of the ridge that pulls each
/// group's weights towards that mean. It is small, and only settles the directions that no group has excited.
pub const MEAN_DECAY: f32 = 0.01;

pub struct Group<'a> {
    /// The points that are trained on, and their rows.
    pub points: Vec<&'a Point>,
    pub training: Table<&'a [f64]>,
    /// The rows of the points that are held out.
    pub held_out: Table<&'a [f64]>,
    /// How much each point counts, from 0 to 1.
    pub weight: f64,
}

impl Group<'_> {
    /// How much the training points count together.
    pub fn total_weight(&self) -> f64 {
        self.weight * self.points.len() as f64
    }
}

/// With measured labels, each segment that is trusted and large enough is a group. With estimated labels, as in the
/// thesis, all the trusted segments form one.
pub fn groups<'a>(buffer: &'a Buffer, design: &Design, labels: Labels) -> Vec<Group<'a>> {
    let group = |(all, weight): (Vec<&'a Point>, f64)| {
        let (held_out, points): (Vec<_>, Vec<_>) = all.into_iter().partition(|point| point.held_out);
        let large = points.len() >= MIN_SEGMENT;
        large.then(|| Group { training: design.table(&points), held_out: design.table(&held_out), points, weight })
    };
    let trusted = buffer.segments().filter(|segment| !segment.is_excluded());
    match labels {
        Labels::Measured => {
            trusted.map(|segment| (segment.points.iter().collect(), segment.weight())).filter_map(group).collect()
        }
        Labels::Estimated => group((trusted.flat_map(|segment| &segment.points).collect(), 1.0)).into_iter().collect(),
    }
}
