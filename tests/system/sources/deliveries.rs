//! Deliveries that are lost, repeated, late or out of order.

use std::time::Duration;

use gha_dispatcher::sim::{
    Conclusion, Pairing, Quirks, Route, Settings, Status, WebhookFaults, WebhookQuirks, Workflow,
};
use tokio::time::sleep;

use super::{LATENCY, REPOSITORY, Rehearsal, Source, Stage, WEBHOOK, job};
use crate::support::eventually;

const SECOND: Duration = Duration::from_secs(1);

/// A third are lost, and half of the rest come again later.
fn unreliable(repeat_after: Duration) -> WebhookFaults {
    WebhookFaults {
        loss: 1.0 / 3.0,
        repetition: 0.5,
        repeat_after,
        jitter: SECOND,
        ..WebhookFaults::default()
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_webhook_is_a_note_and_no_problem_until_it_delivers() {
    for (keys, expected) in [(WEBHOOK, &["deliveries_missing"][..]), ("", &[])] {
        let rehearsal = Rehearsal::new(REPOSITORY, keys);
        let queue = |jobs, loss| {
            rehearsal.github.faults(|faults| faults.webhooks.loss = loss);
            (0..jobs).for_each(|_| _ = rehearsal.github.queue(REPOSITORY, job("build")));
        };
        let notes = async || {
            // Also puts GitHub's clock far ahead of the real one, however slowly this runs.
            sleep(900 * SECOND).await;
            let report = rehearsal.controls.desk.ask(|view| view.report(0)).await.unwrap();
            assert_eq!(report.problems, []);
            Vec::from_iter(report.notes.into_iter().map(|note| note.code))
        };
        queue(5, 1.0);
        rehearsal.start().await;
        assert_eq!(notes().await, [""; 0], "these were queued before the start");
        queue(2, 1.0);
        assert_eq!(notes().await, [""; 0], "two may just be lost");
        queue(1, 1.0);
        assert_eq!(notes().await, expected);
        queue(5, 0.0);
        assert_eq!(notes().await, [""; 0]);
        queue(2, 1.0);
        assert_eq!(notes().await, [""; 0], "the count has begun anew");
        rehearsal.succeed_within(1, 15).await;
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn jobs_whose_delivery_is_lost_still_run() {
    let stage = Stage::new(Source::Webhook).await;
    let _dispatcher = stage.start().await;
    stage.github.faults(|faults| faults.webhooks.lose_next = 3);
    for _ in 0..10 {
        stage.github.queue(REPOSITORY, job("build"));
    }
    stage.ends_clean(10).await;
    assert_eq!(stage.github.traffic().deliveries.lost, 3);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn an_older_waiting_does_not_undo_an_approval() {
    let stage = Stage::new(Source::Webhook).await;
    let _dispatcher = stage.start().await;
    stage.github.faults(|faults| (faults.webhooks.delay, faults.hold_assignment) = (2 * SECOND, true));
    let run = stage.github.queue(REPOSITORY, job("deploy").gated());
    stage.github.faults(|faults| faults.webhooks.delay = Duration::ZERO);
    stage.github.approve(run);
    eventually("all four deliveries are in", async || stage.github.traffic().deliveries.accepted == 4).await;
    // Longer than a runner that no job needs is kept.
    sleep(5 * SECOND).await;
    stage.github.faults(|faults| faults.hold_assignment = false);
    stage.ends_clean(1).await;
    assert_eq!(stage.github.counts().registered, 1);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_job_whose_runner_a_sibling_took_gets_another() {
    let stage = Stage::new(Source::Webhook).await;
    let _dispatcher = stage.start().await;
    // Of two equal jobs, the newer then takes the runner.
    stage.github.configure(|settings| settings.pairing = Pairing::Adversarial);
    stage.github.queue(REPOSITORY, job("heard"));
    stage.github.faults(|faults| faults.webhooks.loss = 1.0);
    stage.github.queue(REPOSITORY, job("unheard").endless());
    eventually("both have started", async || stage.github.counts().queued == 0).await;
    let [unheard, heard] = ["unheard", "heard"].map(|name| stage.github.job(name).unwrap());
    assert!(unheard.runner_id < heard.runner_id, "the sibling was to take the first runner");
    stage.github.finish(unheard.id, Conclusion::Success);
    stage.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn with_a_third_lost_and_a_third_repeated_late_every_job_runs() {
    let stage = Stage::new(Source::Webhook).await;
    let _dispatcher = stage.start().await;
    stage.github.faults(|faults| faults.webhooks = unreliable(8 * SECOND));
    for _ in 0..4 {
        let jobs = [job("build").takes(SECOND).matrix(2), job("test").needs("build")];
        stage.github.queue(REPOSITORY, Workflow::new("CI").jobs(jobs));
    }
    stage.ends_clean(12).await;
    let settled =
        async || stage.github.traffic().deliveries.sent + stage.github.traffic().deliveries.lost > 37;
    eventually("some deliveries have been repeated", settled).await;
    stage.ends_clean(12).await;
    assert!(stage.github.traffic().deliveries.lost > 0);
}

#[tokio::test(start_paused = true)]
async fn a_delivery_leads_to_a_runner_with_one_request() {
    for scope in [REPOSITORY, "acme", "enterprises/big"] {
        let rehearsal = Rehearsal::new(scope, WEBHOOK);
        rehearsal.start().await;
        rehearsal.github.queue(REPOSITORY, job("build"));
        rehearsal.succeed_within(5, 1).await;
        assert!(rehearsal.github.job("build").unwrap().wait().unwrap() < 2 * LATENCY, "{scope}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_finds_a_job_that_no_delivery_told_of() {
    let rehearsal = Rehearsal::new(REPOSITORY, WEBHOOK);
    rehearsal.start().await;
    rehearsal.github.faults(|faults| faults.webhooks.loss = 1.0);
    rehearsal.github.queue(REPOSITORY, Workflow::new("CI").jobs([job("build"), job("deploy").gated()]));
    rehearsal.succeed_within(16, 1).await;
}

#[tokio::test(start_paused = true)]
async fn late_deliveries_and_stale_sweeps_start_no_second_runner() {
    let rehearsal = Rehearsal::new(REPOSITORY, WEBHOOK);
    rehearsal.start().await;
    rehearsal.github.faults(|faults| (faults.stale_listings, faults.hold_assignment) = (25 * SECOND, true));
    rehearsal.github.configure(|settings| settings.webhooks.queued_twice = true);
    rehearsal.github.faults(|faults| faults.webhooks.delay = 300 * SECOND);
    rehearsal.github.queue(REPOSITORY, job("build").takes(5 * SECOND));
    rehearsal.github.faults(|faults| faults.webhooks.delay = Duration::ZERO);
    rehearsal.within(16, "it has a runner", |state| state.counts().registered == 1).await;
    rehearsal.github.faults(|faults| faults.hold_assignment = false);
    sleep(400 * SECOND).await;
    let counts = rehearsal.github.counts();
    assert_eq!((counts.succeeded, counts.registered), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_held_job_that_was_announced_keeps_no_runner_waiting() {
    let rehearsal = Rehearsal::new(REPOSITORY, WEBHOOK);
    rehearsal.start().await;
    let run = rehearsal.github.queue(REPOSITORY, job("deploy").held());
    sleep(60 * SECOND).await;
    assert_eq!((rehearsal.github.counts().registered, rehearsal.github.counts().registrations), (1, 0));
    rehearsal.github.approve(run);
    rehearsal.succeed_within(1, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_burst_costs_no_reading_for_each_job() {
    let rehearsal = Rehearsal::new(REPOSITORY, WEBHOOK);
    rehearsal.start().await;
    rehearsal.github.queue(REPOSITORY, job("build").matrix(40));
    rehearsal.succeed_within(1, 40).await;
    sleep(60 * SECOND).await;
    assert!(rehearsal.github.traffic().calls(Route::ListJobs) <= 3);
}

#[tokio::test(start_paused = true)]
async fn every_job_runs_whichever_way_github_leans() {
    for seed in 0..24 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let webhooks = WebhookQuirks {
            gated_job_looks_runnable: random.bool(),
            queued_while_held: random.bool(),
            queued_on_release: random.bool(),
            queued_twice: random.bool(),
            queued_names_a_runner: random.bool(),
            in_progress_looks_queued: random.bool(),
        };
        let quirks = Quirks {
            oldest_runs_first: random.bool(),
            progress_hides_waiting: random.bool(),
            rerun_keeps_job_ids: random.bool(),
            no_runner_is_zero: random.bool(),
            gate_lag: 20 * SECOND * random.u32(0..2),
            ..Quirks::default()
        };
        let scope = if random.bool() { REPOSITORY } else { "acme" };
        let rehearsal =
            Rehearsal::with(Settings { seed, webhooks, quirks, ..Settings::default() }, scope, WEBHOOK);
        let github = &rehearsal.github;
        github.url(REPOSITORY);
        rehearsal.start().await;
        github.faults(|faults| {
            (faults.webhooks, faults.stale_listings) =
                (unreliable(40 * SECOND), 10 * SECOND * random.u32(0..2));
        });
        let jobs = [
            job("build").takes(7 * SECOND).matrix(3),
            job("test").needs("build"),
            job("deploy").gated(),
            job("turn").held(),
        ];
        let run = github.queue(REPOSITORY, Workflow::new("CI").jobs(jobs));
        for attempt in 1..=2 {
            sleep(SECOND * random.u32(0..60)).await;
            github.approve(run);
            rehearsal.succeed_within(90, 6 * attempt).await;
            github.rerun(run);
        }
        github.cancel(run);
        sleep(180 * SECOND).await;
        let registered = github.counts().registered;
        sleep(120 * SECOND).await;
        let counts = github.counts();
        assert_eq!(
            (counts.registrations, counts.killed, counts.registered),
            (0, 0, registered),
            "seed {seed}"
        );
        assert!(github.jobs().iter().all(|job| job.status == Status::Completed), "seed {seed}");
    }
}
