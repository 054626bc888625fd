//! A simulated autopilot over UDP, with a pilot who arms it and gives it to the controller.
//!
//! The pilot acts two seconds after the controller appears, once the autopilot has a position, and arms again if the
//! autopilot disarms before the take-off.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, bail};
use dmrac_control::Input;

use super::{Face, Wire};
use crate::Simulation;
use crate::autopilot::Autopilot;

const PILOT_SECONDS: f64 = 2.0;

pub struct Piloted {
    wire: Wire,
    autopilot: Autopilot,
    /// When the controller was first heard.
    met: Option<f64>,
}

impl Piloted {
    pub fn to(controller: SocketAddr, autopilot: Autopilot) -> Result<Self> {
        Ok(Self { wire: Wire::to(controller)?, autopilot, met: None })
    }
}

impl Face for Piloted {
    fn exchange(&mut self, simulation: &mut Simulation, t: f64, input: &Input, deadline: Instant) -> Result<bool> {
        let Input::Multirotor(state) = input else { bail!("only a quadrotor has an autopilot") };
        let autopilot = &mut self.autopilot;
        let ready = self.met.is_some_and(|met| t >= met + PILOT_SECONDS) && autopilot.has_position();
        if ready && !autopilot.has_flown() && autopilot.switch(true) {
            autopilot.arm();
        }
        let (mut frames, mut buffer, mut commanded) = (Vec::new(), [0; 2048], false);
        autopilot.report(t, state, &mut frames);
        loop {
            frames.drain(..).try_for_each(|frame| self.wire.send(&frame))?;
            let Some(datagram) = self.wire.receive(&mut buffer, if commanded { Instant::now() } else { deadline })?
            else {
                break;
            };
            self.met.get_or_insert(t);
            commanded |= autopilot.take(datagram, &mut frames);
        }
        autopilot.fly(state, simulation)?;
        // A command is owed only while the controller is being followed.
        Ok(commanded || (self.met.is_some() && !(autopilot.is_armed() && autopilot.is_in_our_mode())))
    }
}
