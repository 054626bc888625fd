//! Describes a multirotor's features and channels to the law.

use anyhow::Result;

use crate::adaptation::context::Channel;
use crate::adaptation::settings::FeatureChoice;
use crate::adaptation::spec::InputSpec;
use crate::dynamics::multirotor::airframe::Airframe;
use crate::dynamics::multirotor::inputs::FeatureInputs;
use crate::tracking::geometric_gains::GeometricGains;
use crate::vehicles::{Description, chosen};

/// The groups of inputs, in the order of [`FeatureInputs`]. Each has a name, the names of its members, and their typical
/// size in indoor flight. The thrust vector is divided by the mass, less its value in hover.
const GROUPS: [(&str, &[&str], f64); 5] = [
    ("velocity", &["vx", "vy", "vz"], 2.0),
    ("thrust", &["tx", "ty", "tz"], 5.0),
    ("position", &["px", "py", "pz"], 0.7),
    ("body_rate", &["wx", "wy", "wz"], 3.0),
    ("battery", &["battery"], 1.0),
];
/// By default, drag and an error of the mass are linear terms. Only the network gets the position, on which a jet or the
/// ground effect depends.
const DEFAULT_LINEAR: &[&str] = &["velocity", "thrust"];
const DEFAULT_DEEP: &[&str] = &["velocity", "thrust", "position"];
/// The typical sizes of the residual, in m/s² and rad/s². They are about those of a strong wind on a small quadrotor.
const FORCE_SCALE: f64 = 3.0;
const ROTATION_SCALE: f64 = 10.0;

pub(super) fn describe(
    airframe: &Airframe,
    gains: &GeometricGains,
    choice: &FeatureChoice,
) -> Result<(FeatureInputs, Description)> {
    let names = GROUPS.map(|(name, ..)| name);
    let linear = chosen("linear", &choice.linear, &names, DEFAULT_LINEAR)?;
    let deep = chosen("deep", &choice.deep, &names, DEFAULT_DEEP)?;
    let used = std::array::from_fn(|group| linear[group] || deep[group]);
    let mut inputs = Vec::new();
    for (group, (_, members, scale)) in GROUPS.into_iter().enumerate().filter(|(group, _)| used[*group]) {
        let spec = |name: &&str| InputSpec { name: name.to_string(), scale, linear: linear[group], deep: deep[group] };
        inputs.extend(members.iter().map(spec));
    }
    let force = Channel {
        name: "force",
        prefix: "force_",
        outputs: 0..3,
        scale: FORCE_SCALE,
        noise: airframe.velocity_noise,
        bandwidth: gains.velocity.across,
        error_gain: 1.0,
    };
    let rotation = Channel {
        name: "rotation",
        prefix: "rotation_",
        outputs: 3..6,
        scale: ROTATION_SCALE,
        noise: airframe.body_rate_noise,
        bandwidth: gains.attitude,
        error_gain: 1.0,
    };
    let description = Description { terms: default_terms(&inputs), inputs, channels: vec![force, rotation] };
    Ok((FeatureInputs { used, battery: 0.0 }, description))
}

/// The default structured basis has the linear terms, and drag that is quadratic in the velocity.
fn default_terms(inputs: &[InputSpec]) -> Vec<String> {
    let linear = inputs.iter().filter(|input| input.linear).map(|input| &input.name);
    let (_, velocities, _) = GROUPS[0];
    let drag = linear.clone().filter(|name| velocities.contains(&name.as_str())).map(|name| format!("|{name}|*{name}"));
    linear.cloned().chain(drag).collect()
}
