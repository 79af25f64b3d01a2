use super::*;
use crate::sim::{ScaleSetQuirks, TokenKind};

/// As much of a scale set client as these tests need.
struct Listener {
    github: GitHub,
    base: String,
    admin_token: String,
    set: String,
    session: Value,
}

/// Adds to the path of an address, and keeps its query.
fn extend(url: &str, path: &str, query: &str) -> String {
    let (url, kept) = url.split_once('?').unwrap_or((url, ""));
    format!("{}{path}?{kept}&{query}", url.trim_end_matches('/'))
}

impl Listener {
    async fn start(quirks: ScaleSetQuirks) -> Self {
        let github = github();
        github.configure(|settings| settings.scale_sets = quirks);
        let token = send(&github, &format!("POST {RUNNERS}/registration-token"), &[], Value::Null).await.body;
        let authorization = format!("RemoteAuth {}", text(&token["token"]));
        let body = json!({ "url": github.url(REPO), "runner_event": "register" });
        let connect = "POST /api/v3/actions/runner-registration";
        let service = send(&github, connect, &[("authorization", &authorization)], body).await.body;
        let (base, admin_token) = (text(&service["url"]).into(), text(&service["token"]).into());
        let mut listener = Self { github, base, admin_token, set: String::new(), session: Value::Null };
        let set =
            json!({ "name": "ci", "runnerGroupId": 1, "labels": [{ "name": "ci" }, { "name": "big" }] });
        listener.set = format!("/{}", listener.admin("POST", "", set).await.body["id"]);
        listener.session = listener.open().await.body;
        listener
    }

    async fn call(&self, method: &str, path: &str, token: &str, body: Value) -> Got {
        let path = format!("/_apis/runtime/runnerscalesets{}{path}", self.set);
        let line = format!("{method} {}", extend(&self.base, &path, "api-version=6.0-preview"));
        send(&self.github, &line, &[("authorization", &format!("Bearer {token}"))], body).await
    }

    async fn admin(&self, method: &str, path: &str, body: Value) -> Got {
        self.call(method, path, &self.admin_token, body).await
    }

    async fn open(&self) -> Got {
        self.admin("POST", "/sessions", json!({ "ownerName": "test" })).await
    }

    async fn queue(&self, method: &str, path: &str, capacity: u32) -> Got {
        let line = format!("{method} {}", extend(text(&self.session["messageQueueUrl"]), path, ""));
        let token = format!("Bearer {}", text(&self.session["messageQueueAccessToken"]));
        let headers = [("authorization", token.as_str()), ("x-scalesetmaxcapacity", &capacity.to_string())];
        send(&self.github, &line, &headers, Value::Null).await
    }

    /// Reads and acknowledges a message. Returns the types of its items, and `totalAssignedJobs`.
    async fn read(&self, capacity: u32) -> (String, u64) {
        let message = self.queue("GET", "", capacity).await.body;
        assert_eq!(self.queue("DELETE", &format!("/{}", message["messageId"]), 0).await.status, 204);
        let items: Vec<Value> = serde_json::from_str(text(&message["body"])).unwrap();
        let types = Vec::from_iter(items.iter().map(|item| text(&item["messageType"])));
        (types.join(" "), message["statistics"]["totalAssignedJobs"].as_u64().unwrap())
    }

    async fn run_a_runner(&self) {
        let made = self.admin("POST", "/generatejitconfig", json!({ "name": "a" })).await.body;
        assert_eq!(self.github.runner(text(&made["encodedJITConfig"])).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_poll_hears_at_once_of_jobs_up_to_its_capacity() {
    let listener = Listener::start(ScaleSetQuirks::default()).await;
    assert_eq!(listener.queue("GET", "", 1).await.status, 202);
    let (message, ()) = tokio::join!(listener.read(1), async {
        sleep(seconds(7)).await;
        listener.github.queue(REPO, Job::new("build", ["BIG"]).matrix(2));
    });
    assert_eq!(message, ("JobAssigned".into(), 1));
    assert_eq!(listener.github.jobs()[0].created_at.elapsed(), Duration::ZERO);
    listener.run_a_runner().await;
    assert_eq!(listener.read(1).await, ("JobStarted JobCompleted JobAssigned".into(), 1));
}

#[tokio::test(start_paused = true)]
async fn enterprise_server_assigns_only_what_is_acquired() {
    let listener = Listener::start(ScaleSetQuirks::enterprise_server()).await;
    listener.github.queue(REPO, Job::new("build", ["ci"]));
    assert_eq!(listener.read(5).await, ("JobAvailable".into(), 0));
    let (jobs, token) =
        (json!([listener.github.jobs()[0].id]), text(&listener.session["messageQueueAccessToken"]));
    assert_eq!(listener.admin("POST", "/acquirejobs", jobs.clone()).await.status, 401);
    assert_eq!(listener.call("POST", "/acquirejobs", token, jobs.clone()).await.body["value"], jobs);
    assert_eq!(listener.read(5).await, ("JobAssigned".into(), 1));
    listener.run_a_runner().await;
    assert_eq!(listener.github.counts().succeeded, 1);
}

#[tokio::test(start_paused = true)]
async fn a_session_blocks_others_until_it_lapses_and_its_messages_outlive_it() {
    let mut listener = Listener::start(ScaleSetQuirks::default()).await;
    listener.github.queue(REPO, Job::new("build", ["ci"]));
    let unacknowledged = listener.queue("GET", "", 5).await.body;
    assert!(text(&listener.open().await.body["typeName"]).contains("SessionConflictException"));
    sleep(seconds(50)).await;
    listener.session = listener.open().await.body;

    listener.github.expire_tokens(TokenKind::Queue);
    assert_eq!(listener.queue("GET", "", 5).await.status, 401);
    let refresh = format!("/sessions/{}", text(&listener.session["sessionId"]));
    listener.session = listener.admin("PATCH", &refresh, Value::Null).await.body;
    assert_eq!(listener.queue("GET", "", 5).await.body, unacknowledged);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_set_gives_its_jobs_back() {
    let listener = Listener::start(ScaleSetQuirks::default()).await;
    listener.github.queue(REPO, Job::new("build", ["ci"]));
    listener.read(5).await;
    let runner = start_runner(&listener.github, "plain", &["ci"]).await;
    assert_eq!(listener.github.counts().queued, 1);
    listener.github.delete_scale_set(listener.github.scale_sets()[0].id);
    runner.await.unwrap();
    assert_eq!(listener.github.counts().succeeded, 1);
    assert!(text(&listener.open().await.body["typeName"]).contains("RunnerScaleSetNotFoundException"));
}

#[tokio::test(start_paused = true)]
async fn an_assignment_that_no_runner_takes_is_made_four_times() {
    let listener =
        Listener::start(ScaleSetQuirks { session_timeout: seconds(3600), ..Default::default() }).await;
    listener.github.queue(REPO, Job::new("build", ["ci"]));
    listener.read(5).await;
    listener.github.wait_until(|state| state.counts().finished == 1).await;
    assert_eq!(listener.read(5).await, ("JobCompleted JobAssigned ".repeat(3) + "JobCompleted", 0));
}
