//! The handle through which `demo`, tests and benchmarks drive the simulator.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::DropGuard;

use super::shared::Shared;
use super::*;

/// A simulated GitHub, laid out as an Enterprise Server. It stops when its last clone is dropped.
///
/// A repository exists, and is private, from the first time that a method here is given its name.
#[derive(Clone)]
pub struct GitHub {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

impl GitHub {
    /// Serves on `settings.listen`.
    pub async fn start(settings: Settings) -> io::Result<Self> {
        let listener = TcpListener::bind(settings.listen).await?;
        let github = Self::new(settings, format!("http://{}", listener.local_addr()?));
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let stopped = github.shared.stopped.clone().cancelled_owned();
        tokio::spawn(axum::serve(listener, github.router()).with_graceful_shutdown(stopped).into_future());
        Ok(github)
    }

    /// Opens no socket: reach it through [`router`](Self::router) and [`runner`](Self::runner).
    pub fn in_memory(settings: Settings) -> Self {
        Self::new(settings, "http://github.invalid".into())
    }

    fn new(settings: Settings, origin: String) -> Self {
        let shared = Shared::start(State::new(settings, origin));
        Self { _stop: Arc::new(shared.stopped.clone().drop_guard()), shared }
    }

    /// The whole server. A lost connection shows here as an error in reading the reply's body.
    pub fn router(&self) -> Router {
        api::router(self.shared.clone())
    }

    /// `http://HOST:PORT`. REST is under `/api/v3`.
    pub fn origin(&self) -> String {
        self.shared.read().origin.clone()
    }

    /// The address of `owner/repo`, `owner` or `enterprises/slug`.
    pub fn url(&self, path: &str) -> String {
        self.shared.update(|state| state.mention(path));
        format!("{}/{path}", self.origin())
    }

    /// A personal access token with every permission.
    pub fn token(&self) -> String {
        self.shared.read().personal_token.clone()
    }

    /// Revokes the personal token, and returns its successor.
    pub fn rotate_token(&self) -> String {
        self.shared.update(|state| state.personal_token = state::new_personal_token(&mut state.random));
        self.token()
    }

    pub fn set_visibility(&self, repository: &str, visibility: Visibility) {
        self.shared.update(|state| state.set_visibility(repository, visibility));
    }

    /// The old name redirects from now on.
    pub fn rename(&self, repository: &str, new_name: &str) {
        self.shared.update(|state| state.rename(repository, new_name));
    }

    /// Creates or changes a runner group of every organization and of the enterprise, and returns its id.
    /// `Default` is there from the start, and refuses public repositories.
    pub fn runner_group(&self, name: &str, allows_public_repositories: bool) -> u64 {
        self.shared.update(|state| state.set_group(name, allows_public_repositories))
    }

    /// Adds a webhook to a repository, an organization or the enterprise. It gets a `ping` at once.
    pub fn webhook(&self, path: &str, webhook: Webhook) -> io::Result<()> {
        webhooks::post_all(self.shared.clone(), self.webhook_in_memory(path, webhook))
            .map_err(io::Error::other)
    }

    /// As [`webhook`](Self::webhook), but hands the deliveries to the caller.
    pub fn webhook_in_memory(&self, path: &str, webhook: Webhook) -> UnboundedReceiver<http::Request<Bytes>> {
        self.shared.update(|state| state.add_hook(path, webhook))
    }

    /// Creates a scale set in the default group, as an earlier deployment would have, and returns its id.
    pub fn create_scale_set(&self, path: &str, name: &str, labels: &[&str]) -> u64 {
        self.shared.update(|state| {
            let scope = state.mention(path);
            state.create_scale_set(scope, name, owned(labels), 1)
        })
    }

    pub fn delete_scale_set(&self, id: u64) {
        self.shared.update(|state| state.delete_scale_set(id));
    }

    /// Ends every scale set's session.
    pub fn evict_sessions(&self) {
        self.shared.update(|state| state.scale_sets.values_mut().for_each(|set| set.session = None));
    }

