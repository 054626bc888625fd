//! What a law is told about the vehicle and the configuration when it is built.

use std::ops::Range;

use super::features::{Features, Structured};
use super::settings::Adaptation;
use super::spec::Spec;

/// A group of the residual's outputs that share a unit, such as the three of a multirotor's force. Each channel has its
/// own output layer.
#[derive(Clone, Debug)]
pub(crate) struct Channel {
    /// Models store it, and fit only a vehicle whose channels have the same names. So a kind of vehicle whose residual has
    /// a meaning or a unit of its own needs a name of its own.
    pub name: &'static str,
    /// The names of this channel's gains begin with this, such as `force_`. It is empty if there is only one channel.
    pub prefix: &'static str,
    /// Its place among all the outputs.
    pub outputs: Range<usize>,
    /// The typical size of its residual.
    pub scale: f64,
    /// The least standard deviation of a measured rate.
    pub noise: f64,
    /// The bandwidth of the feedback loop around this channel, rad/s.
    pub bandwidth: f64,
    /// The norm of `B'PB`, which says how fast a unit of residual changes the tracking error. It is 1 for
    /// `s = e' + λe`.
    pub error_gain: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct LawContext<'a> {
    pub spec: &'a Spec,
    pub adaptation: &'a Adaptation,
    /// The basis in `features.terms`.
    pub terms: &'a Structured,
    /// The number in `features.nodes`.
    pub nodes: usize,
}

impl LawContext<'_> {
    /// The radius of the ball on which the weights of this channel are projected.
    pub fn bound(&self, channel: &Channel) -> f64 {
        self.adaptation.bound * channel.scale
    }

    /// The constant and the linear terms.
    pub fn linear_features(&self) -> Features {
        Features::default().with_linear(self.spec.inputs.iter().enumerate())
    }
}
