//! Decides what to do. Nothing here does I/O or reads a clock.
//!
//! GitHub cannot tie a runner to a job: any idle runner takes any job whose labels it has. So each
//! plan matches queued jobs to runners afresh, launches for the jobs that are left over, and
//! retires the runners that are.

mod allot;
mod backoff;
mod demand;
mod fallback;
mod fleet;
mod kinds;
mod matching;
mod queue;
mod reason;
mod retire;
mod room;
mod runner;
mod snapshot;
mod update;

pub use queue::Cause;
pub use reason::{Progress, Reason};
pub use runner::{Fate, Runner};
pub use snapshot::{Duty, Snapshot};
use tokio::time::Instant;
pub use update::{Launched, Outcome};

use self::{fallback::Router, fleet::Fleet, queue::Queue, room::Room};
use crate::{
    config::Config,
    model::{BackendKind, Fit, JobId, RegistrationId, RunnerId, Wants},
};

#[derive(Debug, Default)]
pub struct Plan {
    pub launches: Vec<(Cause, Fit)>,
    pub actions: Vec<(RunnerId, Action)>,
    /// Why each queued job is still queued.
    pub waits: Vec<(JobId, Reason)>,
    /// The runners that no job needs.
    pub spare: Vec<RunnerId>,
    /// Those that no job needs yet, and that are kept for one to come: warm, or started ahead.
    pub on_hand: Vec<(RunnerId, Cause)>,
    pub wants: Wants,
}

/// What is to be done about a runner that is going.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Records that the runner is to go, and why.
    Retire(Fate),
    Call(Step),
    /// Drops the record of a runner of which nothing is left.
    Forget,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Deregister(RegistrationId),
    /// Ends the workload and deletes its secrets, but keeps its logs.
    Stop(BackendKind),
    Remove(BackendKind),
}

/// Once [committed](Snapshot::commit), a plan asks for no further launch and repeats no action.
pub fn plan(config: &Config, snapshot: &Snapshot, now: Instant) -> Plan {
    let (mut plan, mut room) = (Plan::default(), Room::new(config, snapshot, now));
    let fleet = Fleet::survey(snapshot, &mut room);
    let router = Router { config, snapshot, now };
    let queue = Queue::new(&router, &fleet);
    demand::serve(&queue, &fleet, &router, room, &mut plan);
    retire::review(config, snapshot, fleet, &queue.kinds, now, &mut plan);
    plan
}

#[cfg(test)]
mod tests;
