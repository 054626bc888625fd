//! A simulated motion-capture system. It publishes every multirotor's pose as a Vicon stream, by VRPN, or both.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;

use anyhow::{Context, Result};
use dmrac_control::Input;
use dmrac_control::estimation::pose::Pose;
use dmrac_proto::{vicon, vrpn};
use nalgebra::UnitQuaternion;

use super::socket::Socket;

pub struct MotionCapture {
    names: Vec<String>,
    vicon: Option<Socket>,
    vrpn: Option<TcpListener>,
    clients: Mutex<Vec<TcpStream>>,
}

impl MotionCapture {
    /// `names` are the vehicles' names. The Vicon stream is sent to `vicon`, and the VRPN server listens on `vrpn`.
    pub fn new(names: Vec<String>, vicon: Option<SocketAddr>, vrpn: Option<SocketAddr>) -> Result<Self> {
        let listen = |address| {
            let listener =
                TcpListener::bind(address).with_context(|| format!("the VRPN server cannot listen on {address}"))?;
            anyhow::Ok(listener.set_nonblocking(true).map(|()| listener)?)
        };
        Ok(Self {
            names,
            vicon: vicon.map(Socket::to).transpose()?,
            vrpn: vrpn.map(listen).transpose()?,
            clients: Mutex::default(),
        })
    }

    /// Publishes the pose of the vehicle `names[vehicle]`. A VRPN client that does not keep up is disconnected.
    pub fn publish(&self, vehicle: usize, frame: u32, t: f64, input: &Input) {
        let Input::Multirotor(state) = input else { return };
        let pose = Pose { position: state.position, q_world_body: UnitQuaternion::new_normalize(state.q_world_body) };
        self.vicon.as_ref().map(|socket| socket.send(&vicon::encode(frame, &self.names[vehicle], &pose)));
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
