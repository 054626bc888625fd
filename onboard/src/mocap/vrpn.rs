//! A VRPN client, which reconnects by itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dmrac_proto::address::{Feed, is_passing};
use dmrac_proto::vrpn::{COOKIE, Decoder};

use super::source::{ObjectReport, Source};
use crate::source_clock::now;

/// The longest wait for data, and the pause before each attempt to reconnect.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
/// Ample for a server on the local network.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// After this many seconds of silence the client reconnects, because TCP may never report that the server has gone.
const SILENCE_TIMEOUT: f64 = 2.0;

pub(super) struct Vrpn {
    feed: Feed,
    connection: Option<(TcpStream, Decoder)>,
    last_data_at: f64,
}

impl Vrpn {
    pub fn new(feed: &Feed) -> Self {
        Self { feed: feed.clone(), connection: None, last_data_at: 0.0 }
    }

    fn connect(&mut self) -> Result<(TcpStream, Decoder)> {
        let mut stream = TcpStream::connect_timeout(&self.feed.address, CONNECT_TIMEOUT)?;
        stream.set_read_timeout(Some(READ_TIMEOUT))?;
        stream.write_all(COOKIE)?;
        self.last_data_at = now();
        Ok((stream, Decoder::default()))
    }

    fn read(&mut self, on_object: &mut dyn FnMut(ObjectReport)) -> Result<()> {
        let (mut stream, mut decoder) = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let mut bytes = [0; 4096];
        match stream.read(&mut bytes) {
            Ok(0) => bail!("the server closed the connection"),
            Ok(len) => {
                self.last_data_at = now();
                decoder.feed(&bytes[..len], |report| {
                    // A server may report a body that it has lost as being at the origin, with no rotation.
                    let pose = report.pose.filter(|pose| *pose != Default::default());
                    on_object(ObjectReport {
                        name: report.sender,
                        wanted: report.sender == self.feed.object,
                        t: Some(report.t),
                        pose,
                    });
                })?;
            }
            Err(error) if is_passing(&error) => {
                ensure!(now() - self.last_data_at < SILENCE_TIMEOUT, "the server sends nothing");
            }
            Err(error) => return Err(error.into()),
        }
        self.connection = Some((stream, decoder));
        Ok(())
    }
}

impl Source for Vrpn {
    fn poll(&mut self, on_object: &mut dyn FnMut(ObjectReport)) -> Result<()> {
        self.read(on_object).inspect_err(|_| std::thread::sleep(READ_TIMEOUT))
    }
}
