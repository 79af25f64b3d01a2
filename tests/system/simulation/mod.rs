//! The real daemon on a paused clock, with GitHub and a backend in memory. docs/testing.md says what
//! it shows.
//!
//! ```text
//! scenario ─ fault ─┐                 ┌─ simulated GitHub
//!                   copy ─── link ────┤
//! trial ─ referee ──┘                 └─ backend ─ cluster
//! stalls  rules
//! ```

mod ahead;
mod backend;
mod cluster;
mod copy;
mod deadlines;
mod fault;
mod limits;
mod link;
mod referee;
mod rules;
mod scenario;
mod seeds;
mod sharing;
mod stalls;
mod trial;
mod week;
mod world;
