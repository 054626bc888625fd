//! The controller and the MAVLink link, against a simulated autopilot, vehicle and pose feed, in simulated time.
//! Every flight also checks that the link never allocates.

use arrayvec::ArrayVec;
use dmrac_control::estimation::pose::{Fix, Pose, PoseFilter};
use dmrac_control::signal::{MultirotorInput, Situation};
use dmrac_control::status::{Order, Phase, Status};
use dmrac_control::{Command, Controller, GRAVITY, Input};
use dmrac_onboard::Configuration;
use dmrac_onboard::link::mavlink::{MavlinkConfig, Outbox, Protocol};
use dmrac_onboard::link::{Notice, Severity};
use dmrac_proto::autopilot::dialect::MavMessage;
use dmrac_proto::autopilot::{self, Firmware, MavHeader, MavlinkReader, Throttle};
use dmrac_settings::{Document, Kind};
use dmrac_sim_bridge::autopilot::{Aiding, Autopilot, Mount, Parameters};
use dmrac_sim_bridge::{Setup, Simulation};
use nalgebra::{UnitQuaternion, Vector3};

use crate::allocator::calls_in;

pub const BOTH: [Firmware; 2] = [Firmware::Px4, Firmware::ArduCopter];
pub const HOVER: f64 = 0.4;
/// The arena of the rehearsal, with its wind.
const SETUP: &str = "
    seconds = 900.0
    start = [0.0, 0.0, 0.0]
    delay = 0.01
    crash_error = 1000.0
    wind = { velocity = [3.0, 1.0, 0.0], turbulence = 0.2 }
    sensors = { position = 0.0003, velocity = 0.01, attitude = 0.002, body_rate = 0.01 }
";

/// The link's frames and notices. Both lists are allocated in advance, so that the link can be checked for allocations.
struct Outputs {
    frames: Vec<ArrayVec<u8, 280>>,
    notices: Vec<Notice>,
}

impl Outbox for Outputs {
    fn send(&mut self, frame: &[u8]) {
        self.frames.push(frame.try_into().unwrap());
    }

    fn notify(&mut self, notice: Notice) {
        self.notices.push(notice);
    }
}

/// Changes a message on its way, and returns whether it arrives.
pub type Channel = Box<dyn FnMut(&mut MavMessage) -> bool>;

/// How an autopilot differs from the usual one.
#[derive(Default)]
pub struct Variations<'a> {
    /// Parameters that differ from the safe ones.
    pub changes: &'a [(&'a str, f64)],
    /// The source of its position. By default that is the forwarded poses, if the link forwards any.
    pub aiding: Option<Aiding>,
    /// The motors' thrust curve, which it does not correct.
    pub curve: f64,
}

pub struct Rig {
    configuration: Configuration,
    simulation: Simulation,
    pub autopilot: Autopilot,
    pub protocol: Protocol,
    controller: Controller,
    filter: PoseFilter,
    fix: Option<Fix>,
    outputs: Outputs,
    from_autopilot: Vec<Vec<u8>>,
    /// These can corrupt or drop the true pose, the autopilot's messages and dmrac's messages.
    pub feed: Box<dyn FnMut(Pose) -> Option<Pose>>,
    pub downlink: Channel,
    pub uplink: Channel,
    /// Whether the daemon's process runs at all, and whether its tick does.
    pub running: bool,
    ticking: bool,
    extra_command: Option<Command>,
    /// How fast the daemon's clock runs against the autopilot's.
    pub clock_rate: f64,
    /// Every message that the link sent, with its time.
    pub sent: Vec<(f64, MavMessage)>,
    state: Option<MultirotorInput>,
    /// The situation in the last state that the link gave the controller.
    pub situation: Situation,
    /// The largest tilt since it was last set to zero, degrees.
    pub steepest: f64,
}

pub fn configuration(assignments: &[&str]) -> anyhow::Result<Configuration> {
    let mut document = Document::load(Kind::Controller, "arena")?;
    ["supervisor.mission_seconds=600"].iter().chain(assignments).try_for_each(|text| document.assign(text))?;
    Configuration::read(document)
}

fn decode(frame: &[u8]) -> (MavHeader, MavMessage) {
    autopilot::read(&mut MavlinkReader::new(frame)).unwrap().unwrap()
}

impl Rig {
    /// The preset `arena`, with these changes.
    pub fn new(firmware: Firmware, assignments: &[&str]) -> Self {
        Self::with(firmware, configuration(assignments).unwrap(), Variations::default())
    }

