//! Gives each claim a runner, a launch, or a reason for neither.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashSet;
use tokio::time::Instant;

use super::{
    Action, Fate, Plan, Progress, Reason, Runner, Snapshot,
    allot::allot,
    fallback::Router,
    fleet::{Candidate, Fleet},
    queue::{Cause, Claim, Queue},
    room::Room,
};
use crate::model::{Label, Profile, Resource, RunnerId};

/// How long a runner that was started ahead outlasts its forecast. A matrix's legs are delivered one by one.
const AHEAD_GRACE: Duration = Duration::from_secs(2);

pub fn serve(queue: &Queue, fleet: &Fleet, router: &Router, mut room: Room, plan: &mut Plan) {
    let &Router { snapshot, now, .. } = router;
    let mut candidates = &fleet.candidates[..];
    if snapshot.is_draining() {
        plan.spare.extend(std::mem::take(&mut candidates).iter().map(|candidate| candidate.id.clone()));
    }
    let (verdicts, launches) = allot(queue, candidates, router, &mut room);
    plan.launches = launches;

    let mut causes: Vec<Option<Cause>> = vec![None; candidates.len()];
    for (&Claim { cause, kind, .. }, verdict) in queue.claims.iter().zip(verdicts) {
        let reason = match verdict.map(|at| (at, candidates.get(at))) {
            Ok((at, Some(Candidate { id, runner, progress, .. }))) => {
                causes[at] = Some(cause);
                match router.replace(runner, progress, &queue.kinds[kind], &mut room) {
                    None => Reason::Runner(id.clone(), progress.clone()),
                    Some(replacement) => {
                        plan.actions.push((id.clone(), Action::Retire(Fate::Unplaced)));
                        replacement
                            .map(|fit| plan.launches.push((cause, fit)))
                            .err()
                            .unwrap_or(Reason::Launching)
                    }
                }
            }
            Ok((_, None)) => Reason::Launching,
            Err(reason) => reason,
        };
        if let Cause::Job(job) = cause {
            plan.waits.push((job, reason));
        }
    }
    plan.waits.extend(queue.held.iter().map(|job| (*job, Reason::Held)));

    for (Candidate { id, progress, .. }, cause) in candidates.iter().zip(&causes) {
        let has_job = matches!(cause, Some(Cause::Job(_)));
        plan.wants.registrations |=
            *progress == Progress::Booting || (has_job && *progress == Progress::Idle);
        match cause {
            _ if *progress == Progress::Unconfirmed => {}
            None => plan.spare.push(id.clone()),
            Some(cause @ (Cause::Warm | Cause::Ahead(_))) => {
                plan.on_hand.push((id.clone(), *cause));
            }
            Some(Cause::Job(_)) => {}
        }
    }
    make_room(snapshot, fleet, &room, plan);
    call_off(snapshot, now, plan);
}

/// Retires the runners whose expected jobs will not come, without the wait of `idle_timeout`.
fn call_off(snapshot: &Snapshot, now: Instant, plan: &mut Plan) {
    let decided: HashSet<RunnerId> = plan.actions.iter().map(|(id, _)| id.clone()).collect();
    for id in plan.spare.iter().filter(|id| snapshot.ahead.contains_key(id) && !decided.contains(id)) {
        if snapshot.runners[id].spare.is_some_and(|since| now >= since + AHEAD_GRACE) {
            plan.actions.push((id.clone(), Action::Retire(Fate::Unneeded)));
        }
    }
}

/// A cap or a limit that jobs are waiting on.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Bottleneck<'a> {
    Pool(&'a str),
    Choice(&'a str, &'a Label),
    Limit(Resource),
}

/// Retires runners that have no job to wait for, one for each job that waits for their room.
fn make_room(snapshot: &Snapshot, fleet: &Fleet, room: &Room, plan: &mut Plan) {
    let mut waiting: BTreeMap<Bottleneck, usize> = BTreeMap::new();
    for (_, reason) in &plan.waits {
        let bottleneck = match reason {
            Reason::PoolFull { pool, .. } => Bottleneck::Pool(pool),
            Reason::ChoiceFull { pool, pick, .. } => Bottleneck::Choice(pool, pick),
            Reason::LimitReached(resource) | Reason::Reserved(resource) => Bottleneck::Limit(*resource),
            _ => continue,
        };
        *waiting.entry(bottleneck).or_default() += 1;
    }
    let mut helps = |runner: &Runner| {
        let Some(Profile { shape, size, .. }) = &runner.profile else { return false };
        let relieved =
            waiting.iter_mut().filter(|(_, jobs)| **jobs > 0).find(|(bottleneck, _)| match bottleneck {
                Bottleneck::Pool(pool) => **pool == *shape.pool,
                Bottleneck::Choice(pool, pick) => **pool == *shape.pool && shape.picks.contains(pick),
                Bottleneck::Limit(resource) => {
                    size[*resource] > 0 && room.shared_use(&shape.pool)[*resource] > 0
                }
            });
        relieved.map(|(_, jobs)| *jobs -= 1).is_some()
    };
    // Room that is being freed already needs no second runner to give way.
    for (_, runner) in fleet.going.iter().filter(|(_, runner)| runner.takes_room()) {
        helps(runner);
    }
    for id in plan.spare.iter().rev().chain(plan.on_hand.iter().rev().map(|(id, _)| id)) {
        if helps(&snapshot.runners[id]) {
            plan.actions.push((id.clone(), Action::Retire(Fate::Unneeded)));
        }
    }
}
