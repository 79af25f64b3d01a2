//! A simulated GitHub and runner, for `demo`, tests and benchmarks.
//!
//! It follows GitHub's behaviour and shares no code with our client, so that a mistake in one cannot hide in
//! the other. All its time is tokio's, so it runs on a paused clock too.

mod api;
mod faults;
mod github;
mod quirks;
pub mod runner;
mod settings;
mod shared;
mod state;
#[cfg(test)]
mod tests;
mod webhooks;
mod workflow;

pub use api::{App, Exchange, Request, Resource, Route, Traffic};
pub use faults::{Failure, Faults, ScaleSetFaults, WebhookFaults};
pub use github::GitHub;
pub use quirks::{Quirks, ScaleSetQuirks, ScaleSetStatuses, WebhookQuirks};
pub use runner::Report;
pub use settings::{AppSettings, Behaviour, Conduct, Limits, Log, Pairing, Settings};
pub use state::{
    Conclusion, Counts, Event, JobId, JobState, Registration, RunId, RunnerId, ScaleSet, ScriptResult, State,
    Status, TokenKind, Visibility,
};
pub use webhooks::{Deliveries, Webhook};
pub use workflow::{Job, RUN_ID, Workflow};
