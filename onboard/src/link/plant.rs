//! The plant protocol: a datagram in, a datagram out.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use dmrac_control::signal::StateForm;
use dmrac_control::status::Status;
use dmrac_control::{Command, Dropped, Input};
use dmrac_proto::plant::{self, MAX_DATAGRAM, StateDecoder};
use rtrb::Producer;

use super::{Link, Notice, Received};
use crate::feed::Follower;
use crate::source_clock::now;

const WAIT: Duration = Duration::from_millis(50);
/// After this many seconds of silence, another sender whose time has gone back is a simulator that was started again.
const RESTART_SILENCE: f64 = 0.3;

pub(super) struct Plant {
    socket: UdpSocket,
    address: SocketAddr,
    decode: StateDecoder,
    feed: Option<Follower>,
    state: Vec<u8>,
    answer: Vec<u8>,
    /// The length and sender of the last datagram, and whether to give it again.
    last: (usize, SocketAddr),
    again: bool,
    /// Who got the last command, and when.
    answered: Option<(SocketAddr, f64)>,
    notices: Producer<Notice>,
}

impl Plant {
    pub fn bind(
        address: SocketAddr,
        form: StateForm,
        feed: Option<Follower>,
        notices: Producer<Notice>,
    ) -> Result<Self> {
        let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on udp://{address}"))?;
        socket.set_read_timeout(Some(WAIT))?;
        let decode = match form {
            StateForm::Multirotor => plant::decode_multirotor_state,
            StateForm::Vector => plant::decode_linear_state,
        };
        let (address, state, answer) = (socket.local_addr()?, vec![0; MAX_DATAGRAM], Vec::with_capacity(2048));
        Ok(Self {
            socket,
            address,
            decode,
            feed,
            state,
            answer,
            last: (0, address),
            again: false,
            answered: None,
            notices,
        })
    }
}

impl Link for Plant {
    fn url(&self) -> String {
        format!("udp://{}", self.address)
    }

    fn receive(&mut self) -> Received {
        if !std::mem::take(&mut self.again) {
            let Ok(datagram) = self.socket.recv_from(&mut self.state) else { return Received::Nothing };
            self.last = datagram;
            plant::blank_non_finite(&mut self.state[..self.last.0]);
        }
        match (self.decode)(&self.state[..self.last.0]) {
            Ok((stamp, mut input)) => {
                let placed = match (&mut self.feed, &mut input) {
                    (Some(feed), Input::Multirotor(state)) => feed.overrule(state, now()),
                    _ => true,
                };
                if placed { Received::State(stamp, input) } else { Received::Nothing }
            }
            Err(error) => {
                self.notices.push(Notice::Unreadable(error)).ok();
                Received::Dropped(Dropped::Malformed)
            }
        }
    }

    fn send(&mut self, stamp: f64, command: &Command, status: Status) {
        // A command that cannot be sent is as good as lost on the way, and the next state gets a new one.
        if plant::encode_command(stamp, command, status, &mut self.answer).is_ok() {
            self.socket.send_to(&self.answer, self.last.1).ok();
        }
        self.answered = Some((self.last.1, now()));
    }

    fn restarts(&mut self) -> bool {
        self.again =
            self.answered.take_if(|(plant, at)| *plant != self.last.1 && now() - *at > RESTART_SILENCE).is_some();
        self.again
    }
}
