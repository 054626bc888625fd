//! The bytes of a MAVLink link, over UDP, TCP or a serial port. Reads time out, and a lost connection is made again.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_proto::address::{Transport, any_port, is_passing};

const WAIT: Duration = Duration::from_millis(10);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);

trait Stream: Read + Write + Send {
    fn answer_last_sender(&mut self) {}
}

impl Stream for TcpStream {}
impl Stream for Box<dyn serialport::SerialPort> {}

impl Stream for Udp {
    fn answer_last_sender(&mut self) {
        self.peer = self.last_sender.or(self.peer);
    }
}

/// Datagrams as a stream.
struct Udp {
    socket: UdpSocket,
    peer: Option<SocketAddr>,
    last_sender: Option<SocketAddr>,
    datagram: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl Read for Udp {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let (len, sender) = self.socket.recv_from(&mut self.datagram)?;
            (self.unread, self.last_sender) = (0..len, Some(sender));
        }
        let len = (&self.datagram[self.unread.clone()]).read(out)?;
        self.unread.start += len;
        Ok(len)
    }
}

impl Write for Udp {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.peer.map_or(Ok(bytes.len()), |peer| self.socket.send_to(bytes, peer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Port {
    transport: Transport,
    stream: Option<Box<dyn Stream>>,
}

/// A port 0 in `transport` becomes the one that was given.
fn connect(transport: &mut Transport) -> io::Result<Box<dyn Stream>> {
    let udp = |address, peer| {
        let socket = UdpSocket::bind::<SocketAddr>(address)?;
        socket.set_read_timeout(Some(WAIT))?;
        io::Result::Ok(Udp {
            socket,
            peer,
            last_sender: None,
            datagram: vec![0; dmrac_proto::plant::MAX_DATAGRAM],
            unread: 0..0,
        })
    };
    Ok(match transport {
        Transport::UdpListen(address) => {
            let udp = udp(*address, None)?;
            *address = udp.socket.local_addr()?;
            Box::new(udp)
        }
        Transport::UdpSend(peer) => Box::new(udp(any_port(*peer), Some(*peer))?),
        Transport::Tcp(address) => {
            let stream = TcpStream::connect_timeout(address, CONNECT_TIMEOUT)?;
            stream
                .set_nodelay(true)
                .and(stream.set_read_timeout(Some(WAIT)))
                .and(stream.set_write_timeout(Some(WAIT)))?;
            Box::new(stream)
        }
        Transport::Serial { path, baud } => Box::new(serialport::new(path.as_str(), *baud).timeout(WAIT).open()?),
    })
}

impl Port {
    pub fn open(transport: &Transport) -> Result<Self> {
        let mut port = Self { transport: transport.clone(), stream: None };
        port.stream = Some(connect(&mut port.transport).with_context(|| format!("cannot open {}", port.url()))?);
        Ok(port)
    }

    pub fn url(&self) -> String {
        match &self.transport {
            Transport::UdpListen(address) => format!("mavlink://{address}"),
            Transport::UdpSend(address) => format!("mavlink://udpout:{address}"),
            Transport::Tcp(address) => format!("mavlink://tcp:{address}"),
            Transport::Serial { path, baud } => format!("mavlink://serial:{path}:{baud}"),
        }
    }

    /// Over UDP, from now on sends to whoever sent what was last read.
    pub fn answer_last_sender(&mut self) {
        self.stream.iter_mut().for_each(|stream| stream.answer_last_sender());
    }

    /// What cannot be sent at once is lost, like any other frame on the way.
    pub fn send(&mut self, frame: &[u8]) {
        self.stream.as_mut().map(|stream| stream.write_all(frame));
    }
}

impl Read for Port {
    /// Every failure is a time-out, and the next read tries again.
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let result = match &mut self.stream {
            Some(stream) => stream.read(out),
            None => connect(&mut self.transport)
                .map(|stream| self.stream = Some(stream))
                .and(Err(ErrorKind::TimedOut.into())),
        };
        match result {
            Ok(len) if len > 0 => return Ok(len),
            Err(error) if is_passing(&error) && self.stream.is_some() => {}
            _ => {
                self.stream = None;
                std::thread::sleep(WAIT);
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}
