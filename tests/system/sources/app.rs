//! Signing in as a GitHub App.

use std::time::{Duration, SystemTime};

use gha_dispatcher::sim::{App, Failure, Resource, Route, Settings, TokenKind};
use tokio::time::{Instant, sleep};

use super::{LATENCY, REPOSITORY, Rehearsal, Source, Stage, WEBHOOK, job};

const APP: &str = "app = { id = 1234567, private_key.env = 'PKCS1' }";
const MINUTE: Duration = Duration::from_secs(60);

fn tokens(rehearsal: &Rehearsal) -> usize {
    rehearsal.github.traffic().calls(Route::CreateInstallationToken)
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn an_app_serves_an_organization_and_its_key_reaches_no_runner() {
    let keys = format!("app = {{ id = {}, private_key.file = 'app.pem' }}\nrunner_group = 'CI'", App::ID);
    let stage = Stage { scope: "acme", keys, ..Stage::new(Source::Webhook).await };
    stage.github.runner_group("ci", false);
    let dispatcher =
        stage.run(stage.setup().env("GITHUB_TOKEN", "").file("app.pem", &App::private_key())).await;
    for repository in ["acme/web", "acme/api"] {
        stage.github.queue(repository, job("build").in_group("ci"));
    }
    stage.ends_clean(2).await;
    let seen = dispatcher.log() + &stage.github.inspect(|state| format!("{:?}", state.reports()));
    assert!(!seen.contains(App::private_key().lines().nth(3).unwrap()) && !seen.contains("ghs_"));
}

#[tokio::test(start_paused = true)]
async fn a_client_id_a_pkcs8_key_and_a_wrong_clock_all_do() {
    for epoch in [SystemTime::now() - 120 * MINUTE, SystemTime::now() + 120 * MINUTE] {
        let keys = format!("app = {{ id = '{}', private_key.env = 'PKCS8' }}", App::CLIENT_ID);
        let rehearsal = Rehearsal::with(Settings { epoch, ..Settings::default() }, REPOSITORY, &keys);
        rehearsal.start().await;
        rehearsal.github.queue(REPOSITORY, job("build"));
        rehearsal.succeed_within(5, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_app_stops_the_start() {
    for (keys, is_installed, words) in [
        ("id = 1234567, private_key.env = 'PKCS1'", false, "is not installed on"),
        ("id = 1234567, private_key.env = 'PKCS1', installation = 5", true, "has no installation 5"),
        ("id = 99, private_key.env = 'PKCS1'", true, "PKCS1 is not a key of the App 99"),
        ("id = 1234567, private_key.env = 'HOOK'", true, "HOOK must hold the App's whole .pem file"),
    ] {
        let rehearsal = Rehearsal::new(REPOSITORY, &format!("app = {{ {keys} }}"));
        rehearsal.github.configure(|settings| settings.app.installed = is_installed);
        let error = rehearsal.connect().await.err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_lasts_most_of_its_hour_and_no_request_meets_its_end() {
    let rehearsal = Rehearsal::new(REPOSITORY, &format!("{APP}\n{WEBHOOK}"));
    rehearsal.start().await;
    // The first tries at a renewal fail.
    rehearsal.github.fail(Failure::next(3).on(Route::CreateInstallationToken));
    sleep(150 * MINUTE).await;
    let traffic = rehearsal.github.traffic();
    assert_eq!(tokens(&rehearsal), 3 + 3);
    assert!(traffic.requests.iter().all(|request| request.status != Some(401)));
    // The repository, and then six lists for each token.
    assert_eq!(traffic.quota_spent(Resource::Core), 1 + 3 * 6);
}

#[tokio::test(start_paused = true)]
async fn launches_that_meet_a_revoked_token_share_one_new_one() {
    let rehearsal = Rehearsal::new(REPOSITORY, &format!("{APP}\n{WEBHOOK}"));
    rehearsal.start().await;
    rehearsal.github.expire_tokens(TokenKind::Installation);
    rehearsal.github.queue(REPOSITORY, job("build").matrix(20));
    rehearsal.succeed_within(1, 20).await;
    assert_eq!((tokens(&rehearsal), rehearsal.github.counts().registered), (2, 20));
}

#[tokio::test(start_paused = true)]
async fn a_github_that_is_away_at_the_start_is_waited_for() {
    let rehearsal = Rehearsal::new("acme", &format!("{APP}\n{WEBHOOK}\nrunner_group = 'ci'"));
    rehearsal.github.runner_group("ci", false);
    rehearsal.github.queue(REPOSITORY, job("build").in_group("ci"));
    rehearsal.github.fail(Failure::lasting(MINUTE));
    rehearsal.start().await;
    rehearsal.succeed_within(90, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_ends_midway_is_waited_out_on_the_same_token() {
    let rehearsal = Rehearsal::new(REPOSITORY, &format!("{APP}\n{WEBHOOK}"));
    rehearsal.start().await;
    let (github, begun, pause) = (&rehearsal.github, Instant::now(), Duration::from_secs(20));
    github.spend_quota(Resource::Registration, 25, pause);
    github.queue(REPOSITORY, job("build").takes(pause).matrix(50));
    rehearsal.succeed_within(45, 50).await;
    let quiet = begun + 3 * LATENCY..begun + pause;
    assert!(!github.traffic().requests.iter().any(|request| quiet.contains(&request.at)));
    assert_eq!((tokens(&rehearsal), github.counts().killed), (1, 0));
}
