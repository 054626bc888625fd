use std::f64::consts::{FRAC_PI_2, PI};
use std::mem::discriminant;

use nalgebra::Quaternion;

use super::*;
use crate::estimation::pose::Pose;

type Attitude = UnitQuaternion<f64>;
/// What a feed makes of the true attitude and velocity.
type Mistake = fn(Attitude, Vector3<f64>) -> (Attitude, Vector3<f64>);

fn turn(x: f64, y: f64, z: f64) -> Attitude {
    Attitude::from_scaled_axis(Vector3::new(x, y, z))
}

/// A vehicle that is carried about and tilted by up to 17°, `vigour` times as fast as by a calm hand.
fn carried(vigour: f64) -> impl Fn(f64) -> (Attitude, Vector3<f64>) {
    move |t| {
        let t = vigour * t;
        let attitude = Attitude::from_euler_angles(0.3 * (2.0 * t).sin(), 0.3 * (1.3 * t).sin(), 1.0 + (0.7 * t).sin());
        (attitude, Vector3::new((1.5 * t).sin(), (2.1 * t).sin(), (1.8 * t).sin()) * 0.6 * vigour)
    }
}

fn at_rest(_: f64) -> (Attitude, Vector3<f64>) {
    (turn(0.0, 0.0, 0.8), Vector3::zeros())
}

/// Shows `agreement` 8 s of a motion, and returns every mismatch that stood at some time.
fn watch(
    agreement: &mut Agreement,
    motion: impl Fn(f64) -> (Attitude, Vector3<f64>),
    mistake: Mistake,
    latency: f64,
    corrupt: impl Fn(u32, &mut Inertial),
) -> Vec<Mismatch> {
    let start = agreement.last.unwrap_or(0.0) + 1.0;
    let step = |tick: u32| {
        let t = f64::from(tick) * 0.01;
        let ((q_world_body, velocity), (late_attitude, late_velocity)) = (motion(t), motion(t - latency));
        let body_rate = (motion(t - 0.01).0.inverse() * q_world_body).scaled_axis() / 0.01;
        let (horizontal_velocity, vertical_velocity) = (Some(velocity.xy()), Some(velocity.z));
        let mut inertial = Inertial { t: start + t, q_world_body, body_rate, horizontal_velocity, vertical_velocity };
        corrupt(tick, &mut inertial);
        let (q_world_body, velocity) = mistake(late_attitude, late_velocity);
        agreement
            .update(&Fix { pose: Pose { q_world_body, ..Pose::default() }, velocity, ..Fix::default() }, &inertial);
        agreement.mismatch()
    };
    (0..800).filter_map(step).collect()
}

fn verdict(motion: impl Fn(f64) -> (Attitude, Vector3<f64>), mistake: Mistake) -> Option<Mismatch> {
    let mut agreement = Agreement::default();
    watch(&mut agreement, motion, mistake, 0.01, |_, _| {});
    agreement.mismatch()
}

const RIGHT: Mistake = |q, v| (q, v);
const Y_UP: Mistake = |q, v| {
    let quarter = turn(-FRAC_PI_2, 0.0, 0.0);
    (quarter * q * quarter.inverse(), quarter * v)
};
const BODY_YAW: Mistake = |q, v| (q * turn(0.0, 0.0, FRAC_PI_2), v);

#[test]
fn a_turned_world_a_late_feed_and_a_slightly_tilted_object_agree_even_in_violent_motion() {
    let harmless: [Mistake; 3] =
        [RIGHT, |q, v| (turn(0.0, 0.0, 2.0) * q, turn(0.0, 0.0, 2.0) * v), |q, v| (q * turn(0.05, 0.0, 0.08), v)];
    for (mistake, vigour) in harmless.into_iter().flat_map(|mistake| [0.3, 1.0, 6.0].map(|vigour| (mistake, vigour))) {
        assert_eq!(watch(&mut Agreement::default(), carried(vigour), mistake, 0.05, |_, _| {}), [], "{vigour}");
    }
}

#[test]
fn wild_samples_and_a_drifting_velocity_of_the_autopilot_raise_nothing() {
    let corrupt = |tick: u32, inertial: &mut Inertial| {
        inertial.vertical_velocity = inertial.vertical_velocity.map(|v| v + 0.002 * f64::from(tick));
        match tick {
            200 => inertial.body_rate.x = 1e6,
            300 => inertial.q_world_body = turn(3.0, 0.0, 0.0),
            400 => inertial.vertical_velocity = Some(-1e6),
            _ => {}
        }
    };
    assert_eq!(watch(&mut Agreement::default(), carried(1.0), RIGHT, 0.0, corrupt), []);
    assert_eq!(watch(&mut Agreement::default(), at_rest, RIGHT, 0.0, corrupt), []);
}

#[test]
fn a_wrong_up_axis_and_a_tilted_object_are_named_at_rest() {
    assert_eq!(verdict(at_rest, Y_UP), Some(Mismatch::UpAxis));
    assert_eq!(verdict(at_rest, |q, v| (q * turn(PI, 0.0, 0.0), v)), Some(Mismatch::UpsideDown));
    let tilted = verdict(at_rest, |q, v| (q * turn(0.4, 0.0, 0.0), v));
    assert!(matches!(tilted, Some(Mismatch::Tilt(angle)) if (angle - 0.4).abs() < 1e-6), "{tilted:?}");
}

#[test]
fn each_mistake_is_named_when_the_vehicle_is_carried() {
    let cases: [(Mistake, Mismatch); 10] = [
        (Y_UP, Mismatch::UpAxis),
        (BODY_YAW, Mismatch::BodyYaw(FRAC_PI_2)),
        (|q, v| (q * turn(0.0, 0.0, PI), v), Mismatch::BodyYaw(PI)),
        (|q, v| (turn(PI, 0.0, 0.0) * q * turn(PI, 0.0, 0.0), turn(PI, 0.0, 0.0) * v), Mismatch::UpsideDown),
        (
            |q, v| {
                let (roll, pitch, yaw) = q.euler_angles();
                (turn(roll, 0.0, 0.0) * turn(0.0, pitch, 0.0) * turn(0.0, 0.0, yaw), v)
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
        match (verdict(carried(1.0), mistake), expected) {
            (Some(Mismatch::Scale(found)), Mismatch::Scale(scale)) => assert!((found - scale).abs() < 0.3, "{found}"),
            (found, _) => assert_eq!(found, Some(expected)),
        }
    }
    let frozen = verdict(|t| (turn(0.0, 0.0, t), Vector3::zeros()), |_, v| (Attitude::identity(), v));
    assert_eq!(frozen.as_ref().map(discriminant), Some(discriminant(&Mismatch::Rotation)));
}

#[test]
fn a_mismatch_outlasts_setting_the_vehicle_down_and_ends_when_motion_refutes_it() {
    for mistake in [BODY_YAW, |q, v| (q, v * 100.0)] {
        let mut agreement = Agreement::default();
        watch(&mut agreement, carried(1.0), mistake, 0.0, |_, _| {});
        assert_eq!(watch(&mut agreement, at_rest, mistake, 0.0, |_, _| {}).len(), 800);
        watch(&mut agreement, carried(1.0), RIGHT, 0.0, |_, _| {});
        assert_eq!(agreement.mismatch(), None);
    }
}
