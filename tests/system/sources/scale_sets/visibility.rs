//! A pool with access to its host, as all these have, serves no public repository unasked.

use gha_dispatcher::sim::{Failure, Route, Visibility};
use tokio::time::sleep;

use super::rig::{POOL, REPOSITORY, Rig, job, seconds};

fn organization(group_admits_public: bool) -> Rig {
    let rig = Rig { scope: "acme", ..Rig::new() };
    rig.github.runner_group("Default", group_admits_public);
    rig.github.set_visibility(REPOSITORY, Visibility::Private);
    rig.github.set_visibility("acme/site", Visibility::Public);
    rig
}

/// Its group admits public repositories, and the first of them appears after the start.
async fn opened_later(pool: &str) -> Rig {
    let rig = organization(true);
    rig.github.set_visibility("acme/site", Visibility::Private);
    rig.start(pool).await;
    rig.github.set_visibility("acme/site", Visibility::Public);
    sleep(seconds(61)).await;
    rig
}

async fn assert_held(rig: &Rig) {
    let registered = rig.github.counts().registered;
    sleep(seconds(100)).await;
    assert_eq!(rig.github.counts().registered, registered);
}

#[tokio::test(start_paused = true)]
async fn a_public_repository_needs_the_pool_s_consent() {
    let rig = Rig::new();
    rig.github.set_visibility(REPOSITORY, Visibility::Public);
    let error = rig.connect(&rig.config(POOL)).await.err().unwrap();
    assert!(error.to_string().contains("`public = true`"), "{error}");
    rig.start(&POOL.replace(" }", ", public = true }")).await;
    rig.queue(job("build"));
    rig.succeed_within(6, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_repository_that_turns_public_gets_no_runner_until_it_turns_back() {
    let rig = Rig::new();
    rig.start(POOL).await;
    rig.github.set_visibility(REPOSITORY, Visibility::Public);
    sleep(seconds(61)).await;
    rig.queue(job("build"));
    assert_held(&rig).await;
    rig.github.set_visibility(REPOSITORY, Visibility::Private);
    rig.succeed_within(70, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_repository_that_cannot_be_read_counts_as_public() {
    let rig = Rig::new();
    rig.github.fail(Failure::lasting(seconds(110)).on(Route::GetRepository));
    rig.start(POOL).await;
    rig.queue(job("build"));
    assert_held(&rig).await;
    rig.succeed_within(30, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_group_that_refuses_public_repositories_vouches_for_every_job() {
    let rig = organization(false);
    rig.start("ci = { labels = ['ci'], command = ['run'], max = 80 }").await;
    rig.github.queue("acme/new", job("build").matrix(80));
    rig.succeed_within(7, 80).await;
    assert_eq!(
        [Route::GetRepository, Route::ListRepositories, Route::ListRuns].map(|route| rig.requests(route)),
        [0; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn one_public_job_holds_back_its_whole_set_since_any_runner_could_get_it() {
    let rig = opened_later(POOL).await;
    rig.queue(job("private"));
    rig.succeed_within(6, 1).await;
    assert_eq!(rig.requests(Route::GetRepository), 0);

    let public = rig.github.queue("acme/site", job("public"));
    rig.queue(job("private"));
    assert_held(&rig).await;
    rig.github.cancel(public);
    rig.succeed_within(6, 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_repository_is_looked_up_once() {
    let rig = opened_later(POOL).await;
    for number in 1..=2 {
        rig.github.queue("acme/new", job("build").matrix(2));
        rig.succeed_within(6, 2 * number).await;
    }
    assert_eq!(rig.requests(Route::GetRepository), 1);

    rig.github.set_visibility("acme/newer", Visibility::Public);
    rig.github.queue("acme/newer", job("build"));
    assert_held(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn unnamed_jobs_are_served_only_if_no_repository_is_public() {
    let rig = opened_later("ci = { labels = ['ci'], command = ['run'], max = 80 }").await;
    rig.queue(job("build").matrix(60));
    assert_held(&rig).await;
    rig.github.set_visibility("acme/site", Visibility::Private);
    rig.succeed_within(70, 60).await;
}

#[tokio::test(start_paused = true)]
async fn the_pool_is_refused_where_a_public_job_could_take_its_runner() {
    for group_admits_public in [true, false] {
        let rig = organization(group_admits_public);
        let refusal = rig.connect(&rig.config(POOL)).await.err();
        assert_eq!(refusal.is_some_and(|error| error.to_string().contains("acme/site")), group_admits_public);
    }
}

#[tokio::test(start_paused = true)]
async fn warm_runners_are_refused_while_the_group_cannot_be_read() {
    let rig = organization(false);
    rig.github.fail(Failure::lasting(seconds(60)).on(Route::ListRunnerGroups));
    let refusal = rig.connect(&rig.config(&POOL.replace(" }", ", warm = 1 }"))).await.err().unwrap();
    assert!(refusal.to_string().contains("has not confirmed"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn the_groups_are_read_once_at_the_start_and_then_each_minute() {
    for group_admits_public in [true, false] {
        let rig = organization(group_admits_public);
        rig.github.set_visibility("acme/site", Visibility::Private);
        rig.start(POOL).await;
        assert_eq!(rig.requests(Route::ListRunnerGroups), 1);
        sleep(seconds(60)).await;
        assert_eq!(rig.requests(Route::ListRunnerGroups), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn why_names_the_group_that_refuses_a_public_job_even_if_the_pool_is_full() {
    let rig = organization(false);
    let copy = rig.start(&POOL.replace(" }", ", max = 1, public = true }")).await;
    let code = async |repository: &str, name: &str| {
        let address = format!("github.com/{repository}/runs/{}", rig.job(name).id);
        copy.controls.desk.why(address.parse().unwrap()).await.unwrap().reason.unwrap().code
    };
    rig.github.queue("acme/site", job("public"));
    assert_eq!(code("acme/site", "public").await, "group_refuses");

    rig.queue(job("first").endless());
    rig.queue(job("second"));
    rig.within(10, "the first job runs", |state| state.counts().running == 1).await;
    assert_eq!(code("acme/site", "public").await, "group_refuses");
    assert_eq!(code(REPOSITORY, "second").await, "pool_full");
    rig.github.runner_group("Default", true);
    assert_eq!(code("acme/site", "public").await, "pool_full");
}
