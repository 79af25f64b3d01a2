//! Measures how long a job that could start does not.

use std::{collections::HashMap, time::Duration};

use gha_dispatcher::sim::{JobState, State, Status};
use tokio::time::Instant;

use super::{
    fault::Fault,
    rules::Shape,
    scenario::{Scenario, Source},
    world::World,
};

/// When each shape last had no call to start a job, or did start one.
pub struct Stalls {
    shapes: [Instant; Shape::ALL.len()],
    /// The same for the big pool, as the fallback of a small one that has no place.
    fallback: Instant,
    /// Every runner so far, by name.
    runners: HashMap<String, Shape>,
}

impl Stalls {
    pub fn new() -> Self {
        Self { shapes: [Instant::now(); _], fallback: Instant::now(), runners: HashMap::new() }
    }

    /// Returns the longest that is going on, counted from the end of the last fault.
    pub fn check(&mut self, world: &World) -> Duration {
        let (now, calm, scenario) = (Instant::now(), world.calm_since(), &world.scenario);
        let Scenario { sharing, strikes, max, .. } = scenario;
        // A job whose pool is at its `max` waits, and nothing else is to hold it back.
        let must_fall_back = sharing.has_fallback
            && (strikes.len(), max[0] > 2, sharing.makes_rivals()) == (1, true, false)
            && world.suffers(Fault::NoRoomInOnePool);
        for (runner, workload) in &world.cluster.state().workloads {
            let shape = workload.job.as_ref().map(|job| Shape::of_ours(&job.metadata.profile.labels));
            self.runners.extend(shape.map(|shape| (runner.to_string(), shape)));
        }
        world.github.inspect(|github| {
            let queue = Queue::new(scenario, github, &self.runners);
            for (shape, since) in Shape::ALL.into_iter().zip(&mut self.shapes) {
                let is_called_for = queue.queued.contains(&shape) && queue.has_room(shape);
                *since = queue.last_start(shape, calm.filter(|_| is_called_for).unwrap_or(now).max(*since));
            }
            let is_plain = |job: &JobState| job.status == Status::Queued && job.labels.len() == 1;
            let is_called_for = must_fall_back
                && queue.has_room(Shape::Big)
                && github.jobs().any(|job| is_plain(job) && Shape::of(&job.labels).is_some());
            self.fallback = queue.last_start(Shape::Big, if is_called_for { self.fallback } else { now });
        });

        let stall = self.shapes.iter().map(|since| now - *since).max().unwrap_or_default();
        let (referee, diversion) = (&world.referee, now - self.fallback);
        referee.require(stall <= longest(strikes.len(), scenario.source), || {
            format!("promise 1: a job has stalled for {stall:?}")
        });
        referee.require(diversion <= longest(0, scenario.source), || {
            format!("promise 1: a job has not fallen back in {diversion:?}")
        });
        stall
    }
}

fn longest(faults: usize, source: Source) -> Duration {
    Duration::from_secs(match (faults, source) {
        // GitHub sends no delivery for some approvals, which leaves them to the sweep.
        (0, Source::Webhook) => 40,
        (0, _) => 15,
        // The longest back-off or the time between two listings of the backend, and a start deadline.
        (1, _) => 100,
        _ => 150,
    })
}

/// Our jobs, as GitHub has them.
struct Queue<'a> {
    scenario: &'a Scenario,
    github: &'a State,
    runners: &'a HashMap<String, Shape>,
    queued: Vec<Shape>,
    /// The runners that jobs take up.
    busy: Vec<Shape>,
    /// With those whose runner has died, until GitHub gives up on them.
    running: usize,
}

impl<'a> Queue<'a> {
    fn new(scenario: &'a Scenario, github: &'a State, runners: &'a HashMap<String, Shape>) -> Self {
        let with = |status| github.jobs().filter(move |job| job.status == status);
        // A job whose runner died still takes up a scale set's capacity.
        let busy = with(Status::InProgress).filter(|job| !job.killed || scenario.source == Source::ScaleSet);
        Self {
            scenario,
            github,
            runners,
            queued: with(Status::Queued).filter_map(|job| Shape::of(&job.labels)).collect(),
            busy: busy.filter_map(|job| Shape::of(&github.registration(job.runner_id?)?.labels)).collect(),
            running: with(Status::InProgress).filter(|job| Shape::of(&job.labels).is_some()).count(),
        }
    }

    fn has_room(&self, shape: Shape) -> bool {
        let Scenario { sharing, max, .. } = self.scenario;
        let with = |shape| [&self.busy[..], &[shape]].concat();
        let is_reserved =
            shape == Shape::Big && self.busy.iter().filter(|it| **it == shape).count() < sharing.reserve;
        // Room may be saved up for a job that comes first.
        let fit_limits = self.queued.iter().all(|other| sharing.excess(&with(*other)).is_none());
        (is_reserved || fit_limits)
            && sharing.passed_cap(*max, shape, &with(shape)).is_none()
            && sharing.per_repository.is_none_or(|most| self.running < most)
    }

    /// When a job last started that may rightly have gone before one of `shape`, if that was after `since`.
    fn last_start(&self, shape: Shape, since: Instant) -> Instant {
        let sharing = &self.scenario.sharing;
        let is_rival = |other: Shape| sharing.makes_rivals() || other.pool() == shape.pool();
        // GitHub can give each runner that we launch for a job to a smaller one.
        let took_its_runner =
            |job: &JobState| job.runner_name.as_ref().and_then(|name| self.runners.get(name)) == Some(&shape);
        let rivals = self
            .github
            .jobs()
            .filter(|job| Shape::of(&job.labels).is_some_and(is_rival) || took_its_runner(job));
        rivals.filter_map(|job| job.started_at).fold(since, Instant::max)
    }
}
