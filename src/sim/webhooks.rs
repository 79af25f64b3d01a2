//! Webhooks: which events a job sends, and how they reach a receiver or fail to.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use axum::body::Bytes;
use axum::http::Request;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;
use url::form_urlencoded;

use super::api::json::{self, merge};
use super::faults::use_up;
use super::shared::Shared;
use super::state::{Scope, uuid};
use super::{JobId, JobState, State, Status};

/// GitHub counts a slower answer as a failure.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Webhook {
    pub url: String,
    /// Without one, deliveries are not signed.
    pub secret: Option<String>,
    /// Sends a form with the JSON in `payload`.
    pub form: bool,
}

impl Webhook {
    pub fn new(url: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { url: url.into(), secret: Some(secret.into()), form: false }
    }
}

/// The fate of deliveries so far, pings included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deliveries {
    /// Lost on purpose.
    pub lost: usize,
    pub sent: usize,
    /// Answered over HTTP with a 2xx in time.
    pub accepted: usize,
    pub failed: usize,
    pub slowest: Duration,
}

pub(super) struct Hook {
    id: u64,
    scope: Scope,
    webhook: Webhook,
    outbox: UnboundedSender<Request<Bytes>>,
}

impl State {
    pub(super) fn add_hook(&mut self, path: &str, webhook: Webhook) -> UnboundedReceiver<Request<Bytes>> {
        let (outbox, deliveries) = unbounded_channel();
        let (id, scope) = (self.new_id(), self.mention(path));
        let config =
            json!({ "url": webhook.url, "content_type": if webhook.form { "form" } else { "json" } });
        let hook =
            json!({ "id": id, "name": "web", "active": true, "events": ["workflow_job"], "config": config });
        self.hooks.push(Hook { id, scope, webhook, outbox });
        self.deliver(
            self.hooks.len() - 1,
            "ping",
            &json!({ "zen": "Keep it simple.", "hook_id": id, "hook": hook }),
        );
        deliveries
    }

    /// Sends what GitHub sends when a job has come to its present status.
    pub(super) fn notify_hooks(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let repository = &self.repositories[&job.repository];
        let hooks =
            Vec::from_iter((0..self.hooks.len()).filter(|&hook| self.hooks[hook].scope.covers(repository)));
        if hooks.is_empty() {
            return;
        }
        let events = self.events_of(job).into_iter();
        for payload in Vec::from_iter(events.map(|(action, status)| self.payload(job, action, status))) {
            for &hook in &hooks {
                self.deliver(hook, "workflow_job", &payload);
            }
        }
    }

    /// The action of each event, and the status that its job shows.
    fn events_of(&self, job: &JobState) -> Vec<(Status, Status)> {
        use Status::{Completed, InProgress, Pending, Queued, Waiting};
        let quirks = &self.settings.webhooks;
        let mut events = match job.status {
            Waiting if quirks.gated_job_looks_runnable => vec![(Queued, Queued), (Waiting, Waiting)],
            Waiting => vec![(Queued, Waiting), (Waiting, Waiting)],
            Pending if !quirks.queued_while_held => vec![],
            Queued if job.first_status == Pending && !quirks.queued_on_release => vec![],
            Pending | Queued => vec![(Queued, Queued)],
            InProgress if quirks.in_progress_looks_queued => vec![(InProgress, Queued)],
            InProgress | Completed => vec![(job.status, job.status)],
        };
        if let Some(&first @ (Queued, _)) = events.first().filter(|_| quirks.queued_twice) {
            events.insert(0, first);
        }
        events
    }

