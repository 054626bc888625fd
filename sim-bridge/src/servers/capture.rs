//! A motion-capture system that sees every simulated vehicle: a Vicon stream, a VRPN server, or both.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;

use anyhow::{Context, Result};
use dmrac_control::Input;
use dmrac_control::estimation::pose::Pose;
use dmrac_proto::{vicon, vrpn};
use nalgebra::UnitQuaternion;

use super::Wire;

pub struct Capture {
    names: Vec<String>,
    vicon: Option<Wire>,
    vrpn: Option<TcpListener>,
    clients: Mutex<Vec<TcpStream>>,
}

impl Capture {
    /// It sends to `vicon` and listens on `vrpn`.
    pub fn new(names: Vec<String>, vicon: Option<SocketAddr>, vrpn: Option<SocketAddr>) -> Result<Self> {
        let listen = |address| {
            let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
            anyhow::Ok(listener.set_nonblocking(true).map(|()| listener)?)
        };
        Ok(Self {
            names,
            vicon: vicon.map(Wire::to).transpose()?,
            vrpn: vrpn.map(listen).transpose()?,
            clients: Mutex::default(),
        })
    }

    /// Publishes the pose of the vehicle at this index of the names. A client that does not keep up is dropped.
    pub fn publish(&self, vehicle: usize, frame: u32, t: f64, input: &Input) {
        let Input::Multirotor(state) = input else { return };
        let pose = Pose { position: state.position, q_world_body: UnitQuaternion::new_normalize(state.q_world_body) };
        self.vicon.as_ref().map(|wire| wire.send(&vicon::encode(frame, &self.names[vehicle], &pose)));
        if let (Some(listener), Ok(mut clients)) = (&self.vrpn, self.clients.lock()) {
            let greet = |(mut client, _): (TcpStream, _)| {
                client.set_nodelay(true).and(client.set_nonblocking(true))?;
                client.write_all(&vrpn::encode_greeting(self.names.iter().map(String::as_str))).map(|()| client)
            };
            clients.extend(listener.accept().and_then(greet));
            clients.retain_mut(|client| client.write_all(&vrpn::encode_pose(t, vehicle, &pose)).is_ok());
        }
    }
}
