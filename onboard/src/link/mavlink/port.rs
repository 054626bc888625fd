//! Carries a MAVLink link's bytes over UDP, TCP or a serial port. Reads time out, and a lost connection is reopened.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_proto::address::{Transport, any_port, is_passing};

/// The longest that a read or a write may block. The protocol must be polled this often to send its own setpoints.
const IO_TIMEOUT: Duration = Duration::from_millis(10);
/// Connecting blocks the real-time thread, so it is given up soon and tried again.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(100);

trait Stream: Read + Write + Send {
    fn reply_to_last_sender(&mut self) {}
}

impl Stream for TcpStream {}
impl Stream for Box<dyn serialport::SerialPort> {}

impl Stream for Udp {
    fn reply_to_last_sender(&mut self) {
        self.peer = self.last_sender.or(self.peer);
    }
}

/// Presents UDP datagrams as a stream of bytes.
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

/// If `transport` has port 0, it is changed to the port that the system chose, so that reopening keeps that port.
fn connect(transport: &mut Transport) -> io::Result<Box<dyn Stream>> {
    let udp = |address, peer| {
        let socket = UdpSocket::bind::<SocketAddr>(address)?;
        socket.set_read_timeout(Some(IO_TIMEOUT))?;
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
                .and(stream.set_read_timeout(Some(IO_TIMEOUT)))
                .and(stream.set_write_timeout(Some(IO_TIMEOUT)))?;
            Box::new(stream)
        }
        Transport::Serial { path, baud } => Box::new(serialport::new(path.as_str(), *baud).timeout(IO_TIMEOUT).open()?),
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

    /// Over UDP, directs all later frames to the sender of the last datagram.
    pub fn reply_to_last_sender(&mut self) {
        self.stream.iter_mut().for_each(|stream| stream.reply_to_last_sender());
    }

    /// A frame that cannot be sent at once is dropped, as if it had been lost on the way.
    pub fn send(&mut self, frame: &[u8]) {
        self.stream.as_mut().map(|stream| stream.write_all(frame));
    }
}

impl Read for Port {
    /// Every failure is reported as a time-out, and the next read tries again.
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
                std::thread::sleep(IO_TIMEOUT);
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}
