//! The deadlines and the back-off, one fault at a time.

use std::time::Duration;

use gha_dispatcher::{
    model::{BackendKind, BackendReport, Metadata, Observed, Phase, RegistrationId},
    plan::{Action, Fate, Plan, Snapshot},
    sim::{Conclusion, Conduct, Failure, Job, Route, State},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    copy::{Deployment, config},
    fault::Fault,
    rules::Sharing,
    scenario::{START_TIMEOUT, Scenario},
    world::{REPOSITORY, Simulation, World},
};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl World {
    pub fn queue(&self, job: Job) {
        self.github.queue(REPOSITORY, job);
    }

    pub async fn within(&self, deadline: Duration, what: &str, condition: impl FnMut(&State) -> bool) {
        let outcome = timeout(deadline, self.github.wait_until(condition)).await;
        assert!(outcome.is_ok(), "not within {deadline:?}: {what}");
    }

    /// The registrations, beside the one that is not ours, and the workloads.
    pub fn parts(&self) -> (usize, usize) {
        (self.github.counts().registrations - 1, self.cluster.state().workloads.len())
    }

    fn launches(&self) -> Vec<Instant> {
        let requests = self.github.traffic().requests.into_iter();
        requests
            .filter(|request| request.route == Route::GenerateJitConfig)
            .map(|request| request.at)
            .collect()
    }

    fn logs(&self, text: &str) -> bool {
        self.referee.log().contains(text)
    }

    fn set_conduct(&self, label: &str, conduct: Conduct) {
        self.github.faults(|faults| faults.runners.extend([(label.into(), conduct.into())]));
    }
}

#[test]
fn all_of_a_runner_goes_within_5_s_of_its_end() {
    for takes in [0, 1, 20] {
        Simulation::test(Scenario::quiet(), async |world| {
            world.start_daemon();
            world.queue(Job::new("build", ["ci"]).takes(seconds(takes)).matrix(3));
            world.within(seconds(30), "the jobs end", |github| github.counts().succeeded == 3).await;
            sleep(seconds(5)).await;
            assert_eq!((world.parts(), world.launches().len()), ((0, 0), 3));
        });
    }
}

#[test]
fn a_runner_that_took_a_job_as_it_was_retired_goes_within_5_s_of_its_end_too() {
    Simulation::test(Scenario { idle_timeout: seconds(5), ..Scenario::quiet() }, async |world| {
        // So it seems idle when GitHub has long given it the job.
        world.github.faults(|faults| faults.stale_busy = seconds(600));
        world.start_daemon();
        let run = world.github.queue(REPOSITORY, Job::new("first", ["ci"]));
        world.within(seconds(5), "a runner is made", |github| github.counts().registered == 2).await;
        world.github.cancel(run);
        sleep(seconds(4)).await;
        world.github.fail(Failure::lasting(seconds(600)).on(Route::ListJobs));
        world.queue(Job::new("second", ["ci"]).endless());
        world.within(seconds(15), "it is retired", |_| world.logs("Deregistered(Busy)")).await;
        world.github.finish(world.github.job("second").unwrap().id, Conclusion::Success);
        sleep(seconds(5)).await;
        assert!(world.cluster.state().workloads.values().all(|workload| workload.jit_config.is_none()));
    });
}

