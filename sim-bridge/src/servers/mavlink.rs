//! Serves a simulated autopilot by MAVLink over UDP.
//!
//! A simulated pilot arms the autopilot and switches it to the mode that follows the controller. If the autopilot
//! disarms itself before the take-off, the pilot arms it again.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, bail};
use dmrac_control::Input;

use super::Server;
use super::socket::Socket;
use crate::Simulation;
use crate::autopilot::Autopilot;

/// The pilot waits this long after the controller's first message, s, which leaves time for the pre-flight check. The
/// pilot also waits until the autopilot has a position.
const PILOT_DELAY: f64 = 2.0;

pub struct MavlinkServer {
    socket: Socket,
    autopilot: Autopilot,
    /// The time of the controller's first message, s.
    first_heard: Option<f64>,
}

impl MavlinkServer {
    pub fn to(controller: SocketAddr, autopilot: Autopilot) -> Result<Self> {
        Ok(Self { socket: Socket::to(controller)?, autopilot, first_heard: None })
    }
}

impl Server for MavlinkServer {
    fn exchange(&mut self, simulation: &mut Simulation, t: f64, input: &Input, deadline: Instant) -> Result<bool> {
        let Input::Multirotor(state) = input else { bail!("only a multirotor can have a simulated autopilot") };
        let autopilot = &mut self.autopilot;
        let pilot_is_ready = self.first_heard.is_some_and(|first| t >= first + PILOT_DELAY) && autopilot.has_position();
        if pilot_is_ready && !autopilot.has_flown() && autopilot.switch(true) {
            autopilot.arm();
        }
        let (mut frames, mut buffer, mut got_setpoint) = (Vec::new(), [0; 2048], false);
        autopilot.report(t, state, &mut frames);
        loop {
            frames.drain(..).try_for_each(|frame| self.socket.send(&frame))?;
            // After the setpoint, read what is already waiting but wait for no more.
            let deadline = if got_setpoint { Instant::now() } else { deadline };
            let Some(datagram) = self.socket.receive(&mut buffer, deadline)? else { break };
            self.first_heard.get_or_insert(t);
            got_setpoint |= autopilot.take(datagram, &mut frames);
        }
        autopilot.fly(state, simulation)?;
        // A missing setpoint counts as late only while the autopilot is following the controller.
        let is_following = autopilot.is_armed() && autopilot.is_in_our_mode();
        Ok(got_setpoint || (self.first_heard.is_some() && !is_following))
    }
}