    /// Ends these tokens before the time that they state.
    pub fn expire_tokens(&self, kind: TokenKind) {
        self.shared.update(|state| state.expire_tokens(kind));
    }

    /// Starts a run of a workflow, or of a single job.
    pub fn queue(&self, repository: &str, workflow: impl Into<Workflow>) -> RunId {
        self.shared.update(|state| state.queue(repository, workflow.into()))
    }

    /// Queues the run's gated and held jobs.
    pub fn approve(&self, run: RunId) {
        self.shared.update(|state| state.approve(run));
    }

    pub fn cancel(&self, run: RunId) {
        self.shared.update(|state| state.cancel(run));
    }

    /// Cancels what is left of the run, and starts its next attempt, whose jobs have new ids.
    pub fn rerun(&self, run: RunId) {
        self.shared.update(|state| state.rerun(run));
    }

    /// Ends a job now, whether or not it has started.
    pub fn finish(&self, job: JobId, conclusion: Conclusion) {
        self.shared.update(|state| state.finish(job, conclusion));
    }

    /// Registers a runner as someone else would, at no cost in quota, and returns its JIT config.
    /// `None` if the name is taken.
    pub fn register(&self, path: &str, name: &str, labels: &[&str]) -> Option<String> {
        self.shared.update(|state| {
            let scope = state.mention(path);
            let id = state.register(scope, name, owned(labels), 1)?;
            Some(runner::jit_config(state, state.registration(id)?))
        })
    }

    /// A runner inside this process, which yields its exit code. Dropping it kills it. It runs no scripts.
    pub fn runner(&self, jit_config: &str) -> impl Future<Output = u8> + Send + use<> {
        let (shared, config) = (self.shared.clone(), runner::Config::decode(jit_config));
        async move {
            match config {
                Some(config) => api::live(&shared, &config.credential, None).await.code,
                None => 1,
            }
        }
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        self.shared.update(|state| change(&mut state.settings));
    }

    pub fn faults(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.update(|state| {
            change(&mut state.faults);
            state.assign_all();
        });
    }

    pub fn fail(&self, failure: Failure) {
        self.shared.update(|state| state.faults.failures.push(failure));
    }

    /// Leaves every credential this many more charged requests, until a reset after `reset_in`.
    pub fn spend_quota(&self, resource: Resource, left: u32, reset_in: Duration) {
        self.shared.update(|state| state.spend_quota(resource, left, reset_in));
    }

    /// Refuses every request for this long, with a secondary limit's `Retry-After`.
    pub fn throttle(&self, period: Duration) {
        self.shared.update(|state| state.meter.throttle(period));
    }

    /// Deletes every registration that has no job.
    pub fn drop_idle_runners(&self) {
        self.shared.update(State::drop_idle_runners);
    }

    /// Looks at the state. The closure must not call this handle.
    pub fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.shared.read())
    }

    /// Returns once the condition holds. It is tried after each change, and must not call this handle.
    pub async fn wait_until(&self, mut condition: impl FnMut(&State) -> bool) {
        self.shared.wait_for(|state| condition(state).then_some(())).await;
    }

    /// Every change of a job's status from now on.
    pub fn events(&self) -> UnboundedReceiver<Event> {
        self.shared.update(State::subscribe)
    }

    pub fn counts(&self) -> Counts {
        self.inspect(State::counts)
    }

    pub fn jobs(&self) -> Vec<JobState> {
        self.inspect(|state| state.jobs().cloned().collect())
    }

    /// The newest job of this name.
    pub fn job(&self, name: &str) -> Option<JobState> {
        self.inspect(|state| state.job_named(name).cloned())
    }

    pub fn registrations(&self) -> Vec<Registration> {
        self.inspect(|state| state.registrations().cloned().collect())
    }

    pub fn scale_sets(&self) -> Vec<ScaleSet> {
        self.inspect(|state| state.scale_sets().cloned().collect())
    }

    pub fn traffic(&self) -> Traffic {
        self.inspect(|state| state.traffic().clone())
    }
}

fn owned(labels: &[&str]) -> Vec<String> {
    labels.iter().map(|&label| label.into()).collect()
}