#[test]
fn what_a_crash_left_at_any_step_goes_within_8_s_of_start_up() {
    Simulation::test(Scenario::quiet(), async |world| {
        let config = config(world, Deployment::Ours);
        let profile = config.pools.fit(&["ci"].iter().collect()).unwrap().profile();
        for (has_registration, has_secret, has_job) in [
            (true, false, false),
            (true, true, false),
            (false, true, false),
            (false, true, true),
            (false, false, true),
        ] {
            let runner = config.owner.new_runner();
            if has_registration {
                world.github.register(REPOSITORY, runner.as_str(), &["ci"]);
            }
            if has_secret {
                world.cluster.put_secret(&runner, Deployment::Ours, "spent".into());
            }
            if has_job {
                let (dispatcher, profile) = (config.name.clone(), profile.clone());
                let metadata = Metadata { dispatcher, profile, registration: RegistrationId(1) };
                world.cluster.put_job(world, &runner, Deployment::Ours, metadata);
            }
        }
        sleep(seconds(1)).await;
        assert_eq!(world.parts(), (2, 4));
        world.start_daemon();
        // The rest of the time is for a machine that is slow to start us.
        sleep(seconds(5)).await;
        assert_eq!(world.parts(), (0, 1), "all but the runner that hangs without a registration");
        sleep(seconds(2)).await;
        assert_eq!(world.parts(), (0, 0));
    });
}

#[test]
fn a_registration_whose_reply_was_lost_goes_within_8_s() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.start_daemon();
        sleep(seconds(10)).await;
        world.github.faults(|faults| faults.lose_registration_replies = 1);
        world.queue(Job::new("build", ["ci"]).endless());
        world.within(seconds(5), "a registration is made", |github| github.counts().registered == 2).await;
        sleep(seconds(8)).await;
        assert_eq!((world.github.counts().running, world.parts(), world.launches().len()), (1, (1, 1), 2));
    });
}

#[test]
fn a_failing_shape_is_probed_ever_more_slowly_until_one_success() {
    for conduct in [Conduct::Exits(0), Conduct::VersionRefused] {
        Simulation::test(Scenario::quiet(), async |world| {
            world.set_conduct("big", conduct);
            world.start_daemon();
            world.queue(Job::new("build", ["big"]).endless());
            sleep(seconds(300)).await;
            let gaps: Vec<_> = world.launches().windows(2).map(|pair| pair[1] - pair[0]).collect();
            assert_eq!(gaps.len(), 11, "{gaps:?}");
            // The rest of a gap is the runner's short life, and the reading of GitHub after it.
            for (gap, delay) in gaps.iter().zip([0, 0, 1, 2, 4, 8, 16, 32, 60, 60, 60]) {
                assert!((seconds(delay)..seconds(delay + 2)).contains(gap), "{gaps:?}");
            }
            assert_eq!(world.logs("GitHub refuses this version"), conduct == Conduct::VersionRefused);

            world.queue(Job::new("other", ["ci"]));
            world
                .within(seconds(4), "another shape is served", |github| github.counts().succeeded == 1)
                .await;

            world.queue(Job::new("more", ["big"]).endless().matrix(5));
            world.set_conduct("big", Conduct::Works);
            world.within(seconds(62), "a probe succeeds", |github| github.counts().running > 0).await;
            world.within(seconds(4), "the rest follow at once", |github| github.counts().running == 6).await;
        });
    }
}

#[test]
fn a_warm_probe_that_stays_online_ends_the_back_off() {
    let sharing = Sharing { warm: 1, ..Sharing::default() };
    Simulation::test(Scenario { sharing, ..Scenario::quiet() }, async |world| {
        world.set_conduct("ci", Conduct::Exits(0));
        world.start_daemon();
        sleep(seconds(20)).await;
        world.set_conduct("ci", Conduct::Works);
        sleep(seconds(60)).await;
        world.queue(Job::new("too special for it", ["ci", "run=1"]));
        world.within(seconds(4), "the job runs", |github| github.counts().succeeded == 1).await;
    });
}

#[test]
fn failures_are_counted_while_github_removes_no_registration() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.set_conduct("ci", Conduct::Exits(0));
        world.github.fail(Failure::lasting(seconds(600)).on(Route::DeleteRunner));
        world.start_daemon();
        world.queue(Job::new("build", ["ci"]));
        sleep(seconds(60)).await;
        assert_eq!(world.launches().len(), 8);
    });
}

