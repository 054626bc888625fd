use std::f64::consts::{FRAC_PI_2, PI};
use std::mem::discriminant;

use nalgebra::Quaternion;

use super::*;
use crate::estimation::pose::Pose;

type Attitude = UnitQuaternion<f64>;
/// Maps the true attitude and velocity to those that a feed reports.
type Mistake = fn(Attitude, Vector3<f64>) -> (Attitude, Vector3<f64>);

fn rotation(x: f64, y: f64, z: f64) -> Attitude {
    Attitude::from_scaled_axis(Vector3::new(x, y, z))
}

/// The attitude and velocity of a vehicle that is carried by hand and tilted by up to 17°. A `speed` of 1 is gentle.
fn carried(speed: f64) -> impl Fn(f64) -> (Attitude, Vector3<f64>) {
    move |t| {
        let t = speed * t;
        let attitude = Attitude::from_euler_angles(0.3 * (2.0 * t).sin(), 0.3 * (1.3 * t).sin(), 1.0 + (0.7 * t).sin());
        (attitude, Vector3::new((1.5 * t).sin(), (2.1 * t).sin(), (1.8 * t).sin()) * 0.6 * speed)
    }
}

fn at_rest(_: f64) -> (Attitude, Vector3<f64>) {
    (rotation(0.0, 0.0, 0.8), Vector3::zeros())
}

/// Runs the check over 8 s of `motion` at 100 Hz, and returns the mismatch of each tick that had one. The feed has this
/// `mistake` and `latency`, and `corrupt` may alter the autopilot's sample of each tick.
fn run_check(
    agreement: &mut Agreement,
    motion: impl Fn(f64) -> (Attitude, Vector3<f64>),
    mistake: Mistake,
    latency: f64,
    corrupt: impl Fn(u32, &mut AutopilotSample),
) -> Vec<Mismatch> {
    let start = agreement.last_time.unwrap_or(0.0) + 1.0;
    let step = |tick: u32| {
        let t = f64::from(tick) * 0.01;
        let ((q_world_body, velocity), (late_attitude, late_velocity)) = (motion(t), motion(t - latency));
        let body_rate = (motion(t - 0.01).0.inverse() * q_world_body).scaled_axis() / 0.01;
        let (horizontal_velocity, vertical_velocity) = (Some(velocity.xy()), Some(velocity.z));
        let mut inertial =
            AutopilotSample { t: start + t, q_world_body, body_rate, horizontal_velocity, vertical_velocity };
        corrupt(tick, &mut inertial);
        let (q_world_body, velocity) = mistake(late_attitude, late_velocity);
        agreement
            .update(&Fix { pose: Pose { q_world_body, ..Pose::default() }, velocity, ..Fix::default() }, &inertial);
        agreement.mismatch()
    };
    (0..800).filter_map(step).collect()
}

/// Returns the mismatch that is reported at the end of `motion`.
fn final_mismatch(motion: impl Fn(f64) -> (Attitude, Vector3<f64>), mistake: Mistake) -> Option<Mismatch> {
    let mut agreement = Agreement::default();
    run_check(&mut agreement, motion, mistake, 0.01, |_, _| {});
    agreement.mismatch()
}

const NO_MISTAKE: Mistake = |q, v| (q, v);
const Y_UP: Mistake = |q, v| {
    let quarter = rotation(-FRAC_PI_2, 0.0, 0.0);
    (quarter * q * quarter.inverse(), quarter * v)
};
const BODY_YAW: Mistake = |q, v| (q * rotation(0.0, 0.0, FRAC_PI_2), v);

#[test]
fn a_rotated_world_frame_a_late_feed_and_a_slightly_tilted_object_agree_even_in_violent_motion() {
    let harmless: [Mistake; 3] = [
        NO_MISTAKE,
        |q, v| (rotation(0.0, 0.0, 2.0) * q, rotation(0.0, 0.0, 2.0) * v),
        |q, v| (q * rotation(0.05, 0.0, 0.08), v),
    ];
    for (mistake, speed) in harmless.into_iter().flat_map(|mistake| [0.3, 1.0, 6.0].map(|speed| (mistake, speed))) {
        assert_eq!(run_check(&mut Agreement::default(), carried(speed), mistake, 0.05, |_, _| {}), [], "{speed}");
    }
}

