//! The project's words as types. This module imports nothing else of ours.

mod container;
mod cron;
mod event;
mod finding;
mod identity;
mod job;
mod label;
mod lane;
mod pool;
mod secret;
mod size;
mod task;
mod units;
mod warm;
mod workload;

pub use container::*;
pub use cron::*;
pub use event::*;
pub use finding::*;
pub use identity::*;
pub use job::*;
pub use label::*;
pub use lane::*;
pub use pool::*;
pub use secret::*;
pub use size::*;
pub use task::*;
pub use units::*;
pub use warm::*;
pub use workload::*;
