//! Serving many repositories.

use std::time::Duration;

use gha_dispatcher::sim::{Failure, Log, Quirks, Resource, Route, Settings, Visibility, Workflow};
use tokio::time::{Instant, sleep};

use super::{REPOSITORY, Rehearsal, Source, Stage, WEBHOOK, job};
use crate::support::eventually;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn name(number: u32) -> String {
    format!("acme/r{number}")
}

/// For an hour, each of 20 repositories starts a pipeline every four minutes. A tenth of the deliveries are lost.
async fn an_hour_of_500_repositories(keys: &str) {
    let rehearsal = Rehearsal::new("acme", &format!("{WEBHOOK}\n{keys}"));
    let (github, begun) = (&rehearsal.github, Instant::now());
    (0..500).for_each(|number| drop(github.url(&name(number))));
    rehearsal.start().await;
    github.faults(|faults| faults.webhooks.loss = 0.1);
    for turn in 0..300 {
        let jobs = [job("build").takes(MINUTE), job("test").takes(30 * SECOND).needs("build")];
        github.queue(&name(turn % 20), Workflow::new("CI").jobs(jobs));
        sleep(12 * SECOND).await;
    }
    let (traffic, end) = (github.traffic(), Instant::now());
    rehearsal.succeed_within(900, 600).await;

    let longest_gap = (20..500).map(|number| {
        let path = format!("/api/v3/repos/{}/", name(number));
        let visits = traffic
            .requests
            .iter()
            .filter(|request| request.path.starts_with(&path))
            .map(|request| request.at);
        let instants: Vec<_> = [begun].into_iter().chain(visits).chain([end]).collect();
        instants.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    });
    let mut waits: Vec<_> = github.jobs().iter().filter_map(|job| job.wait()).collect();
    waits.sort();
    // GitHub cuts the end of the hour to the second.
    let first_hour = traffic.requests.iter().filter(|request| request.at < begun + 60 * MINUTE - SECOND);
    let spent =
        first_hour.filter(|request| request.charged && request.route != Route::GenerateJitConfig).count();
    let longest_gap = longest_gap.max().unwrap();
    println!("{} requests, {spent} charged, visits at most {longest_gap:?} apart", traffic.total);
    println!("waits: median {:?}, 99th percentile {:?}, longest {:?}", waits[300], waits[594], waits[599]);
    assert!(spent <= 2500 && traffic.limits_tripped() == 0);
    assert!(longest_gap <= 15 * MINUTE && waits[300] < SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_token_serves_500_repositories_on_half_its_quota() {
    an_hour_of_500_repositories("").await;
}

#[tokio::test(start_paused = true)]
async fn an_app_serves_500_repositories_on_half_its_quota() {
    an_hour_of_500_repositories("app = { id = 1234567, private_key.env = 'PKCS1' }").await;
}

#[tokio::test(start_paused = true)]
async fn an_idle_organization_spends_no_quota_and_few_requests() {
    let rehearsal = Rehearsal::with(Settings { log: Log::Counters, ..Settings::default() }, "acme", WEBHOOK);
    (0..500).for_each(|number| drop(rehearsal.github.url(&name(number))));
    rehearsal.start().await;
    sleep(10 * MINUTE).await;
    let before = rehearsal.github.traffic();
    sleep(20 * MINUTE).await;
    let after = rehearsal.github.traffic();
    assert_eq!(after.quota_spent(Resource::Core), before.quota_spent(Resource::Core));
    assert!(after.total - before.total < 20 * 60, "{}", after.total - before.total);
}

#[tokio::test(start_paused = true)]
async fn a_visit_finds_new_runs_and_old_ones_started_again_in_either_order() {
    for oldest_runs_first in [false, true] {
        let quirks = Quirks { oldest_runs_first, ..Quirks::default() };
        let rehearsal = Rehearsal::with(Settings { quirks, ..Settings::default() }, "acme", WEBHOOK);
        let github = &rehearsal.github;
        (0..100).for_each(|number| drop(github.url(&name(number))));
        let runs: Vec<_> = (0..30).map(|_| github.queue(REPOSITORY, job("old"))).collect();
        runs.iter().for_each(|run| github.cancel(*run));
        rehearsal.start().await;
        github.faults(|faults| faults.webhooks.loss = 1.0);

        sleep(5 * MINUTE).await;
        github.rerun(runs[15]);
        rehearsal.succeed_within(160, 1).await;
        sleep(15 * MINUTE).await;
        github.queue(REPOSITORY, Workflow::new("CI").jobs([job("build"), job("deploy").gated()]));
        rehearsal.succeed_within(160, 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_listed_repositories_are_served() {
    let lists = "repositories = ['web-*', 'API']\nskip_repositories = ['web-old']";
    let rehearsal = Rehearsal::new("acme", &format!("{WEBHOOK}\n{lists}"));
    let github = &rehearsal.github;
    let queue_all =
        || ["web-new", "api", "web-old", "docs"].map(|name| github.queue(&format!("acme/{name}"), job(name)));
    // Any job could take a runner, so none is given one.
    github.faults(|faults| faults.hold_assignment = true);
    queue_all();
    rehearsal.start().await;
    queue_all();
    sleep(MINUTE).await;
    assert_eq!(github.counts().registered, 4);
}

#[tokio::test(start_paused = true)]
async fn an_enterprise_sweeps_the_organizations_that_it_knows_of() {
    let rehearsal = Rehearsal::new("enterprises/big", WEBHOOK);
    let github = &rehearsal.github;
    github.queue("acme/unheard", job("early"));
    rehearsal.start().await;
    sleep(MINUTE).await;
    assert_eq!(github.counts().registered, 0);
    github.queue("acme/heard", job("late"));
    rehearsal.succeed_within(5, 2).await;

    let named = Rehearsal::new("enterprises/big", &format!("{WEBHOOK}\nrepositories = ['acme/*']"));
    named.github.queue("acme/unheard", job("early"));
    named.start().await;
    named.succeed_within(5, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_repository_that_is_renamed_with_a_job_queued_keeps_one_runner() {
    let rehearsal = Rehearsal::new("acme", WEBHOOK);
    let github = &rehearsal.github;
    rehearsal.start().await;
    github.faults(|faults| faults.hold_assignment = true);
    github.queue(REPOSITORY, job("build"));
    sleep(MINUTE).await;
    github.rename(REPOSITORY, "acme/renamed");
    sleep(30 * MINUTE).await;
    github.faults(|faults| faults.hold_assignment = false);
    rehearsal.succeed_within(1, 1).await;
    assert_eq!(github.counts().registered, 1);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_group_scope_or_permission_stops_the_start() {
    let rehearsal = Rehearsal::new("acme", &format!("{WEBHOOK}\nrunner_group = 'bigg'"));
    rehearsal.github.runner_group("big", false);
    let refusal = async || rehearsal.connect().await.err().unwrap();
    assert_eq!(refusal().await, r#"GitHub has no runner group "bigg", only ["Default", "big"]"#);
    for (status, words) in
        [(404, "does not exist, or the token cannot see it"), (403, "the token lacks a permission")]
    {
        rehearsal.github.fail(Failure::next(1).on(Route::ListRunners).status(status));
        assert!(refusal().await.contains(words));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_with_host_access_is_refused_where_a_public_job_could_take_its_runner() {
    for (scope, group_admits_public, visibility, words) in [
        ("acme", true, Visibility::Public, Some("such as acme/site")),
        ("acme", true, Visibility::Private, None),
        ("acme", false, Visibility::Public, None),
        ("enterprises/big", true, Visibility::Private, Some("admits public repositories")),
        ("enterprises/big", false, Visibility::Public, None),
    ] {
        let mut rehearsal = Rehearsal::new(scope, WEBHOOK);
        rehearsal.is_public = false;
        rehearsal.github.runner_group("Default", group_admits_public);
        rehearsal.github.set_visibility("acme/site", visibility);
        match (rehearsal.connect().await.err(), words) {
            (Some(refusal), Some(words)) => assert!(refusal.contains(words), "{refusal}"),
            (refusal, words) => assert_eq!(refusal.as_deref(), words, "{scope} {visibility:?}"),
        }
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_public_repositorys_delivery_starts_no_runner_with_host_access() {
    let keys = "runner_group = 'open'\npoll_interval = '1h'".into();
    let stage = Stage { scope: "acme", keys, ..Stage::new(Source::Webhook).await };
    stage.github.runner_group("open", true);
    let dispatcher = stage.start().await;
    dispatcher.logs(&["watching the backend"]).await;
    stage.github.set_visibility("acme/site", Visibility::Public);
    stage.github.queue("acme/site", job("anyones"));
    dispatcher.logs(&["anyones", "public"]).await;
    assert_eq!(stage.github.counts().registered, 0);
    stage.github.queue(REPOSITORY, job("ours").in_group("elsewhere"));
    eventually("a private one does", async || stage.github.counts().registered > 0).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_public_pool_in_a_group_that_admits_no_public_repository_is_warned_of() {
    let stage = Stage { scope: "acme", ..Stage::new(Source::Webhook).await };
    let dispatcher = stage.setup().env("GHA_DISPATCHER__POOLS__CI__PUBLIC", "true").start();
    dispatcher.logs(&["WARN", "admits no public repository", "Default"]).await;
}
