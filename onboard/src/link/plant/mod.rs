//! The plant protocol: each state arrives as one UDP datagram of JSON, and its command goes back to the sender.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_control::signal::StateForm;
use dmrac_control::status::Status;
use dmrac_control::{Command, Dropped, Input};
use dmrac_proto::address::{DEFAULT_LINK, plant_address};
use dmrac_proto::plant::{self, MAX_DATAGRAM, StateDecoder};
use rtrb::Producer;

use super::interface::{Link, LinkConfig, LinkKind, Received};
use super::notice::Notice;
use crate::mocap::PoseFeed;
use crate::source_clock::now;

pub(super) const KIND: LinkKind = LinkKind {
    scheme: "udp",
    example: DEFAULT_LINK,
    has_autopilot: false,
    check_table: None,
    check: |config| plant_address(config.url).context("onboard.link").map(drop),
    open: |config, feed, notices| Ok(Box::new(PlantLink::bind(config, feed, notices)?)),
};

/// The longest wait for a state. It only bounds how late an idle daemon notices a request to stop.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
/// A new flight starts when a state comes from a new address with an earlier `t`, but only once the old address has
/// been silent for this many seconds. Otherwise a stray sender could reset the controller in flight.
const RESTART_SILENCE: f64 = 0.3;
/// More than the longest reply, so that encoding one never allocates.
const REPLY_BYTES: usize = 2048;

struct PlantLink {
    socket: UdpSocket,
    address: SocketAddr,
    decode: StateDecoder,
    feed: Option<PoseFeed>,
    /// The last datagram is the first `datagram_len` bytes of this buffer, and came from `sender`.
    datagram: Vec<u8>,
    datagram_len: usize,
    sender: SocketAddr,
    /// Whether the next call of `receive` returns the last datagram again.
    repeat_datagram: bool,
    reply: Vec<u8>,
    /// Where the last command went, and when.
    last_reply: Option<(SocketAddr, f64)>,
    notices: Producer<Notice>,
}

impl PlantLink {
    fn bind(config: &LinkConfig, feed: Option<PoseFeed>, notices: Producer<Notice>) -> Result<Self> {
        let address = plant_address(config.url)?;
        let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on udp://{address}"))?;
        socket.set_read_timeout(Some(READ_TIMEOUT))?;
        let vehicle = config.control.map(|control| control.vehicle()).transpose()?;
        let decode = match vehicle.map_or(StateForm::Multirotor, |vehicle| vehicle.state_form()) {
            StateForm::Multirotor => plant::decode_multirotor_state,
            StateForm::Vector => plant::decode_linear_state,
        };
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            decode,
            feed,
            datagram: vec![0; MAX_DATAGRAM],
            datagram_len: 0,
            sender: address,
            repeat_datagram: false,
            reply: Vec::with_capacity(REPLY_BYTES),
            last_reply: None,
            notices,
        })
    }
}

impl Link for PlantLink {
    fn url(&self) -> String {
        format!("udp://{}", self.address)
    }

    fn receive(&mut self) -> Received {
        if !std::mem::take(&mut self.repeat_datagram) {
            let Ok(received) = self.socket.recv_from(&mut self.datagram) else { return Received::Nothing };
            (self.datagram_len, self.sender) = received;
            plant::blank_non_finite(&mut self.datagram[..self.datagram_len]);
        }
        match (self.decode)(&self.datagram[..self.datagram_len]) {
            Ok((stamp, mut input)) => {
                let has_pose = match (&mut self.feed, &mut input) {
                    (Some(feed), Input::Multirotor(state)) => feed.apply_to(state, now()),
                    _ => true,
                };
                if has_pose { Received::State(stamp, input) } else { Received::Nothing }
            }
            Err(error) => {
                self.notices.push(Notice::ParseError(error)).ok();
                Received::Dropped(Dropped::Malformed)
            }
        }
    }

    fn send(&mut self, stamp: f64, command: &Command, status: Status) {
        // A failure to send is treated like a lost datagram: the next state gets a new command.
        if plant::encode_command(stamp, command, status, &mut self.reply).is_ok() {
            self.socket.send_to(&self.reply, self.sender).ok();
        }
        self.last_reply = Some((self.sender, now()));
    }

    fn begins_new_flight(&mut self) -> bool {
        let is_replaced =
            |(plant, sent_at): &mut (SocketAddr, f64)| *plant != self.sender && now() - *sent_at > RESTART_SILENCE;
        self.repeat_datagram = self.last_reply.take_if(is_replaced).is_some();
        self.repeat_datagram
    }
}
