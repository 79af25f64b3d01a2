//! The rules for sharing a cluster that a seed turns on, and what they allow. The sums are our own, so
//! that a mistake in the planner's cannot hide.

use std::cmp::Reverse;

use gha_dispatcher::{
    model::{JobId, JobStatus, Labels},
    plan::{Action, Cause, Fate, Plan, Reason, Snapshot},
};

use super::scenario::{OUR_LABEL, POOLS};

/// The keys of `[limits]`, each with what follows its number.
const RESOURCES: [(&str, &str); 3] = [("runners", ""), ("cpu", ""), ("memory", " GiB")];

/// The shapes of the usual pools.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Small,
    /// A choice in the small pool.
    Large,
    Big,
}

impl Shape {
    pub const ALL: [Self; 3] = [Self::Small, Self::Large, Self::Big];

    /// That of a runner with these labels, or that which we launch for a job that asks for them.
    pub fn of(labels: &[String]) -> Option<Self> {
        let has = |label: &str| labels.iter().any(|own| own.eq_ignore_ascii_case(label));
        ((has(OUR_LABEL) || has("small")) && !has("unoffered")).then(|| Self::by(has))
    }

    pub fn of_ours(labels: &Labels) -> Self {
        // A job that a scale set has not named has only the label `@POOL/HASH`.
        Self::by(|label| labels.iter().any(|own| own.as_str().split(['@', '/']).any(|word| word == label)))
    }

    fn by(has: impl Fn(&str) -> bool) -> Self {
        match () {
            () if has("big") => Self::Big,
            () if has("large") => Self::Large,
            () => Self::Small,
        }
    }

    /// An index into [`POOLS`].
    pub fn pool(self) -> usize {
        (self == Self::Big).into()
    }

    /// Of each of [`RESOURCES`].
    fn size(self) -> [usize; 3] {
        [[1, 1, 1], [1, 3, 2], [1, 2, 3]][self as usize]
    }

    pub fn keys(self) -> [String; 2] {
        [1, 2].map(|resource| key(resource, self.size()[resource]))
    }
}

fn key(resource: usize, amount: usize) -> String {
    match RESOURCES[resource] {
        (name, "") => format!("{name} = {amount}"),
        (name, unit) => format!("{name} = '{amount}{unit}'"),
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    /// In the small pool.
    pub warm: usize,
    /// On both pools together, for each of [`RESOURCES`].
    pub limits: [Option<usize>; 3],
    pub most_large: Option<usize>,
    pub per_repository: Option<usize>,
    /// Of the big pool, as is its priority.
    pub reserve: usize,
    pub priority: i32,
    /// From the small pool to the big one.
    pub has_fallback: bool,
}

impl Sharing {
    pub fn limits_table(&self) -> String {
        let totals = self.limits.iter().enumerate().filter_map(|(at, limit)| Some(key(at, (*limit)?)));
        let keys =
            Vec::from_iter(totals.chain(self.per_repository.map(|it| format!("per_repository = {it}"))));
        if keys.is_empty() { String::new() } else { format!("[limits]\n{}", keys.join("\n")) }
    }

    pub fn has_limits(&self) -> bool {
        self.limits.iter().any(Option::is_some)
    }

    /// Whether a job of one pool can keep one of the other waiting.
    pub fn makes_rivals(&self) -> bool {
        self.has_limits() || self.per_repository.is_some()
    }

    /// The resource of which these runners take more than the limit, or some of another pool's reserve.
    pub fn excess(&self, runners: &[Shape]) -> Option<&'static str> {
        let unused = self.reserve.saturating_sub(runners.iter().filter(|it| **it == Shape::Big).count());
        let taken = |at: usize| runners.iter().map(|shape| shape.size()[at]).sum::<usize>();
        let is_passed =
            |at: &usize| self.limits[*at].is_some_and(|it| taken(*at) + unused * Shape::Big.size()[*at] > it);
        (0..RESOURCES.len()).find(is_passed).map(|at| RESOURCES[at].0)
    }

    /// The cap on `shape` or its pool that these runners pass. `max` is for each of [`POOLS`].
    pub fn passed_cap(&self, max: [usize; 2], shape: Shape, runners: &[Shape]) -> Option<&'static str> {
        let count = |counts: &dyn Fn(Shape) -> bool| runners.iter().filter(|it| counts(**it)).count();
        let is_pool_over = count(&|other| other.pool() == shape.pool()) > max[shape.pool()];
        let is_choice_over =
            shape == Shape::Large && self.most_large.is_some_and(|most| count(&|it| it == shape) > most);
        is_pool_over.then_some(POOLS[shape.pool()]).or(is_choice_over.then_some("large"))
    }

    /// How `plan` breaks the rules that say which jobs get a runner, if it does.
    pub fn breach(&self, snapshot: &Snapshot, plan: &Plan) -> Option<String> {
        let withdraws = plan.actions.iter().any(|(_, action)| *action == Action::Retire(Fate::Unplaced));
        let shape_of = |job: &JobId| Shape::of_ours(&snapshot.jobs[job].labels);
        let rank = |job: &JobId| {
            (Reverse(if shape_of(job) == Shape::Big { self.priority } else { 0 }), snapshot.jobs[job].created)
        };
        for (cause, fit) in &plan.launches {
            let Cause::Job(job) = cause else { continue };
            let shape = Shape::of_ours(&fit.labels);
            if !self.has_fallback && (withdraws || shape != shape_of(job)) {
                return Some(format!("job {job} falls back, though its pool has no fallback"));
            }
            // A replacement takes the place of a runner that came in its turn.
            if withdraws {
                continue;
            }
            // Jobs that a scale set has not named count as a repository of their own.
            let is_fellow = |other: &JobId| snapshot.jobs[other].repository == snapshot.jobs[job].repository;
            let waits = || plan.waits.iter().filter(|(other, _)| is_fellow(other));
            // The runner for one job can be counted on for another, whose own kind it is.
            let had_its_turn = |other| plan.launches.iter().any(|(cause, _)| *cause == Cause::Job(other));
            let passed = waits().find(|(other, why)| {
                why.limit().is_some() && rank(other) < rank(job) && !had_its_turn(*other)
            });
            if let Some((other, _)) = passed.filter(|_| shape != Shape::Big || self.reserve == 0) {
                return Some(format!("job {job} takes room for which job {other} comes first"));
            }
            let running = snapshot
                .jobs
                .values()
                .filter(|it| it.status == JobStatus::Running && it.runner.is_some() && is_fellow(&it.id));
            let served = waits().filter(|(_, why)| matches!(why, Reason::Launching | Reason::Runner(..)));
            // An idle runner takes a job whatever the limit, and so may one that is launched to be idle.
            let idle = plan.launches.iter().filter(|(cause, _)| *cause == Cause::Warm).count();
            let runners = (running.count() + served.count()).saturating_sub(idle);
            if self.per_repository.is_some_and(|most| runners > most) {
                return Some(format!("job {job} gives its repository {runners} runners, past its limit"));
            }
        }
        None
    }
}
