//! A UDP socket that is connected to one controller.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset};
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::Result;
use dmrac_proto::address::{any_port, is_passing};

/// A socket's time-out is accurate only to a few milliseconds, so a wait that is shorter than this polls instead.
const SHORTEST_BLOCKING_WAIT: Duration = Duration::from_millis(100);
/// During a longer wait, the deadline is checked this often.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
/// The pause between polls. It is shorter than one tick at the highest rate that a scenario allows, 2 kHz.
const POLL_PERIOD: Duration = Duration::from_micros(200);

/// The controller may start later than the simulator, so it is not an error if nobody is listening yet.
pub(super) struct Socket(UdpSocket);

impl Socket {
    pub fn to(controller: SocketAddr) -> Result<Self> {
        let socket = UdpSocket::bind(any_port(controller))?;
        socket.connect(controller)?;
        Ok(Self(socket))
    }

    pub fn send(&self, datagram: &[u8]) -> Result<()> {
        Ok(tolerate_absence(self.0.send(datagram)).map(drop)?)
    }

    /// The next datagram, or `None` if none has come by the `deadline`.
    pub fn receive<'a>(&self, buffer: &'a mut [u8], deadline: Instant) -> Result<Option<&'a [u8]>> {
        self.0.set_nonblocking(deadline < Instant::now() + SHORTEST_BLOCKING_WAIT)?;
        self.0.set_read_timeout(Some(READ_TIMEOUT))?;
        loop {
            let is_last_try = Instant::now() >= deadline;
            match tolerate_absence(self.0.recv(buffer))? {
                Some(len) => return Ok(Some(&buffer[..len])),
                None if is_last_try => return Ok(None),
                None => std::thread::sleep(POLL_PERIOD),
            }
        }
    }
}

/// Turns a time-out or a refused connection into `None`.
fn tolerate_absence(result: std::io::Result<usize>) -> std::io::Result<Option<usize>> {
    match result {
        Err(error) if is_passing(&error) || [ConnectionRefused, ConnectionReset].contains(&error.kind()) => Ok(None),
        other => other.map(Some),
    }
}
