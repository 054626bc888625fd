//! The gains of the geometric controller, and their defaults from the airframe's lags.
//!
//! The lags set the only time scale of the loop, so each default is a multiple of one bandwidth. A law that predicts
//! the state across the delay can afford a higher one.

use crate::dynamics::multirotor::airframe::Airframe;
use crate::gains::Gains;

/// Motors slower than this, in seconds, are driven harder until they answer in this time, as far as `MAX_BOOST` allows.
const WANTED_LAG: f64 = 0.02;
const MAX_BOOST: f64 = 2.0;
/// They are then driven a little more gently than that, which smooths the command and costs little.
const SMOOTHING: f64 = 0.7;
/// However short the lags, noise keeps the gains at those for this latency, in seconds.
const MIN_LATENCY: f64 = 0.04;

#[derive(Clone, Copy)]
pub(crate) struct GeometricGains {
    /// The delay, the lag and the period together, in seconds.
    pub latency: f64,
    /// Across the thrust vector, and along it.
    pub position: [f64; 2],
    pub velocity: [f64; 2],
    pub attitude: f64,
    pub body_rate: f64,
    pub yaw: f64,
    pub yaw_rate: f64,
    /// Feedback on the modelled state of the motors, which divides their lag by this.
    pub boost: f64,
    /// `B'Pe` is the velocity error plus this times the position error, and likewise for the rotation.
    pub force_blend: f64,
    pub rotation_blend: f64,
    /// How fast the filtered position and attitude follow their sensors, rad/s, if the law filters them.
    pub fusion: Option<f64>,
}

impl GeometricGains {
    pub fn new(airframe: &Airframe, anticipates: bool, gains: &mut Gains) -> Self {
        let boost = (airframe.motor_lag / WANTED_LAG).clamp(1.0, MAX_BOOST);
        let latency = (airframe.delay + airframe.motor_lag / boost + airframe.period).max(MIN_LATENCY);
        let unit = 1.0 / latency;
        let [position, velocity, attitude, body_rate, height, climb] =
            if anticipates { [0.12, 0.52, 0.68, 2.0, 0.2, 0.95] } else { [0.055, 0.29, 0.48, 1.05, 0.06, 0.36] };
        let position = gains.get("position", position * unit * unit, "level position gain, 1/s²");
        let velocity = gains.get("velocity", velocity * unit, "level velocity gain, 1/s");
        let height = gains.get("height", height * unit * unit, "position gain along the thrust, 1/s²");
        let climb = gains.get("climb", climb * unit, "velocity gain along the thrust, 1/s");
        let attitude = gains.get("attitude", attitude * unit, "tilt gain, 1/s");
        let body_rate = gains.get("body_rate", body_rate * unit, "gain on the tilt rate, 1/s");
        Self {
            latency,
            position: [position, height],
            velocity: [velocity, climb],
            attitude,
            body_rate,
            yaw: 0.15 * unit,
            yaw_rate: 0.6 * unit,
            boost: gains.get("boost", SMOOTHING * boost, "factor by which the motors' lag is shortened").max(0.1),
            force_blend: gains.get("force_blend", 0.15 * unit, "weight of the position in the tracking error, 1/s"),
            rotation_blend: gains.get(
                "rotation_blend",
                0.2 * unit,
                "weight of the attitude in the tracking error, 1/s",
            ),
            fusion: anticipates
                .then(|| gains.get("fusion", 6.0, "how fast position and attitude follow their sensors, rad/s")),
        }
    }

    /// The same loops at other speeds: the position across the thrust vector, that along it, and the attitude.
    pub fn slowed(self, [speed, along, inner]: [f64; 3]) -> Self {
        Self {
            position: [self.position[0] * speed * speed, self.position[1] * along * along],
            velocity: [self.velocity[0] * speed, self.velocity[1] * along],
            attitude: self.attitude * inner,
            body_rate: self.body_rate * inner,
            yaw: self.yaw * inner,
            yaw_rate: self.yaw_rate * inner,
            ..self
        }
    }
}