#[test]
fn outliers_and_a_drifting_velocity_of_the_autopilot_raise_nothing() {
    let corrupt = |tick: u32, inertial: &mut AutopilotSample| {
        inertial.vertical_velocity = inertial.vertical_velocity.map(|v| v + 0.002 * f64::from(tick));
        match tick {
            200 => inertial.body_rate.x = 1e6,
            300 => inertial.q_world_body = rotation(3.0, 0.0, 0.0),
            400 => inertial.vertical_velocity = Some(-1e6),
            _ => {}
        }
    };
    assert_eq!(run_check(&mut Agreement::default(), carried(1.0), NO_MISTAKE, 0.0, corrupt), []);
    assert_eq!(run_check(&mut Agreement::default(), at_rest, NO_MISTAKE, 0.0, corrupt), []);
}

#[test]
fn a_wrong_up_axis_and_a_tilted_object_are_named_at_rest() {
    assert_eq!(final_mismatch(at_rest, Y_UP), Some(Mismatch::UpAxis));
    assert_eq!(final_mismatch(at_rest, |q, v| (q * rotation(PI, 0.0, 0.0), v)), Some(Mismatch::UpsideDown));
    let tilted = final_mismatch(at_rest, |q, v| (q * rotation(0.4, 0.0, 0.0), v));
    assert!(matches!(tilted, Some(Mismatch::Tilt(angle)) if (angle - 0.4).abs() < 1e-6), "{tilted:?}");
}

#[test]
fn each_mistake_is_named_when_the_vehicle_is_carried() {
    let cases: [(Mistake, Mismatch); 10] = [
        (Y_UP, Mismatch::UpAxis),
        (BODY_YAW, Mismatch::BodyYaw(FRAC_PI_2)),
        (|q, v| (q * rotation(0.0, 0.0, PI), v), Mismatch::BodyYaw(PI)),
        (
            |q, v| (rotation(PI, 0.0, 0.0) * q * rotation(PI, 0.0, 0.0), rotation(PI, 0.0, 0.0) * v),
            Mismatch::UpsideDown,
        ),
        (
            |q, v| {
                let (roll, pitch, yaw) = q.euler_angles();
                (rotation(roll, 0.0, 0.0) * rotation(0.0, pitch, 0.0) * rotation(0.0, 0.0, yaw), v)
            },
            Mismatch::RotationOrder,
        ),
        (|q, v| (q.inverse(), v), Mismatch::Inverted),
        (|q, v| (Attitude::new_unchecked(Quaternion::new(q.k, q.w, q.i, q.j)), v), Mismatch::QuaternionOrder),
        (|q, v| (q, v * 3.28), Mismatch::Scale(3.28)),
        (|q, v| (q, Vector3::new(v.x, -v.y, v.z)), Mismatch::HorizontalAxes),
        (|q, v| (q, Vector3::new(v.x, v.y, -v.z)), Mismatch::UpsideDown),
    ];
    for (mistake, expected) in cases {
        match (final_mismatch(carried(1.0), mistake), expected) {
            (Some(Mismatch::Scale(found)), Mismatch::Scale(scale)) => assert!((found - scale).abs() < 0.3, "{found}"),
            (found, _) => assert_eq!(found, Some(expected)),
        }
    }
    let frozen = final_mismatch(|t| (rotation(0.0, 0.0, t), Vector3::zeros()), |_, v| (Attitude::identity(), v));
    assert_eq!(frozen.as_ref().map(discriminant), Some(discriminant(&Mismatch::Rotation)));
}

#[test]
fn a_mismatch_outlasts_setting_the_vehicle_down_and_ends_when_motion_refutes_it() {
    for mistake in [BODY_YAW, |q, v| (q, v * 100.0)] {
        let mut agreement = Agreement::default();
        run_check(&mut agreement, carried(1.0), mistake, 0.0, |_, _| {});
        assert_eq!(run_check(&mut agreement, at_rest, mistake, 0.0, |_, _| {}).len(), 800);
        run_check(&mut agreement, carried(1.0), NO_MISTAKE, 0.0, |_, _| {});
        assert_eq!(agreement.mismatch(), None);
    }
}
