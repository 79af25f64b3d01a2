//! Plays one scenario to its end, and checks that all comes to rest in time.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use gha_dispatcher::sim::Status;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::info;

use super::{
    copy::{Copy, Deployment, config},
    fault::Fault,
    scenario::{OUR_LABEL, POOLS, Scenario, pool_for},
    world::{REPOSITORY, Simulation, World},
};

const STEP: Duration = Duration::from_millis(500);
/// The longest stall without any fault, and after any number of them.
const USUAL_STALL: Duration = Duration::from_secs(100);
const WORST_STALL: Duration = Duration::from_secs(150);
/// How long after the last job and the last fault anything may be left.
const WORST_LITTER: Duration = Duration::from_secs(150);
/// Without any fault, how long an ended runner's workload may be.
const CLEAN_UP: Duration = Duration::from_secs(5);
/// How long a daemon may remember runners of which nothing is left.
const MEMORY: Duration = Duration::from_secs(90);

/// How long recovery took, from the end of the last fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recovery {
    /// The longest that no job of a pool started, though one was queued and the pool had room.
    pub stall: Duration,
    /// Until nothing was left, counted from the end of the last job if that was later.
    pub litter: Duration,
}

/// Also returns the log.
pub fn run(scenario: Scenario) -> (Result<Recovery, String>, String) {
    let simulation = Simulation::new(scenario);
    let outcome = simulation.runtime.block_on(play(&simulation.world));
    (outcome, simulation.world.referee.log())
}

async fn play(world: &Arc<World>) -> Result<Recovery, String> {
    let mut script = set_stage(world);
    let (mut recovery, mut stalls) = (Recovery::default(), Stalls::new());
    let (referee, longest_stall) = (&world.referee, longest_stall(&world.scenario));
    let mut last_work = Instant::now();
    loop {
        sleep(STEP).await;
        referee.verdict()?;
        while let Some(played) = script.try_join_next() {
            played.unwrap();
        }
        let stall = stalls.measure(world);
        recovery.stall = recovery.stall.max(stall);
        referee.require(stall <= longest_stall, || format!("promise 1: a job has stalled for {stall:?}"));

        if !script.is_empty() || world.calm_since().is_none() || world.github.counts().unfinished_runs > 0 {
            last_work = Instant::now();
            continue;
        }
        recovery.litter = last_work.elapsed();
        let Some(litter) = litter(world) else { break };
        referee.require(recovery.litter <= WORST_LITTER, || format!("promise 3: {litter} is left behind"));
    }

    if world.scenario.strikes.is_empty() {
        let slowest = world.cluster.state().slowest_clean_up;
        referee.require(slowest <= CLEAN_UP, || format!("promise 3: a clean-up took {slowest:?}"));
    }
    // This doubles a seed's cost.
    if world.scenario.seed.is_multiple_of(8) {
        stay_at_rest(world).await;
    }
    referee.verdict().map(|()| recovery)
}

fn set_stage(world: &Arc<World>) -> JoinSet<()> {
    world.start_daemon();
    if world.scenario.has_neighbour {
        Copy::start(world, Deployment::Theirs);
    }
    // Offline and with no workload, as an orphan of ours would be.
    let sample = config(world, Deployment::Ours).owner.sample_runner();
    world.github.register(REPOSITORY, &format!("{sample}-copy"), &["static"]);

    let mut events = world.github.events();
    tokio::spawn(async move {
        use gha_dispatcher::sim::Event::*;
        while let Some(Waiting(job) | Queued(job) | Started(job) | Finished(job)) = events.recv().await {
            info!(job = job.id, labels = ?job.labels, runner = job.runner_name, "WORLD: {:?}", job.status);
        }
    });
    let mut script = JoinSet::new();
    for run in &world.scenario.runs {
        script.spawn(world.clone().play(run.clone()));
    }
    for strike in &world.scenario.strikes {
        script.spawn(strike.play(world.clone()));
    }
    script
}

fn longest_stall(scenario: &Scenario) -> Duration {
    match &scenario.strikes[..] {
        [] => USUAL_STALL,
        [strike] => strike.fault.recovery(),
        _ => WORST_STALL,
    }
}

/// For each pool, when it last had no call to start a job, or did start one.
struct Stalls([Instant; POOLS.len()]);

impl Stalls {
    fn new() -> Self {
        Self([Instant::now(); _])
    }

    fn measure(&mut self, world: &World) -> Duration {
        let (now, calm) = (Instant::now(), world.calm_since());
        world.github.inspect(|github| {
            for (pool, since) in self.0.iter_mut().enumerate() {
                let is_on_pool = |runner| pool_for(&github.registration(runner)?.labels);
                let jobs = || github.jobs().filter(|job| pool_for(&job.labels) == Some(pool));
                let running = github.jobs().filter(|job| job.status == Status::InProgress && !job.killed);
                let running = running.filter(|job| job.runner_id.and_then(is_on_pool) == Some(pool)).count();
                let is_called_for =
                    running < world.scenario.max[pool] && jobs().any(|job| job.status == Status::Queued);
                let last_start = jobs().filter_map(|job| job.started_at).max();
                *since = calm
                    .filter(|_| is_called_for)
                    .unwrap_or(now)
                    .max(last_start.unwrap_or(*since))
                    .max(*since);
            }
        });
        self.0.iter().map(|since| now - *since).max().unwrap_or_default()
    }
}

/// Something that a daemon made and should have removed.
fn litter(world: &World) -> Option<String> {
    let made_by_a_daemon = |label: &String| label == OUR_LABEL || label == "theirs";
    let registration = world.github.inspect(|github| {
        let runner = github.registrations().find(|runner| runner.labels.iter().any(made_by_a_daemon))?;
        Some(format!("the registration of {}", runner.name))
    });
    let (state, mut shapes) = (world.cluster.state(), BTreeSet::new());
    let workload = state.workloads.iter().find(|(_, workload)| match &workload.job {
        // One failure of each shape may stay for its logs, stopped and without its secret.
        Some(job) if job.ended.is_some() && workload.jit_config.is_none() => {
            let shape = (&job.metadata.dispatcher, &job.metadata.profile.shape);
            world.scenario.strikes.is_empty() || !shapes.insert(shape)
        }
        _ => true,
    });
    registration.or(workload.map(|(runner, _)| format!("the workload of {runner}")))
}

/// With nothing to do, the daemon launches nothing, and forgets all but the failures that it keeps.
async fn stay_at_rest(world: &World) {
    // The daemon may still have a job as queued that has ended.
    sleep(MEMORY / 2).await;
    let registered = world.github.counts().registered;
    sleep(MEMORY).await;
    let (referee, records) = (&world.referee, world.referee.notes().records);
    referee
        .require(world.github.counts().registered == registered, || "a runner is launched for no job".into());
    referee.require(litter(world).is_none(), || format!("promise 3: {:?} has come back", litter(world)));
    referee.require(records <= POOLS.len(), || format!("the daemon still has {records} records"));
}

/// The row of the report under which a scenario counts.
pub fn category(scenario: &Scenario) -> Category {
    match &scenario.strikes[..] {
        [] => Category::NoFault,
        [strike] => Category::Only(strike.fault),
        _ => Category::Several,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    NoFault,
    Only(Fault),
    Several,
}