#[test]
fn a_404_from_a_token_without_access_ends_no_busy_runner() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.github.configure(|settings| settings.runner.boot = seconds(5));
        world.start_daemon();
        world.queue(Job::new("build", ["ci"]).takes(seconds(120)));
        sleep(seconds(4)).await;
        // The runner misses its start deadline only as far as we can tell.
        world.begin(Fault::LostAccess);
        sleep(2 * START_TIMEOUT).await;
        world.github.fail(Failure::lasting(seconds(30)).on(Route::ListJobs));
        world.github.fail(Failure::lasting(seconds(30)).on(Route::ListRunners));
        world.end(Fault::LostAccess);
        world.within(seconds(120), "the job ends", |github| github.counts().succeeded == 1).await;
    });
}

#[test]
fn a_runner_that_is_retired_during_its_launch_is_not_taken_for_removed() {
    Simulation::test(Scenario::quiet(), async |world| {
        let (config, now) = (config(world, Deployment::Ours), Instant::now());
        let (mut snapshot, runner) = (Snapshot::new(now), config.owner.new_runner());
        snapshot.begin_launch(runner.clone(), &config.pools.fit(&["ci"].iter().collect()).unwrap(), now);
        let actions = vec![(runner.clone(), Action::Retire(Fate::Unneeded))];
        snapshot.commit(&Plan { actions, ..Plan::default() }, now);
        let observed = Observed { runner: runner.clone(), metadata: None, phase: Phase::Running, node: None };
        snapshot.hear_backend(BackendKind::Process, BackendReport::Changed(observed), now);
        assert_eq!(snapshot.runners[&runner].phase(), Some(&Phase::Running));
    });
}

#[test]
fn the_start_deadline_runs_from_placement() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.begin(Fault::NoRoom);
        world.begin(Fault::NeverStarts);
        world.start_daemon();
        world.queue(Job::new("build", ["ci"]));
        sleep(5 * START_TIMEOUT).await;
        assert!(world.logs("is waiting for room: memory is exhausted"));
        world.end(Fault::NoRoom);
        sleep(START_TIMEOUT - seconds(1)).await;
        assert_eq!(world.launches().len(), 1);
        world.end(Fault::NeverStarts);
        world
            .within(seconds(4), "another runner takes the job", |github| github.counts().succeeded == 1)
            .await;
        assert!(world.logs("not online within 20s: pulling the image"));
    });
}

#[test]
fn a_runner_that_hangs_after_its_job_frees_its_room_whatever_the_idle_timeout() {
    let scenario = Scenario { idle_timeout: seconds(3600), max: [1, 1], ..Scenario::quiet() };
    Simulation::test(scenario, async |world| {
        world.set_conduct("ci", Conduct::HangsAfterJob);
        world.start_daemon();
        world.queue(Job::new("build", ["ci"]).takes(seconds(5)).matrix(2));
        world.within(seconds(50), "both jobs run", |github| github.counts().succeeded == 2).await;
    });
}

#[test]
fn jobs_that_come_and_go_between_two_polls_are_not_failures() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.start_daemon();
        for _ in 0..40 {
            world.queue(Job::new("build", ["ci"]).matrix(2));
            sleep(Duration::from_millis(700)).await;
        }
        world.within(seconds(10), "all jobs run", |github| github.counts().succeeded == 80).await;
        sleep(seconds(40)).await;
        assert!(!world.logs("a runner failed"));
        assert_eq!(world.parts(), (0, 0));
    });
}

#[test]
fn a_launch_that_lost_its_reply_and_took_a_job_has_not_failed() {
    Simulation::test(Scenario::quiet(), async |world| {
        world.cluster.state().loses_a_launch_reply = true;
        world.start_daemon();
        world.queue(Job::new("build", ["ci"]).takes(seconds(60)));
        sleep(seconds(70)).await;
        assert_eq!((world.github.counts().succeeded, world.parts()), (1, (0, 0)));
        assert_eq!(world.github.traffic().calls(Route::DeleteRunner), 0);
    });
}