    fn payload(&self, job: &JobState, action: Status, status: Status) -> Value {
        let repository = &self.repositories[&job.repository];
        let mut shown = merge(json::job(self, job), json!({ "status": status }));
        if action == Status::Queued && self.settings.webhooks.queued_names_a_runner {
            shown = merge(shown, json!({ "runner_id": 5, "runner_name": "GitHub Actions 5" }));
        }
        let mut payload = json!({
            "action": action, "workflow_job": shown, "repository": json::repository(self, repository),
            "organization": json::account(self, &repository.owner, "Organization"),
            "sender": json::account(self, "developer", "User"),
        });
        if job.first_status == Status::Waiting {
            payload["deployment"] = json!({ "id": job.id, "task": "deploy", "environment": "production" });
        }
        payload
    }

    fn deliver(&mut self, hook: usize, event: &str, payload: &Value) {
        let faults = &mut self.faults.webhooks;
        if use_up(&mut faults.lose_next) || self.random.f64() < faults.loss {
            self.traffic.deliveries.lost += 1;
            return;
        }
        let delay = faults.delay + faults.jitter.mul_f64(self.random.f64());
        let repeat = (self.random.f64() < faults.repetition).then_some(delay + faults.repeat_after);
        let hook = &self.hooks[hook];
        let (Some(request), outbox) =
            (hook.request(event, &uuid(&mut self.random), payload), hook.outbox.clone())
        else {
            self.traffic.deliveries.failed += 1;
            return;
        };
        let send = move |state: &mut State| {
            state.traffic.deliveries.sent += usize::from(outbox.send(request).is_ok())
        };
        if let Some(later) = repeat {
            self.after(later, send.clone());
        }
        if delay.is_zero() { send(self) } else { self.after(delay, send) }
    }
}

impl Hook {
    /// `None` if the hook's URL is not one.
    fn request(&self, event: &str, guid: &str, payload: &Value) -> Option<Request<Bytes>> {
        let json = payload.to_string();
        let (content_type, body) = match self.webhook.form {
            true => {
                let form =
                    form_urlencoded::Serializer::new(String::new()).append_pair("payload", &json).finish();
                ("application/x-www-form-urlencoded", form)
            }
            false => ("application/json", json),
        };
        let target = match self.scope {
            Scope::Repository(_) => "repository",
            Scope::Organization(_) => "organization",
            Scope::Enterprise => "business",
        };
        let mut request = Request::post(&self.webhook.url)
            .header("content-type", content_type)
            .header("user-agent", "GitHub-Hookshot/0000000")
            .header("x-github-event", event)
            .header("x-github-delivery", guid)
            .header("x-github-hook-id", self.id)
            .header("x-github-hook-installation-target-type", target);
        if let Some(secret) = &self.webhook.secret {
            for (header, name, algorithm) in [
                ("x-hub-signature-256", "sha256", hmac::HMAC_SHA256),
                ("x-hub-signature", "sha1", hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
            ] {
                let signature = hmac::sign(&hmac::Key::new(algorithm, secret.as_bytes()), body.as_bytes());
                request = request.header(header, format!("{name}={}", hex::encode(signature)));
            }
        }
        request.body(body.into()).ok()
    }
}

/// Posts each delivery once, without waiting for the one before.
pub(super) fn post_all(
    shared: Arc<Shared>,
    mut deliveries: UnboundedReceiver<Request<Bytes>>,
) -> reqwest::Result<()> {
    let client =
        reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
    let client = client.timeout(PATIENCE).build()?;
    tokio::spawn(shared.stopped.clone().run_until_cancelled_owned(async move {
        while let Some(delivery) = deliveries.recv().await {
            tokio::spawn(post(shared.clone(), client.clone(), delivery));
        }
    }));
    Ok(())
}

async fn post(shared: Arc<Shared>, client: reqwest::Client, delivery: Request<Bytes>) {
    let start = Instant::now();
    let reply = async { client.execute(delivery.try_into()?).await }.await;
    shared.update(|state| {
        let deliveries = &mut state.traffic.deliveries;
        deliveries.slowest = deliveries.slowest.max(start.elapsed());
        match reply.is_ok_and(|reply| reply.status().is_success()) {
            true => deliveries.accepted += 1,
            false => deliveries.failed += 1,
        }
    });
}
