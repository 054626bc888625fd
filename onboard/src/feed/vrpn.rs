//! A VRPN client that connects again by itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dmrac_proto::address::{Feed, is_passing};
use dmrac_proto::vrpn::{COOKIE, Decoder};

use super::{Sighting, Source};
use crate::source_clock::now;

const WAIT: Duration = Duration::from_millis(50);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// A connection that is silent for this many seconds may be dead without knowing it.
const SILENCE: f64 = 2.0;

pub(super) struct Vrpn {
    feed: Feed,
    connection: Option<(TcpStream, Decoder)>,
    heard: f64,
}

impl Vrpn {
    pub fn new(feed: &Feed) -> Self {
        Self { feed: feed.clone(), connection: None, heard: 0.0 }
    }

    fn connect(&mut self) -> Result<(TcpStream, Decoder)> {
        let mut stream = TcpStream::connect_timeout(&self.feed.address, CONNECT_TIMEOUT)?;
        stream.set_read_timeout(Some(WAIT))?;
        stream.write_all(COOKIE)?;
        self.heard = now();
        Ok((stream, Decoder::default()))
    }

    fn read(&mut self, seen: &mut dyn FnMut(Sighting)) -> Result<()> {
        let (mut stream, mut decoder) = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let mut bytes = [0; 4096];
        match stream.read(&mut bytes) {
            Ok(0) => bail!("the server closed the connection"),
            Ok(len) => {
                self.heard = now();
                decoder.feed(&bytes[..len], |report| {
                    // A lost body may be sent at the origin, unturned.
                    let pose = report.pose.filter(|pose| *pose != Default::default());
                    seen(Sighting {
                        name: report.sender,
                        wanted: report.sender == self.feed.object,
                        t: Some(report.t),
                        pose,
                    });
                })?;
            }
            Err(error) if is_passing(&error) => {
                ensure!(now() - self.heard < SILENCE, "the server sends nothing");
            }
            Err(error) => return Err(error.into()),
        }
        self.connection = Some((stream, decoder));
        Ok(())
    }
}

impl Source for Vrpn {
    fn poll(&mut self, seen: &mut dyn FnMut(Sighting)) -> Result<()> {
        self.read(seen).inspect_err(|_| std::thread::sleep(WAIT))
    }
}
