//! Alerts tell the user about a problem that the controller has detected, and about its likely cause.
//!
//! An alert only informs: the supervisor decides how to react. `docs/alerts.md` lists them all.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Defines [`Alert`] from a list of names and messages, so that no alert can lack its message.
macro_rules! alerts {
    ($($name:ident => $message:literal,)*) => {
        /// One kind of problem. A log stores it as the bit at its index in this list, so add new ones at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Alert {
            $(#[doc = $message] $name,)*
        }

        impl Alert {
            /// Every alert, in the order of their bits.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Returns the warning that the user is shown.
            pub fn message(self) -> &'static str {
                match self {
                    $(Self::$name => $message,)*
                }
            }
        }
    };
}

alerts! {
    Outlier => "a measurement was implausible, so its predicted value was used in its place",
    PositionJump => "the measured position jumped, and stayed there",
    BadReference => "a field of the reference is not a finite number of plausible size, or has the wrong length, so it is \
        ignored",
    FrozenState => "the whole state repeats exactly although the vehicle is moving, so it counts as stale",
    FrozenPosition => "the position has stopped changing although the velocity is not zero",
    FrozenAttitude => "the attitude has stopped changing although the body rate is not zero",
    VelocityFrame => "the velocity seems to be in the body frame; it must be in the world frame, like the position",
    VelocityUnit => "the velocity and the position have different units; they must be in m/s and m, and `t` in seconds",
    VelocityAxes => "the velocity and the position have different axes; check the order and sign of each axis, or \
        whether one of them is late",
    VelocityDisagrees => "the velocity does not match the change of the position; it may be biased or stuck",
    BodyRateFrame => "the body rate seems to be in the world frame; it must be in the body frame",
    BodyRateUnit => "the body rate has the wrong unit for the change of the attitude; it must be in rad/s, and `t` in \
        seconds",
    BodyRateAxes => "the body rate and the attitude have different axes; check that both have x forward, y left and z \
        up, and that the quaternion turns the body frame into the world frame with its components in the right order",
    BodyRateDisagrees => "the body rate does not match the change of the attitude; it may be biased or stuck",
    ThrustReversed => "more thrust makes the vehicle sink faster; the state must have z up, and not be in a NED frame",
    TiltResponse => "the vehicle does not accelerate in the direction of its tilt; check that the attitude and the \
        position are in the same world frame, and that the position is not late",
    SteeringResponse => "the vehicle turns against its steering command; check the order and sign of each axis of the \
        command, and multirotor.delay",
    Spinning => "the vehicle spins about its own z axis; check the motors, the sign of the yaw command, and the gyro's bias",
    SteeringOscillation => "the vehicle oscillated, so the gains were lowered. It turns more slowly than commanded: the \
        likely cause is a slew limit in the autopilot, or a longer multirotor.rate_lag, motor_lag or delay than is \
        configured",
    DelayOscillation => "the vehicle oscillated, so the gains were lowered. Its measured acceleration lags its tilt: the \
        likely cause is a position or velocity that arrives later than multirotor.delay says",
    OffsetOscillation => "the vehicle oscillated, so the gains were lowered. It responds on time: the likely cause is a \
        tracked point above the centre of mass, a much smaller mass than is configured, noisy measurements or \
        references, or gains that are too high",
    ThrustOscillation => "the thrust oscillated, so the gains were lowered. The likely cause is a longer \
        multirotor.delay or motor_lag than is configured, or a much smaller mass",
    Tumbled => "the vehicle has overturned or is stuck at an angle, so its thrust is zero. Only an order makes it take \
        off again. If it is in fact upright, the attitude has the wrong frame or its quaternion is in the wrong order",
    NotUpright => "the vehicle will not take off, because it is tilted by more than 25°. If it is in fact upright, the \
        attitude has the wrong frame or its quaternion is in the wrong order",
    NotAtRest => "the vehicle will not take off until it has been at rest for 0.5 s",
    OutsideFence => "the vehicle will not take off, because it is outside supervisor.fence. If it is in fact inside, \
        the position has the wrong unit or origin",
    NoLiftOff => "the vehicle did not leave the ground at nearly twice its configured weight in thrust, so the take-off \
        was aborted. Check the motors and multirotor.mass",
    WrongGround => "supervisor.ground does not match the measured height of the ground, so it is no longer used",
    AtGroundLevel => "adaptation is paused, because the vehicle is at the height of supervisor.ground",
    Divergence => "the plant is diverging from the reference model. Check the signs and sizes of linear.a and linear.b, \
        and linear.delay, lag, max_input and state_scale",
    Saturation => "the command has been at linear.max_input for most of the last two seconds, so the plant cannot follow \
        the reference model",
    WeightsAtBound => "the adaptive weights have stayed at their projection bound, so they cannot cancel the whole \
        residual. Raise adaptation.bound or, for a linear plant, linear.residual_scale",
    SlewLimit => "the body rate changed more slowly than commanded, so the gains are lowered for the rest of the flight. \
        The likely cause is a slew limit that the autopilot has not reported, or a longer multirotor.delay or rate_lag \
        than is configured",
}

/// The set of alerts that are active in one tick, with one bit for each. In JSON it is a list of their names.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Alerts(pub u64);

impl Alerts {
    /// Returns whether `alert` is active.
    pub fn has(self, alert: Alert) -> bool {
        self.0 & (1 << alert as u32) != 0
    }

    /// Returns whether no alert is active.
    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    /// Iterates over the active alerts, in the order of their bits.
    pub fn iter(self) -> impl Iterator<Item = Alert> {
        Alert::ALL.iter().copied().filter(move |alert| self.has(*alert))
    }

    /// Returns the alerts that are active in this set and were not in `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self(self.0 & !earlier.0)
    }

    /// Makes `alert` active if `condition` is true. It never clears an alert.
    pub(crate) fn raise_if(&mut self, condition: bool, alert: Alert) {
        self.0 |= u64::from(condition) << alert as u32;
    }
}

impl Extend<Alert> for Alerts {
    fn extend<T: IntoIterator<Item = Alert>>(&mut self, alerts: T) {
        alerts.into_iter().for_each(|alert| self.raise_if(true, alert));
    }
}

impl std::fmt::Debug for Alerts {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Alerts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Alerts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut alerts = Self::default();
        alerts.extend(Vec::deserialize(deserializer)?);
        Ok(alerts)
    }
}