    pub fn with(firmware: Firmware, configuration: Configuration, variations: Variations) -> Self {
        let Variations { changes, aiding, curve } = variations;
        let mut setup: toml::Table = SETUP.parse().unwrap();
        setup.insert("quadrotor".into(), Document::load(Kind::Quadrotor, "hummingbird").unwrap().table.into());
        let mut simulation = Simulation::new(&setup.try_into::<Setup>().unwrap(), &configuration.control, 1).unwrap();
        let mut parameters = Parameters::new(firmware, HOVER, curve == 0.0);
        changes.iter().for_each(|(name, value)| parameters.set(name, *value).unwrap());
        let link = MavlinkConfig::of(&configuration.link()).unwrap();
        let mount = Mount {
            throttle: Throttle { hover: HOVER, curve },
            weight: 0.5 * GRAVITY,
            attitude_lag: link.airframe.as_ref().unwrap().attitude_lag,
            aiding: aiding.unwrap_or(if link.settings.forward_pose { Aiding::Poses } else { Aiding::Own }),
        };
        Self {
            autopilot: Autopilot::mount(parameters, mount, &mut simulation).unwrap(),
            protocol: Protocol::new(link),
            controller: Controller::new(&configuration.control, None).unwrap().0,
            configuration,
            simulation,
            filter: PoseFilter::default(),
            fix: None,
            outputs: Outputs { frames: Vec::with_capacity(1000), notices: Vec::with_capacity(1000) },
            from_autopilot: Vec::new(),
            feed: Box::new(Some),
            downlink: Box::new(|_| true),
            uplink: Box::new(|_| true),
            running: true,
            ticking: true,
            extra_command: None,
            clock_rate: 1.0,
            sent: Vec::new(),
            state: None,
            situation: Situation::default(),
            steepest: 0.0,
        }
    }

    /// The preset `arena`, and an autopilot with this parameter.
    pub fn with_parameter(firmware: Firmware, name: &str, value: f64) -> Self {
        Self::with(
            firmware,
            configuration(&[]).unwrap(),
            Variations { changes: &[(name, value)], ..Variations::default() },
        )
    }

    /// A vehicle that is flying its figure 8 at full speed.
    pub fn flying(firmware: Firmware) -> Self {
        Self::new(firmware, &[]).launched()
    }

    pub fn launched(mut self) -> Self {
        assert!(self.engage(), "{:?}", self.warnings());
        self.order(Order::Mission);
        self.until("the mission", 15.0, |rig| rig.phase() == Phase::Mission);
        self.run(6.0);
        assert_eq!(self.phase(), Phase::Mission, "{:?}", self.warnings());
        self.steepest = 0.0;
        self
    }

    /// Acts as the pilot: arms, switches to the external mode, and waits for ArduCopter's motors to start. Returns
    /// whether the autopilot accepted the switch.
    pub fn engage(&mut self) -> bool {
        self.run(3.0);
        self.autopilot.arm();
        let accepted = self.autopilot.switch(true);
        self.run(2.2);
        accepted
    }

    /// Starts another daemon in place of this one.
    pub fn restart(&mut self) {
        self.protocol = Protocol::new(MavlinkConfig::of(&self.configuration.link()).unwrap());
        self.controller = Controller::new(&self.configuration.control, None).unwrap().0;
        self.from_autopilot.clear();
        (self.running, self.ticking) = (true, true);
    }

    /// Stops the tick, and returns the seconds that the link then takes to leave.
    pub fn leave(&mut self) -> f64 {
        self.ticking = false;
        let seconds = self.until("the link to leave", 10.0, |rig| rig.protocol.leave(rig.now()));
        self.running = false;
        seconds
    }

    pub fn now(&self) -> f64 {
        self.simulation.time() * self.clock_rate
    }

    pub fn order(&mut self, order: Order) {
        self.controller.order(order);
    }

    /// Sends this as though the controller had asked for it, in place of its answer to the next state.
    pub fn send_command(&mut self, command: Command) {
        self.extra_command = Some(command);
        self.step();
    }

    pub fn status(&mut self) -> Status {
        self.controller.status()
    }

    pub fn phase(&mut self) -> Phase {
        self.status().phase
    }

    pub fn position(&self) -> Vector3<f64> {
        Vector3::from_vec(self.simulation.truth().output)
    }

    pub fn speed(&self) -> f64 {
        self.state.as_ref().map_or(0.0, |state| state.velocity.norm())
    }

