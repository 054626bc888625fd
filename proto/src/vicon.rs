//! Vicon Tracker's UDP object stream. `docs/real-vehicle.md` gives the layout.

use dmrac_control::estimation::pose::Pose;
use nalgebra::{UnitQuaternion, Vector3};

pub const DEFAULT_PORT: u16 = 51001;
const NAME_BYTES: usize = 24;
const OBJECT_BYTES: usize = NAME_BYTES + 48;
const SMALLEST_DATAGRAM: usize = 256;
/// No arena is this large, in millimetres, so a larger number is corrupt.
const MAX_DISTANCE: f64 = 1e7;

pub struct Object<'a> {
    pub name: &'a [u8],
    /// `None` while the object is occluded, which the stream shows as zeros or as numbers that are not finite.
    pub pose: Option<Pose>,
}

/// Returns the frame number and the objects. If the datagram is truncated, only the complete objects are returned.
pub fn decode(datagram: &[u8]) -> Option<(u32, impl Iterator<Item = Object<'_>>)> {
    let (&[a, b, c, d, count], mut rest) = datagram.split_first_chunk()?;
    let items = (0..count).map_while(move |_| {
        let (&[kind, low, high], after) = rest.split_first_chunk()?;
        let data;
        (data, rest) = after.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((kind, data))
    });
    Some((u32::from_le_bytes([a, b, c, d]), items.filter(|(kind, _)| *kind == 0).filter_map(|(_, data)| object(data))))
}

fn object(data: &[u8]) -> Option<Object<'_>> {
    let (name, numbers) = data.get(..OBJECT_BYTES)?.split_at(NAME_BYTES);
    let numbers: [f64; 6] = std::array::from_fn(|index| f64::from_le_bytes(numbers.as_chunks().0[index]));
    let [x, y, z, roll, pitch, yaw] = numbers;
    let seen = numbers.iter().all(|number| number.abs() < MAX_DISTANCE) && numbers != [0.0; 6];
    let turn = |axis, angle| UnitQuaternion::from_axis_angle(&axis, angle);
    let pose = seen.then(|| Pose {
        position: Vector3::new(x, y, z) / 1000.0,
        q_world_body: turn(Vector3::x_axis(), roll) * turn(Vector3::y_axis(), pitch) * turn(Vector3::z_axis(), yaw),
    });
    Some(Object { name: name.split(|byte| *byte == 0).next()?, pose })
}

/// Encodes a datagram with one object. A name of over 24 bytes is truncated, as Tracker truncates it.
pub fn encode(frame: u32, name: &str, pose: &Pose) -> Vec<u8> {
    let mut datagram = [&frame.to_le_bytes()[..], &[1, 0], &(OBJECT_BYTES as u16).to_le_bytes()].concat();
    datagram.extend(name.bytes().chain(std::iter::repeat(0)).take(NAME_BYTES));
    // The inverse of Rx·Ry·Rz is Rz·Ry·Rx of the negated angles, which is the usual yaw, pitch and roll.
    let (roll, pitch, yaw) = pose.q_world_body.inverse().euler_angles();
    let millimetres = pose.position * 1000.0;
    datagram.extend(millimetres.iter().chain(&[-roll, -pitch, -yaw]).flat_map(|number| number.to_le_bytes()));
    datagram.resize(SMALLEST_DATAGRAM, 0);
    datagram
}

/// Whether the object has this name, allowing for truncation to 24 bytes.
pub fn is_named(object: &Object, name: &str) -> bool {
    object.name == &name.as_bytes()[..name.len().min(NAME_BYTES)]
}
