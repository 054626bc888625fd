//! The part of VRPN over TCP that carries a tracker's poses. `docs/real-vehicle.md` gives the layout.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use dmrac_control::estimation::pose::Pose;
use nalgebra::{Quaternion, UnitQuaternion, Vector3};

pub const DEFAULT_PORT: u16 = 3883;
/// What each side sends first.
pub const COOKIE: &[u8; 24] = b"vrpn: ver. 07.38  0\0\0\0\0\0";
/// How many bytes of the cookie must match. They end with the major version.
const COOKIE_MATCH: usize = 14;
const HEADER: usize = 24;
/// These two limits bound the memory that a faulty server can make the decoder use.
const MAX_MESSAGE: usize = 1 << 16;
const MAX_NAMES: usize = 4096;
const SENDER_DESCRIPTION: i32 = -1;
const TYPE_DESCRIPTION: i32 = -2;
const POSE_TYPE: &str = "vrpn_Tracker Pos_Quat";

pub struct Report<'a> {
    pub sender: &'a str,
    /// Seconds on the server's clock.
    pub t: f64,
    /// `None` while the body is lost.
    pub pose: Option<Pose>,
}

/// Decodes the bytes of one connection, however they are split into pieces.
#[derive(Default)]
pub struct Decoder {
    pending: Vec<u8>,
    greeted: bool,
    senders: BTreeMap<i32, String>,
    pose_type: Option<i32>,
}

impl Decoder {
    /// Calls `report` for each pose of a sender's first sensor. After an error, the connection must be reopened.
    pub fn feed(&mut self, bytes: &[u8], mut report: impl FnMut(Report)) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        let mut used = 0;
        while let Some(header) = self.pending[used..].first_chunk::<HEADER>() {
            if !std::mem::replace(&mut self.greeted, true) {
                ensure!(
                    header[..COOKIE_MATCH] == COOKIE[..COOKIE_MATCH],
                    "it is not a VRPN 07 server: it began with \"{}\"",
                    header.escape_ascii()
                );
                used += HEADER;
                continue;
            }
            let [length, seconds, microseconds, sender, kind] =
                std::array::from_fn(|word| i32::from_be_bytes(header.as_chunks().0[word]));
            let length = length as usize;
            ensure!((HEADER..=MAX_MESSAGE).contains(&length), "a VRPN message has an impossible length");
            let Some(message) = self.pending.get(used..used + length.next_multiple_of(8)) else { break };
            let payload = &message[HEADER..length];
            let name = || payload.get(4..).and_then(|name| name.split(|byte| *byte == 0).next()).unwrap_or_default();
            match kind {
                SENDER_DESCRIPTION => {
                    ensure!(self.senders.len() < MAX_NAMES, "the server names more than {MAX_NAMES} senders");
                    self.senders.insert(sender, String::from_utf8_lossy(name()).into());
                }
                TYPE_DESCRIPTION if name() == POSE_TYPE.as_bytes() => self.pose_type = Some(sender),
                _ if Some(kind) == self.pose_type && payload.len() == 64 && payload[..4] == [0; 4] => {
                    let t = f64::from(seconds as u32) + f64::from(microseconds) * 1e-6;
                    self.senders
                        .get(&sender)
                        .into_iter()
                        .for_each(|sender| report(Report { sender, t, pose: pose(&payload[8..]) }));
                }
                _ => {}
            }
            used += message.len();
        }
        self.pending.drain(..used);
        Ok(())
    }
}

fn pose(bytes: &[u8]) -> Option<Pose> {
    let [x, y, z, i, j, k, w] = std::array::from_fn(|index| f64::from_be_bytes(bytes.as_chunks().0[index]));
    let (position, quaternion) = (Vector3::new(x, y, z), Quaternion::new(w, i, j, k));
    let valid = position.norm() < 1e7 && (0.9..1.1).contains(&quaternion.norm());
    valid.then(|| Pose { position, q_world_body: UnitQuaternion::new_normalize(quaternion) })
}

fn message(t: f64, sender: i32, kind: i32, payload: &[u8]) -> Vec<u8> {
    let words = [(HEADER + payload.len()) as i32, t as i32, (t.fract() * 1e6).round() as i32, sender, kind, 0];
    let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).chain(payload.iter().copied()).collect();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    bytes
}

/// What a server sends first, for trackers of these names.
pub fn encode_greeting<'a>(names: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let naming = |id: usize, kind, name: &str| {
        message(0.0, id as i32, kind, &[&(name.len() as u32 + 1).to_be_bytes(), name.as_bytes(), &[0]].concat())
    };
    let senders = names.enumerate().flat_map(|(id, name)| naming(id, SENDER_DESCRIPTION, name));
    COOKIE.iter().copied().chain(naming(0, TYPE_DESCRIPTION, POSE_TYPE)).chain(senders).collect()
}

/// `tracker` is the index of the tracker's name in the greeting.
pub fn encode_pose(t: f64, tracker: usize, pose: &Pose) -> Vec<u8> {
    let numbers = pose.position.iter().chain(&pose.q_world_body.coords).flat_map(|number| number.to_be_bytes());
    message(t, tracker as i32, 0, &[0; 8].into_iter().chain(numbers).collect::<Vec<_>>())
}