    /// The distance from the controller's reference.
    pub fn error(&self) -> f64 {
        (self.position() - Vector3::from_column_slice(self.controller.reference())).norm()
    }

    pub fn notices(&self) -> &[Notice] {
        &self.outputs.notices
    }

    pub fn warnings(&self) -> Vec<String> {
        self.notices().iter().filter(|notice| notice.severity() == Severity::Warning).map(Notice::to_string).collect()
    }

    pub fn warned_of(&self, words: &str) -> bool {
        self.warnings().iter().any(|warning| warning.contains(words))
    }

    /// The setpoints of both kinds that were sent after this time.
    pub fn setpoints_after(&self, t: f64) -> impl Iterator<Item = &(f64, MavMessage)> {
        let is_setpoint = |message: &_| {
            matches!(message, MavMessage::SET_ATTITUDE_TARGET(_) | MavMessage::SET_POSITION_TARGET_LOCAL_NED(_))
        };
        self.sent.iter().filter(move |(at, message)| *at > t && is_setpoint(message))
    }

    pub fn run(&mut self, seconds: f64) {
        (0..(seconds / self.simulation.period()).round() as u32).for_each(|_| self.step());
    }

    /// Steps until `done`, and returns the seconds that this took.
    pub fn until(&mut self, what: &str, timeout: f64, mut done: impl FnMut(&mut Self) -> bool) -> f64 {
        let start = self.now();
        while !done(self) {
            assert!(
                self.now() < start + timeout,
                "timed out waiting for {what}: {:?} {:?}",
                self.status(),
                self.warnings()
            );
            self.step();
        }
        self.now() - start
    }

    pub fn step(&mut self) {
        let Some((t, Input::Multirotor(state))) = self.simulation.measure() else { unreachable!() };
        let pose = Pose { position: state.position, q_world_body: UnitQuaternion::new_normalize(state.q_world_body) };
        self.steepest = self.steepest.max((pose.q_world_body * Vector3::z()).z.acos().to_degrees());
        let now = self.now();
        self.fix = (self.feed)(pose).and_then(|pose| self.filter.update(now, pose).ok()).or(self.fix);
        self.autopilot.report(t, &state, &mut self.from_autopilot);
        if self.running {
            let frames = std::mem::take(&mut self.from_autopilot);
            let mut messages = Vec::with_capacity(frames.len());
            assert_eq!(calls_in(|| messages.extend(frames.iter().map(|frame| decode(frame)))), 0);
            messages.retain_mut(|(_, message)| (self.downlink)(message));
            let calls = calls_in(|| {
                messages.iter().for_each(|(header, message)| self.hear(*header, message));
                self.poll();
            });
            assert_eq!(calls, 0, "the real-time thread allocated at {now} s");
        }
        for frame in self.outputs.frames.drain(..) {
            let (_, mut message) = decode(&frame);
            if (self.uplink)(&mut message) {
                self.autopilot.take(&frame, &mut self.from_autopilot);
            }
            self.sent.push((now, message));
        }
        self.autopilot.fly(&state, &mut self.simulation).unwrap();
        self.simulation.advance();
        assert!(!self.simulation.is_over(), "it crashed at {now} s: {:?} {:?}", self.status(), self.warnings());
        self.state = Some(state);
    }

    pub fn hear(&mut self, header: MavHeader, message: &MavMessage) {
        self.protocol.receive(header, message, self.now(), &mut self.outputs);
        self.poll();
    }

    fn poll(&mut self) {
        let (now, fix) = (self.now(), self.fix.filter(|_| self.configuration.onboard.pose.is_some()));
        let Some((stamp, state)) = self.protocol.poll(fix, now, &mut self.outputs).filter(|_| self.ticking) else {
            return;
        };
        self.situation = state.situation;
        if let Ok(command) = self.controller.tick(stamp, &Input::Multirotor(state)).map(|output| output.command) {
            let command = self.extra_command.take().unwrap_or(command);
            self.protocol.command(&command, self.controller.status().phase, now, &mut self.outputs);
        }
    }
}

/// The preset `arena` on the autopilot's own estimate.
pub fn without_feed(firmware: Firmware, aiding: Aiding) -> Rig {
    let mut configuration = configuration(&["onboard.mavlink.forward_pose=false"]).unwrap();
    configuration.onboard.pose = None;
    Rig::with(firmware, configuration, Variations { aiding: Some(aiding), ..Variations::default() })
}
