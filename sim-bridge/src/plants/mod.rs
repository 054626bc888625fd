//! The simulated plants, one in each folder.
//!
//! To add a plant:
//!
//! 1. Make a folder here. Its name is also the name of the plant's table in a scenario.
//! 2. In it, implement [`PlantKind`](crate::plant::PlantKind) for the table, and [`Plant`](crate::plant::Plant) for the
//!    running plant. `linear/mod.rs` is the shorter example. If a `[linear]` controller will fly the plant,
//!    [`TrueReference`](crate::parts::reference_model::TrueReference) gives it the reference and the score.
//! 3. Add its `mod` line and its line in the list below.
//!
//! `dmrac sim`, `sim-bridge`, `compare`, `tune`, `check` and the reports then accept it.

pub(crate) mod linear;
pub(crate) mod quadrotor;

/// Passes the list of plants to another macro. Each line is a folder and the type of its table.
macro_rules! with_every_plant {
    ($receiver:ident) => {
        $receiver! {
            quadrotor::Airframe,
            linear::Parameters,
        }
    };
}
pub(crate) use with_every_plant;
