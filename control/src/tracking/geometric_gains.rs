//! The gains of the geometric controller, and their defaults.
//!
//! The loop's latency is its only time scale, so each default is a multiple of one over the latency, or of its square.
//! The multiples were found by minimising the tracking error on the simulated scenarios, within their limits on the RMS
//! command change. A loop without the delay predictor loses more phase, and gets lower ones.

use crate::dynamics::multirotor::airframe::Airframe;
use crate::estimation::settings::Estimation;
use crate::gains::Gains;

/// The command to motors that are slower than this, in seconds, is exaggerated until they respond in this time. The
/// exaggeration is at most `MAX_BOOST`, because it amplifies noise by the same factor.
const WANTED_LAG: f64 = 0.02;
const MAX_BOOST: f64 = 2.0;
/// The default boost is this share of the above, which smooths the command and adds little error.
const BOOST_SHARE: f64 = 0.7;
/// However short the lags are, the defaults are those for this latency, in seconds. Higher gains amplify sensor noise.
const MIN_LATENCY: f64 = 0.04;
/// The default crossover of the state filter, rad/s. It is below the position loop's bandwidth, so little position
/// noise reaches the command, and high enough that an error in the velocity moves the estimate by millimetres.
const FUSION: f64 = 6.0;

/// One value for the directions across the thrust vector, and one for the direction along it.
#[derive(Clone, Copy)]
pub(crate) struct ByDirection {
    pub across: f64,
    pub along: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct GeometricGains {
    /// The sum of the delay, the motors' lag and the period, in seconds.
    pub latency: f64,
    /// `K_p` in 1/s², and `K_v` in 1/s.
    pub position: ByDirection,
    pub velocity: ByDirection,
    /// The gains on the tilt, the tilt rate, the yaw and the yaw rate, in 1/s.
    pub attitude: f64,
    pub body_rate: f64,
    pub yaw: f64,
    pub yaw_rate: f64,
    /// The gain on the modelled state of the motors. It divides their effective time constant.
    pub boost: f64,
    /// The `λ` of the tracking error `s = e' + λe`, for the force channel and for the rotation channel, in 1/s.
    pub force_blend: f64,
    pub rotation_blend: f64,
    /// The crossover of the state filter in rad/s, if the state is filtered.
    pub fusion: Option<f64>,
}

impl GeometricGains {
    pub fn new(airframe: &Airframe, estimation: Estimation, gains: &mut Gains) -> Self {
        let boost = (airframe.motor_lag / WANTED_LAG).clamp(1.0, MAX_BOOST);
        let latency = (airframe.delay + airframe.motor_lag / boost + airframe.period).max(MIN_LATENCY);
        let unit = 1.0 / latency;
        let [position, velocity, attitude, body_rate, height, climb] = match estimation.filter && estimation.predict {
            true => [0.12, 0.52, 0.68, 2.0, 0.2, 0.95],
            false => [0.055, 0.29, 0.48, 1.05, 0.06, 0.36],
        };
        let position = gains.get("position", position * unit * unit, "position gain across the thrust vector, 1/s²");
        let velocity = gains.get("velocity", velocity * unit, "velocity gain across the thrust vector, 1/s");
        let height = gains.get("height", height * unit * unit, "position gain along the thrust vector, 1/s²");
        let climb = gains.get("climb", climb * unit, "velocity gain along the thrust vector, 1/s");
        let (force_blend, rotation_blend, fusion) = (
            "weight of the position error in the tracking error that adaptation uses, 1/s",
            "weight of the attitude error in the tracking error that adaptation uses, 1/s",
            "bandwidth with which the filtered position and attitude follow their sensors, rad/s",
        );
        Self {
            latency,
            position: ByDirection { across: position, along: height },
            velocity: ByDirection { across: velocity, along: climb },
            attitude: gains.get("attitude", attitude * unit, "gain on the tilt error, 1/s"),
            body_rate: gains.get("body_rate", body_rate * unit, "gain on the error of the tilt rate, 1/s"),
            // The rotors give far less torque about z, so the yaw loop is slower. These two make it critically damped.
            yaw: 0.15 * unit,
            yaw_rate: 0.6 * unit,
            boost: gains.get("boost", BOOST_SHARE * boost, "factor by which the motors' lag is shortened").max(0.1),
            force_blend: gains.get("force_blend", 0.15 * unit, force_blend),
            rotation_blend: gains.get("rotation_blend", 0.2 * unit, rotation_blend),
            fusion: estimation.filter.then_some(gains.get("fusion", FUSION, fusion)),
        }
    }

    /// The same loops with their bandwidths multiplied by these factors. The damping of each stays the same.
    pub fn scaled(self, ByDirection { across, along }: ByDirection, attitude: f64) -> Self {
        Self {
            position: ByDirection {
                across: self.position.across * across * across,
                along: self.position.along * along * along,
            },
            velocity: ByDirection { across: self.velocity.across * across, along: self.velocity.along * along },
            attitude: self.attitude * attitude,
            body_rate: self.body_rate * attitude,
            yaw: self.yaw * attitude,
            yaw_rate: self.yaw_rate * attitude,
            ..self
        }
    }
}
