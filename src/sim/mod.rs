//! A simulated GitHub and runner, for `demo`, tests and benchmarks.
//!
//! It follows GitHub's behaviour and shares no code with our client, so that a mistake in one cannot hide in
//! the other. All its time is tokio's, so it runs on a paused clock too.

mod api;
mod github;
pub mod runner;
mod settings;
mod shared;
mod state;
#[cfg(test)]
mod tests;
mod workflow;

pub use api::{Exchange, Request, Resource, Route, Traffic};
pub use github::GitHub;
pub use runner::Report;
pub use settings::{Behaviour, Conduct, Failure, Faults, Limits, Log, Pairing, Settings};
pub use state::{
    Conclusion, Counts, Event, JobId, JobState, Registration, RunId, RunnerId, ScriptResult, State, Status,
    Visibility,
};
pub use workflow::{Job, RUN_ID, Workflow};
