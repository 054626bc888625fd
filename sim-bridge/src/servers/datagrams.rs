//! The plant protocol.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use dmrac_control::Input;
use dmrac_proto::plant::{self, MAX_DATAGRAM};

use super::{Face, Wire};
use crate::Simulation;

pub struct PlantServer {
    wire: Wire,
    state: Vec<u8>,
    answer: Vec<u8>,
}

impl PlantServer {
    pub fn to(controller: SocketAddr) -> Result<Self> {
        Ok(Self { wire: Wire::to(controller)?, state: Vec::new(), answer: vec![0; MAX_DATAGRAM] })
    }
}

impl Face for PlantServer {
    fn exchange(&mut self, simulation: &mut Simulation, stamp: f64, input: &Input, deadline: Instant) -> Result<bool> {
        plant::encode_state(stamp, input, &mut self.state)?;
        self.wire.send(&self.state)?;
        while let Some(answer) = self.wire.receive(&mut self.answer, deadline)? {
            let (answered, command) = plant::decode_command(answer).context("a command is malformed")?;
            simulation.command(&command)?;
            if answered >= stamp {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
