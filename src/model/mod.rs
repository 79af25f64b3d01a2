//! The project's words as types. This module imports nothing else of ours.

mod container;
mod event;
mod finding;
mod identity;
mod job;
mod label;
mod lane;
mod pool;
mod secret;
mod size;
mod units;
mod warm;
mod workload;

pub use container::*;
pub use event::*;
pub use finding::*;
pub use identity::*;
pub use job::*;
pub use label::*;
pub use lane::*;
pub use pool::*;
pub use secret::*;
pub use size::*;
pub use units::*;
pub use warm::*;
pub use workload::*;
