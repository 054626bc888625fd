//! Serves any plant by the plant protocol: one JSON state in each UDP datagram, and one JSON command in reply.
//!
//! `docs/simulator.md` describes the protocol.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use dmrac_control::Input;
use dmrac_proto::plant::{self, MAX_DATAGRAM};

use super::Server;
use super::socket::Socket;
use crate::Simulation;

pub struct PlantServer {
    socket: Socket,
    /// Buffers for the two datagrams, which are reused on every tick.
    state: Vec<u8>,
    answer: Vec<u8>,
}

impl PlantServer {
    pub fn to(controller: SocketAddr) -> Result<Self> {
        Ok(Self { socket: Socket::to(controller)?, state: Vec::new(), answer: vec![0; MAX_DATAGRAM] })
    }
}

impl Server for PlantServer {
    fn exchange(&mut self, simulation: &mut Simulation, stamp: f64, input: &Input, deadline: Instant) -> Result<bool> {
        plant::encode_state(stamp, input, &mut self.state)?;
        self.socket.send(&self.state)?;
        while let Some(answer) = self.socket.receive(&mut self.answer, deadline)? {
            let (answered_stamp, command) =
                plant::decode_command(answer).context("the controller sent a malformed command")?;
            simulation.command(&command)?;
            if answered_stamp >= stamp {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
