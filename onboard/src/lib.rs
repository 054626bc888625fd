//! The part of dmrac that runs on the vehicle.
//!
//! | Module | Job |
//! |---|---|
//! | [`realtime`] | The control loop. One *tick* turns one state into one command. |
//! | [`background`] | Everything that may allocate or wait: managing models, talking to the training service, and taking orders |
//! | [`link`] | The protocols over which states arrive and commands leave |
//! | `mocap` | Motion-capture feeds |
//! | [`log`] | Recording a flight, reading it and replaying it |
//! | [`configuration`] | Reading and checking a controller's file |
//! | [`daemon`] | Gives the control loop and the background work a thread each, and lands the vehicle before it stops |
//! | [`probe`] | Checks a link or a feed before a flight |
//!
//! # Embedding
//!
//! [`ControlLoop`] and [`ModelManager`] open no socket, start no thread and need no async runtime. They share only
//! wait-free queues, so a program can run them on two threads, as the daemon does, or call them in turn, as a
//! simulation does. The program connects the manager to a learner with plain values: [`Event::Sample`] goes out, and
//! an [`Offer`] comes back.
//!
//! ```
//! use dmrac_control::Input;
//! use dmrac_onboard::{Configuration, ControlLoop, Event, controller_and_manager};
//! use dmrac_settings::{Document, Kind};
//!
//! let config = Configuration::read(Document::load(Kind::Controller, "wing-rock")?)?.control;
//! let (controller, mut manager) = controller_and_manager(&config, None)?;
//! let (mut control_loop, _handle) = ControlLoop::new(controller);
//!
//! // The plant is a double integrator with a constant disturbance, which the controller is not told about.
//! let (period, disturbance) = (0.01, 1.5);
//! let (mut angle, mut rate, mut samples) = (0.0, 0.0, Vec::new());
//! for tick in 0..1000 {
//!     let state = Input::Vector { x: [angle, rate].into_iter().collect(), r: Some([0.5].into_iter().collect()) };
//!     let command = control_loop.tick(f64::from(tick) * period, &state).expect("the state is valid");
//!     rate += (command.values()[0] + disturbance) * period;
//!     angle += rate * period;
//!
//!     // A learner would train on these samples, and pass each model file to `manager.offer`.
//!     manager.poll(|event| {
//!         if let Event::Sample(sample) = event {
//!             samples.push(sample.clone());
//!         }
//!     });
//! }
//! assert!((angle - 0.5).abs() < 0.02 && samples.len() > 100);
//! # anyhow::Ok(())
//! ```

pub mod background;
pub mod configuration;
pub mod daemon;
pub mod link;
pub mod log;
mod mocap;
pub mod probe;
pub mod realtime;
mod source_clock;

pub use background::{
    Decision, Event, ModelManager, Offer, Opinion, Outcome, Uplink, Verdict, controller_and_manager,
    controller_and_manager_with_backlog,
};
pub use configuration::{Configuration, Settings};
pub use realtime::{ControlLoop, LoopHandle, QueuedController, Record};
