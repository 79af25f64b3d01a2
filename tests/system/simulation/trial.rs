//! Plays one scenario to its end, and checks that all comes to rest in time.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::info;

use super::{
    cluster::Workload,
    copy::{Copy, Deployment, config},
    fault::Fault,
    rules::Shape,
    scenario::{OUR_LABEL, POOLS, Scenario, Source},
    stalls::Stalls,
    world::{REPOSITORY, Simulation, World},
};

const STEP: Duration = Duration::from_millis(500);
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
    let referee = &world.referee;
    let mut last_work = Instant::now();
    loop {
        sleep(STEP).await;
        referee.verdict()?;
        while let Some(played) = script.try_join_next() {
            played.unwrap();
        }
        recovery.stall = recovery.stall.max(stalls.check(world));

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
    // This triples a seed's cost.
    if world.scenario.seed.is_multiple_of(16) {
        stay_at_rest(world).await;
    }
    referee.verdict().map(|()| recovery)
}

fn set_stage(world: &Arc<World>) -> JoinSet<()> {
    world.start_daemon();
    if world.scenario.source == Source::Webhook {
        world.add_webhook();
    }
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

/// The runners that may stay, since they are as many as the small pool keeps warm.
fn warm_runners(world: &World) -> Vec<String> {
    let is_warm = |workload: &Workload| {
        let is_small = workload.job.as_ref().is_some_and(|job| *job.metadata.profile.shape.pool == *POOLS[0]);
        workload.deployment == Deployment::Ours && workload.is_live() && is_small
    };
    let state = world.cluster.state();
    let warm = state.workloads.iter().filter(|(_, workload)| is_warm(workload));
    warm.map(|(runner, _)| runner.to_string()).take(world.scenario.sharing.warm).collect()
}

/// Something that a daemon made and should have removed.
fn litter(world: &World) -> Option<String> {
    let warm = warm_runners(world);
    let made_by_a_daemon = |label: &String| label == OUR_LABEL || label == "theirs";
    let registration = world.github.inspect(|github| {
        let runner = github
            .registrations()
            .filter(|runner| !warm.contains(&runner.name))
            .find(|runner| runner.labels.iter().any(made_by_a_daemon))?;
        Some(format!("the registration of {}", runner.name))
    });
    let (state, mut shapes) = (world.cluster.state(), BTreeSet::new());
    let workload = state.workloads.iter().filter(|(runner, _)| !warm.contains(&runner.to_string())).find(
        |(_, workload)| match &workload.job {
            // One failure of each shape may stay for its logs, stopped and without its secret.
            Some(job) if job.ended.is_some() && workload.jit_config.is_none() => {
                let shape = (&job.metadata.dispatcher, &job.metadata.profile.shape);
                world.scenario.strikes.is_empty() || !shapes.insert(shape)
            }
            _ => true,
        },
    );
    registration.or(workload.map(|(runner, _)| format!("the workload of {runner}")))
}

/// With nothing to do, the daemon launches nothing, and forgets all but the failures that it keeps.
async fn stay_at_rest(world: &World) {
    // The daemon may still have a job as queued that has ended.
    sleep(MEMORY).await;
    let registered = world.github.counts().registered;
    sleep(MEMORY).await;
    let (referee, records) = (&world.referee, world.referee.notes().records);
    referee
        .require(world.github.counts().registered == registered, || "a runner is launched for no job".into());
    referee.require(litter(world).is_none(), || format!("promise 3: {:?} has come back", litter(world)));
    let warm = world.scenario.sharing.warm;
    referee.require(warm_runners(world).len() == warm, || "a warm runner is missing".into());
    referee.require(records <= Shape::ALL.len() + warm, || format!("the daemon still has {records} records"));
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
