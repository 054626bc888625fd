//! Finds MAVLink frames in a stream of bytes, without allocating.
//!
//! A frame's checksum includes a seed byte that depends on the type of message, so the checksum of an unknown type
//! cannot be fully verified. A reader that then searches the frame for the next start marker sometimes finds one in the
//! payload, and waits for up to 280 bytes that belong to later frames. To avoid that delay, this reader skips the whole
//! frame if any seed gives its checksum.

use std::io::{self, ErrorKind, Read};

use mavlink::{MavlinkVersion, Message, calculate_crc};

use super::MavHeader;
use super::dialect::{ESTIMATOR_STATUS_DATA, EstimatorStatusFlags, MavMessage};

const MARKER_V1: u8 = 0xFE;
const MARKER_V2: u8 = 0xFD;
/// Lengths in bytes. A header includes its marker.
const HEADER_V1: usize = 6;
const HEADER_V2: usize = 10;
const CHECKSUM: usize = 2;
const SIGNATURE: usize = 13;
const BUFFER: usize = 2048;
/// The only flag of a version 2 header that PX4 and ArduCopter set.
const SIGNED: u8 = 1;

/// ArduPilot's counterpart of ESTIMATOR_STATUS. It is not in the common dialect, so it is decoded as an
/// ESTIMATOR_STATUS with only the flags filled in.
pub const EKF_STATUS_REPORT: u32 = 193;
const EKF_STATUS_SEED: u8 = 71;
/// Five floats come before its flags.
const EKF_STATUS_FLAGS_AT: usize = 20;

/// What is at the start of the unread bytes.
enum Start<'a> {
    Noise,
    /// A frame may begin here, and the rest has not come yet.
    Incomplete,
    Frame(Frame<'a>),
}

struct Frame<'a> {
    version: MavlinkVersion,
    header: MavHeader,
    id: u32,
    payload: &'a [u8],
    /// Whether the dialect has this message, so that its checksum was verified in full.
    known: bool,
    len: usize,
}

fn start_of(bytes: &[u8]) -> Start<'_> {
    let (version, header_len, signature) = match *bytes {
        [MARKER_V1, _, ..] => (MavlinkVersion::V1, HEADER_V1, 0),
        [MARKER_V2, _, 0, ..] => (MavlinkVersion::V2, HEADER_V2, 0),
        [MARKER_V2, _, SIGNED, ..] => (MavlinkVersion::V2, HEADER_V2, SIGNATURE),
        [] | [MARKER_V1 | MARKER_V2] | [MARKER_V2, _] => return Start::Incomplete,
        _ => return Start::Noise,
    };
    let end = header_len + usize::from(bytes[1]);
    let len = end + CHECKSUM + signature;
    if bytes.len() < len {
        return Start::Incomplete;
    }
    let (source, id) = match version {
        MavlinkVersion::V1 => (&bytes[2..5], bytes[5].into()),
        MavlinkVersion::V2 => (&bytes[4..7], u32::from_le_bytes([bytes[7], bytes[8], bytes[9], 0])),
    };
    let seed = match id {
        EKF_STATUS_REPORT => Some(EKF_STATUS_SEED),
        _ => MavMessage::default_message_from_id(id).map(|_| MavMessage::extra_crc(id)),
    };
    let (covered, checksum) = (&bytes[1..end], u16::from_le_bytes([bytes[end], bytes[end + 1]]));
    let intact = match seed {
        Some(seed) => calculate_crc(covered, seed) == checksum,
        None => {
            // The checksum is linear in the seed, so one pass over the frame serves for all 256.
            let difference = checksum ^ calculate_crc(covered, 0) ^ calculate_crc(&[], 0);
            (0..=u8::MAX).any(|seed| calculate_crc(&[], seed) == difference)
        }
    };
    if !intact {
        return Start::Noise;
    }
    let header = MavHeader { sequence: source[0], system_id: source[1].into(), component_id: source[2] };
    Start::Frame(Frame { version, header, id, payload: &bytes[header_len..end], known: seed.is_some(), len })
}

impl Frame<'_> {
    fn message(&self) -> Option<MavMessage> {
        if self.id != EKF_STATUS_REPORT {
            return MavMessage::parse(self.version, self.id, self.payload).ok();
        }
        // Version 2 leaves out the zeros at the end of a payload.
        let flags = [0, 1].map(|byte| self.payload.get(EKF_STATUS_FLAGS_AT + byte).copied().unwrap_or(0));
        let flags = EstimatorStatusFlags::from_bits_retain(u16::from_le_bytes(flags));
        Some(MavMessage::ESTIMATOR_STATUS(ESTIMATOR_STATUS_DATA { flags, ..ESTIMATOR_STATUS_DATA::DEFAULT }))
    }
}

pub struct MavlinkReader<R> {
    source: R,
    buffer: [u8; BUFFER],
    unread: std::ops::Range<usize>,
    /// Whether the unread bytes directly follow a valid frame.
    synchronised: bool,
}

impl<R: Read> MavlinkReader<R> {
    pub fn new(source: R) -> Self {
        Self { source, buffer: [0; BUFFER], unread: 0..0, synchronised: true }
    }

    pub fn get_ref(&self) -> &R {
        &self.source
    }

    pub fn get_mut(&mut self) -> &mut R {
        &mut self.source
    }

    fn fill(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let len = self.source.read(&mut self.buffer[self.unread.end..])?;
        self.unread.end += len;
        if len == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }
}

/// Reads the next message. Returns `Ok(None)` if the common dialect does not define its type, or one of its values.
pub fn read<R: Read>(reader: &mut MavlinkReader<R>) -> io::Result<Option<(MavHeader, MavMessage)>> {
    loop {
        let bytes = &reader.buffer[reader.unread.clone()];
        let is_known = |at: &usize| matches!(start_of(&bytes[*at..]), Start::Frame(Frame { known: true, .. }));
        let skipped = match start_of(bytes) {
            // In noise, one marker in 256 looks like an unknown frame, and skipping its length could lose real frames.
            Start::Frame(frame) if frame.known || reader.synchronised => {
                let message = frame.message().map(|message| (frame.header, message));
                (reader.unread.start, reader.synchronised) = (reader.unread.start + frame.len, true);
                return Ok(message);
            }
            Start::Frame(_) | Start::Noise => Some(1),
            Start::Incomplete if reader.synchronised => None,
            // A false marker in noise must not delay a complete frame that has arrived after it.
            Start::Incomplete => (1..bytes.len()).find(is_known),
        };
        match skipped {
            Some(count) => (reader.unread.start, reader.synchronised) = (reader.unread.start + count, false),
            None => reader.fill()?,
        }
    }
}

/// Writes one MAVLink 2 frame, without allocating.
pub fn frame(header: MavHeader, message: &MavMessage) -> mavlink::MAVLinkV2MessageRaw {
    let mut raw = mavlink::MAVLinkV2MessageRaw::new();
    raw.serialize_message(header, message);
    raw
}

/// ArduPilot's EKF_STATUS_REPORT with these flags, from system 1 and component 1.
pub fn ekf_status_frame(sequence: u8, flags: u16) -> Vec<u8> {
    let header = [MARKER_V2, EKF_STATUS_FLAGS_AT as u8 + 2, 0, 0, sequence, 1, 1, EKF_STATUS_REPORT as u8, 0, 0];
    let mut bytes = [&header[..], &[0; EKF_STATUS_FLAGS_AT], &flags.to_le_bytes()].concat();
    bytes.extend(calculate_crc(&bytes[1..], EKF_STATUS_SEED).to_le_bytes());
    bytes
}
