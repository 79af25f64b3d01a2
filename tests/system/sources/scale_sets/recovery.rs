//! Tokens, sessions, sets and replies that are lost.

use gha_dispatcher::sim::{Failure, GitHub, Route, TokenKind};
use tokio::time::sleep;

use super::rig::{POOL, Rig, job, seconds};

#[tokio::test(start_paused = true)]
async fn a_job_runs_soon_after_each_kind_of_loss() {
    let losses: [fn(&GitHub); 8] = [
        |github| github.expire_tokens(TokenKind::Admin),
        |github| github.expire_tokens(TokenKind::Queue),
        |github| github.evict_sessions(),
        |github| github.delete_scale_set(github.scale_sets()[0].id),
        |github| github.fail(Failure::lasting(seconds(4))),
        |github| github.fail(Failure::next(1).on(Route::GenerateScaleSetJitConfig).status(401)),
        |github| github.fail(Failure::next(2).on(Route::GenerateScaleSetJitConfig).after_effect()),
        |github| {
            github.evict_sessions();
            github.fail(Failure::next(1).on(Route::OpenSession).after_effect());
        },
    ];
    let rig = Rig::new();
    rig.start(POOL).await;
    for (number, lose) in losses.iter().enumerate() {
        lose(&rig.github);
        rig.queue(job("build"));
        rig.succeed_within(15, number + 1).await;
        sleep(seconds(60)).await;
    }
    rig.ends_clean().await;
    assert_eq!(rig.github.scale_sets().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_registration_whose_reply_is_lost_is_removed_even_if_no_list_has_it() {
    for longest_list in [usize::MAX, 1] {
        let rig = Rig::new();
        rig.github.configure(|settings| settings.scale_sets.longest_list = longest_list);
        rig.github.register(rig.scope, "a-stranger", &["other"]);
        rig.start(POOL).await;
        rig.github.faults(|faults| faults.lose_registration_replies = 1);
        rig.queue(job("build"));
        rig.succeed_within(8, 1).await;
        rig.within(2, "only the stranger is left", |state| state.counts().registrations == 1).await;
        assert_eq!((&*rig.github.registrations()[0].name, rig.github.counts().registered), ("a-stranger", 3));
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_run_while_the_session_of_a_crashed_copy_still_blocks() {
    let rig = Rig::new();
    rig.github.configure(|settings| settings.scale_sets.session_timeout = seconds(300));
    let first = rig.start(POOL).await;
    rig.queue(job("long").endless());
    rig.within(5, "the job runs", |state| state.counts().running == 1).await;
    first.crash();
    rig.start(POOL).await;
    rig.queue(job("build").matrix(3));
    rig.succeed_within(10, 3).await;
    assert!(rig.requests(Route::OpenSession) > 2);

    // The old messages that come with the new session start nothing.
    sleep(seconds(400)).await;
    rig.finish("long");
    rig.ends_clean().await;
    assert_eq!((rig.github.counts().registered, rig.workloads()), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn messages_that_are_replayed_with_their_old_totals_start_nothing() {
    let rig = Rig::new();
    rig.github.configure(|settings| settings.scale_sets.historic_statistics = true);
    rig.github.fail(Failure::lasting(seconds(60)).on(Route::DeleteMessage));
    let first = rig.start(POOL).await;
    rig.queue(job("build").matrix(5));
    rig.succeed_within(10, 5).await;
    sleep(seconds(60)).await;
    first.terminate().await;
    rig.start(POOL).await;
    rig.ends_clean().await;
    assert_eq!(rig.github.counts().registered, 5);
}

#[tokio::test(start_paused = true)]
async fn an_offer_is_acquired_even_if_the_first_tries_fail() {
    let rig = Rig::new();
    rig.github.configure(|settings| settings.scale_sets.must_acquire = true);
    rig.start(POOL).await;
    rig.github.fail(Failure::lasting(seconds(40)).on(Route::AcquireJobs));
    rig.queue(job("build"));
    rig.succeed_within(80, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_for_speed_means_a_minute_without_registrations() {
    let rig = Rig::new();
    rig.start(POOL).await;
    rig.github.fail(Failure::next(1).on(Route::GenerateScaleSetJitConfig).status(429));
    rig.queue(job("build"));
    sleep(seconds(59)).await;
    assert_eq!(rig.requests(Route::GenerateScaleSetJitConfig), 1);
    rig.succeed_within(10, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_sign_in_that_fails_with_404_is_not_taken_for_a_runner_that_is_gone() {
    let rig = Rig::new();
    rig.github.faults(|faults| faults.scale_sets.early_completions = true);
    rig.start(POOL).await;
    rig.queue(job("long").endless());
    rig.within(5, "the job runs", |state| state.counts().running == 1).await;
    rig.github.fail(Failure::lasting(seconds(200)).on(Route::CreateRegistrationToken).status(404));
    rig.github.expire_tokens(TokenKind::Admin);
    sleep(seconds(300)).await;
    rig.finish("long");
    rig.ends_clean().await;
}

#[tokio::test(start_paused = true)]
async fn a_start_during_an_outage_waits_for_github() {
    let rig = Rig::new();
    rig.github.faults(|faults| faults.outage = true);
    rig.start(POOL).await;
    rig.queue(job("build"));
    sleep(seconds(100)).await;
    rig.github.faults(|faults| faults.outage = false);
    rig.succeed_within(15, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_outlives_its_set_stands_in_for_no_job() {
    let pool = "ci = { labels = ['ci'], command = ['run'], max = 1, warm = 1 }";
    for restarts in [false, true] {
        let rig = Rig::new();
        rig.github.configure(|settings| settings.scale_sets.runners_outlive_their_set = true);
        let first = rig.start(pool).await;
        sleep(seconds(10)).await;
        rig.github.delete_scale_set(rig.github.scale_sets()[0].id);
        if restarts {
            first.crash();
            rig.start(pool).await;
        }
        rig.queue(job("build"));
        rig.succeed_within(20, 1).await;
    }
}
