//! What a multirotor's features take.

use anyhow::Result;
use arrayvec::ArrayVec;
use nalgebra::Vector3;

use crate::adaptation::settings::FeatureChoice;
use crate::adaptation::spec::InputSpec;
use crate::dynamics::multirotor::body::UP;
use crate::vehicles::chosen;

/// Each group's name, its members' names, and their typical size. The thrust vector is over mass, less gravity.
const GROUPS: [(&str, &[&str], f64); 5] = [
    ("velocity", &["vx", "vy", "vz"], 2.0),
    ("thrust", &["tx", "ty", "tz"], 5.0),
    ("position", &["px", "py", "pz"], 0.7),
    ("body_rate", &["wx", "wy", "wz"], 3.0),
    ("battery", &["battery"], 1.0),
];
const LINEAR: &[&str] = &["velocity", "thrust"];
const DEEP: &[&str] = &["velocity", "thrust", "position"];

pub(crate) struct Inputs {
    used: [bool; GROUPS.len()],
    /// The last voltage that the plant sent.
    pub battery: f64,
}

impl Inputs {
    pub fn new(choice: &FeatureChoice) -> Result<(Self, Vec<InputSpec>)> {
        let names = GROUPS.map(|(name, ..)| name);
        let (linear, deep) =
            (chosen("linear", &choice.linear, &names, LINEAR)?, chosen("deep", &choice.deep, &names, DEEP)?);
        let used = std::array::from_fn(|group| linear[group] || deep[group]);
        let mut specs = Vec::new();
        for (group, (_, members, scale)) in GROUPS.into_iter().enumerate().filter(|(group, _)| used[*group]) {
            let spec =
                |name: &&str| InputSpec { name: name.to_string(), scale, linear: linear[group], deep: deep[group] };
            specs.extend(members.iter().map(spec));
        }
        Ok((Self { used, battery: 0.0 }, specs))
    }

    #[inline]
    pub fn at(
        &self,
        position: Vector3<f64>,
        velocity: Vector3<f64>,
        thrust: Vector3<f64>,
        body_rate: Vector3<f64>,
    ) -> ArrayVec<f64, 13> {
        let (mut values, mut count) = ([0.0; 13], 0);
        for (vector, used) in [velocity, thrust - UP, position, body_rate].iter().zip(self.used) {
            values[count..count + 3].copy_from_slice(vector.as_slice());
            count += if used { 3 } else { 0 };
        }
        values[count] = self.battery;
        let mut inputs = ArrayVec::from(values);
        inputs.truncate(count + usize::from(self.used[4]));
        inputs
    }
}

/// The default structured basis: mass error, and drag that is linear and quadratic in the velocity.
pub(crate) fn default_terms(inputs: &[InputSpec]) -> Vec<String> {
    let linear = inputs.iter().filter(|input| input.linear).map(|input| &input.name);
    let drag =
        linear.clone().filter(|name| GROUPS[0].1.contains(&name.as_str())).map(|name| format!("|{name}|*{name}"));
    linear.cloned().chain(drag).collect()
}
