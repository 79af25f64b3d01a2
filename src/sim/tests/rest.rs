use super::*;

const RUNS: &str = "/api/v3/repos/acme/app/actions/runs";

#[tokio::test(start_paused = true)]
async fn a_filtered_list_ends_at_a_thousand_runs() {
    let github = github();
    for _ in 0..1_001 {
        github.queue(REPO, Workflow::new("CI").job(Job::new("a", ["ci"])).job(Job::new("b", ["ci"]).gated()));
    }
    let page = get(&github, &format!("{RUNS}?status=waiting&per_page=2&page=499")).await;
    let next = page.header("link").split(", ").find_map(|link| link.strip_suffix(">; rel=\"next\"")).unwrap();
    assert!(next.contains("/api/v3/repositories/"), "{next}");
    let last = get(&github, &next[1..]).await;
    assert_eq!(
        (&last.body["total_count"], last.body["workflow_runs"].as_array().unwrap().len()),
        (&json!(1001), 2)
    );
    assert!(!last.header("link").contains("next"));
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_list_is_free_until_a_step_ends() {
    let github = github();
    let jobs = format!("GET {RUNS}/{}/jobs", github.queue(REPO, Job::hosted("a").takes(seconds(50))));
    let first = send(&github, &jobs, &[], Value::Null).await;
    let known = [("if-none-match", first.header("etag"))];
    assert_eq!(send(&github, &jobs, &known, Value::Null).await.status, 304);
    assert_eq!(github.traffic().quota_spent(Resource::Core), 1);
    sleep(seconds(11)).await;
    assert_eq!(send(&github, &jobs, &known, Value::Null).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn limits_refuse_and_then_lift() {
    let github = github();
    for index in 0..180 {
        assert_eq!(register(&github, &index.to_string()).await.status, 201);
    }
    assert_eq!(register(&github, "more").await.header("retry-after"), "60");
    sleep(seconds(60)).await;
    assert_eq!(register(&github, "more").await.status, 201);

    github.spend_quota(Resource::Core, 1, seconds(20));
    assert_eq!(get(&github, RUNS).await.header("x-ratelimit-remaining"), "0");
    assert_eq!(get(&github, RUNS).await.status, 403);
    sleep(seconds(21)).await;
    assert_eq!(get(&github, RUNS).await.header("x-ratelimit-remaining"), "4999");

    github.configure(|settings| settings.latency = seconds(1));
    futures::future::join_all((0..101).map(|_| get(&github, RUNS))).await;
    assert!(github.traffic().secondary_refusals > 1);
}

#[tokio::test(start_paused = true)]
async fn faults_apply_where_and_while_they_are_set() {
    let github = github();
    github.fail(Failure::next(1).on(Route::GenerateJitConfig));
    github.faults(|faults| (faults.lose_registration_replies, faults.stale_listings) = (1, seconds(5)));
    assert_eq!(get(&github, RUNNERS).await.status, 200);
    for status in [502, 0, 409] {
        assert_eq!(register(&github, "a").await.status, status);
    }
    assert_eq!(get(&github, RUNNERS).await.body["total_count"], 0);
    sleep(seconds(5)).await;
    assert_eq!(get(&github, RUNNERS).await.body["total_count"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_renamed_repository_redirects_to_its_id() {
    let github = github();
    github.rename(REPO, "acme/new");
    assert_eq!(register(&github, "a").await.status, 307);
    let moved = get(&github, "/api/v3/repos/acme/app").await;
    assert_eq!(moved.status, 301);
    assert_eq!(get(&github, moved.header("location")).await.body["full_name"], "acme/new");
}
