//! The format of the service's own files: eight magic bytes, a CRC-32 of all that follows, the format's version, and
//! then the content in CBOR.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: &[u8; 8] = b"DMRACSRV";
pub const FORMAT: u32 = 1;

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut body = FORMAT.to_le_bytes().to_vec();
    ciborium::into_writer(value, &mut body)?;
    Ok([MAGIC, &crc32fast::hash(&body).to_le_bytes()[..], &body].concat())
}

/// Checks that a file is intact, and returns its format version and its CBOR.
fn parts(bytes: &[u8]) -> Result<(u32, &[u8])> {
    let checked = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let (crc, body) = checked.context("it is not a file of the service")?;
    ensure!(u32::from_le_bytes(*crc) == crc32fast::hash(body), "its checksum does not match");
    let (format, cbor) = body.split_first_chunk().context("it is empty")?;
    Ok((u32::from_le_bytes(*format), cbor))
}

/// Fails for an intact file that a later release wrote. Such a file is not damaged, so it must not be renamed.
pub fn check_not_later(bytes: &[u8]) -> Result<()> {
    let format = parts(bytes).map_or(FORMAT, |(format, _)| format);
    ensure!(format <= FORMAT, "it has format version {format}, and this release reads {FORMAT}");
    Ok(())
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(ciborium::from_reader(parts(bytes)?.1)?)
}
