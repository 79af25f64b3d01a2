//! The loop: observe, plan, apply.
//!
//! One task owns the snapshot. Watches and calls run beside it and only send it news, so a slow
//! call never holds up a plan.

mod ahead;
mod calls;
mod cleanup;
mod desk;
mod dry_run;
mod history;
mod journal;
mod life;
mod reload;
mod setup;
mod standby;
mod status;
mod tasks;
mod usage;
mod watches;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use calls::Calls;
pub use cleanup::{CleanedUp, clean_up};
pub use desk::Desk;
pub use dry_run::dry_run;
use journal::Journal;
pub use life::{Controls, serve};
pub use setup::{Services, Setup};
use status::HEARTBEAT;
pub use status::{Drain, Role, Status};
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout},
};

use crate::{
    forecast::Forecast,
    model::{BackendKind, BackendReport, GitHubReport, JobId, RunnerId, Usage, Wants},
    plan::{Action, Duty, Outcome, Plan, Reason, Snapshot, plan},
    report::History,
};

/// Deadlines pass without any news, so the loop also plans this often.
const TICK: Duration = Duration::from_millis(250);
/// Under the 30 s that Kubernetes, and our Nomad job, allow between SIGTERM and SIGKILL.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(25);
const CLOSING_PATIENCE: Duration = Duration::from_secs(3);

enum News {
    GitHub(GitHubReport),
    Backend(BackendKind, BackendReport),
    BackendAway(BackendKind, Arc<str>),
    Outcome(RunnerId, Outcome),
    Reload(Calls),
    Usage(Vec<(RunnerId, Option<Usage>)>),
}

type Sender = mpsc::UnboundedSender<News>;
type Observer = Box<dyn Fn(&Snapshot, &Plan) + Send + Sync>;

pub struct Daemon {
    calls: Calls,
    snapshot: Snapshot,
    forecast: Option<Forecast>,
    journal: Journal,
    history: History,
    usage: usage::Rounds,
    /// From the last plan.
    waits: Vec<(JobId, Reason)>,
    questions: mpsc::Receiver<desk::Question>,
    observer: Observer,
    wants: watch::Sender<Wants>,
    reloads: watch::Receiver<Calls>,
    controls: Controls,
    news: (Sender, mpsc::UnboundedReceiver<News>),
    /// Watches and calls. Dropping the daemon ends them all, as a crash would.
    background: JoinSet<()>,
    /// By backend. That of GitHub has none.
    watches: BTreeMap<Option<BackendKind>, AbortHandle>,
}

impl Daemon {
    /// A loop on its own, which nobody reloads or drains.
    pub fn new(setup: Setup, services: Services) -> Self {
        Self::controlled(setup, services, Controls::default())
    }

    /// A loop that listeners can reach through `controls`.
    pub fn controlled(setup: Setup, services: Services, controls: Controls) -> Self {
        Self::directed(watch::channel(Calls::new(setup, services)).1, controls)
    }

    fn directed(mut reloads: watch::Receiver<Calls>, controls: Controls) -> Self {
        let calls = reloads.borrow_and_update().clone();
        Self {
            calls,
            snapshot: Snapshot::new(Instant::now()),
            forecast: None,
            journal: Journal::default(),
            history: History::default(),
            usage: Default::default(),
            waits: Vec::new(),
            questions: controls.desk.open(),
            observer: Box::new(|_, _| {}),
            wants: watch::Sender::default(),
            reloads,
            controls,
            news: mpsc::unbounded_channel(),
            background: JoinSet::new(),
            watches: BTreeMap::new(),
        }
    }

    /// Shows `observer` each plan, and what it was made from.
    pub fn observed_by(self, observer: impl Fn(&Snapshot, &Plan) + Send + Sync + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Runs until `shutdown`, and then finishes the launches under way. Runners are left alone.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) {
        self.watch(None);
        let mut drain = self.controls.drain.subscribe();
        self.background.spawn(watches::reloads(self.reloads.clone(), self.news.0.clone()));

        tokio::pin!(shutdown);
        loop {
            self.snapshot.duty = if *drain.borrow_and_update() { Duty::Drain } else { Duty::Serve };
            self.act();
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                () = self.rest() => {}
                Ok(()) = drain.changed() => {}
            }
        }
        let launches_end = async {
            while self.snapshot.is_launching() {
                self.listen().await;
            }
        };
        if timeout(SHUTDOWN_PATIENCE, launches_end).await.is_err() {
            tracing::warn!("some launches did not finish; the next start cleans up after them");
        }
        self.background.shutdown().await;
        let _ = timeout(CLOSING_PATIENCE, self.calls.services.github.close()).await;
    }

    /// Begins to watch each service that is not one of `old`, in place of the one before it.
    fn watch(&mut self, old: Option<&Services>) {
        let (services, news) = (self.calls.services.clone(), self.news.0.clone());
        if old.is_none_or(|old| !Arc::ptr_eq(&old.github, &services.github)) {
            self.snapshot.change_source();
            self.forecast = None;
            let watch = watches::github(services.github.clone(), self.wants.subscribe(), news.clone());
            self.replace_watch(None, watch);
        }
        for (kind, backend) in &services.backends {
            if old.and_then(|old| old.backends.get(kind)).is_none_or(|old| !Arc::ptr_eq(old, backend)) {
                self.replace_watch(Some(*kind), watches::backend(*kind, backend.clone(), news.clone()));
            }
        }
    }

    fn replace_watch(&mut self, of: Option<BackendKind>, watch: impl Future<Output = ()> + Send + 'static) {
        // The old one goes first, as it may hold a port that the new one needs.
        self.watches.get(&of).inspect(|old| old.abort());
        self.watches.insert(of, self.background.spawn(watch));
    }

    /// Waits until there is cause to plan again.
    async fn rest(&mut self) {
        let _ = timeout(if self.snapshot.is_empty() { HEARTBEAT } else { TICK }, self.listen()).await;
    }

    /// Waits for news, and takes in all there is. Questions are answered meanwhile.
    async fn listen(&mut self) {
        let mut batch = Vec::new();
        while batch.is_empty() {
            tokio::select! {
                biased;
                // A runner whose call has panicked would wait for ever. A restart recovers.
                Some(ended) = self.background.join_next() => {
                    assert!(!ended.is_err_and(|error| error.is_panic()), "a watch or a call has panicked");
                }
                _ = self.news.1.recv_many(&mut batch, usize::MAX) => {}
                Some(question) = self.questions.recv() => question(&self.view(), &self.calls),
            }
        }
        let (now, mut reload) = (Instant::now(), None);
        for news in batch {
            self.journal.hear(&news, &self.snapshot);
            self.remember(&news, now);
            match news {
                News::GitHub(report) => {
                    self.forecast.iter_mut().for_each(|forecast| forecast.hear(&report, now));
                    self.snapshot.hear_github(report, now);
                }
                News::Backend(kind, report) => self.snapshot.hear_backend(kind, report, now),
                News::BackendAway(kind, trouble) => drop(self.snapshot.backends.insert(kind, Err(trouble))),
                News::Outcome(runner, outcome) => self.snapshot.conclude(&runner, outcome, now),
                News::Reload(calls) => reload = Some(calls),
                News::Usage(_) => self.usage.end_round(now),
            }
        }
        // Last, so that nothing from a watch that it replaces is heard after it.
        if let Some(calls) = reload {
            let old = std::mem::replace(&mut self.calls, calls);
            self.forecast.iter_mut().for_each(Forecast::reconsider);
            self.watch(Some(&old.services));
        }
    }

    fn plan(&mut self, now: Instant) -> Plan {
        self.snapshot.allowance = self.calls.services.github.allowance();
        self.snapshot.clock = jiff::Timestamp::now();
        self.note_expected(now);
        let mut plan = plan(&self.calls.setup.config, &self.snapshot, now);
        self.ask_for_forecast(&mut plan.wants);
        plan
    }

    /// Plans, and sets the plan in motion.
    fn act(&mut self) {
        let (setup, now) = (self.calls.setup.clone(), Instant::now());
        let plan = self.plan(now);
        self.journal.record(&plan, &self.snapshot);
        self.history.hear_plan(&plan, &self.snapshot, now);
        (self.observer)(&self.snapshot, &plan);
        self.snapshot.commit(&plan, now);
        self.wants.send_if_modified(|wants| std::mem::replace(wants, plan.wants) != *wants);

        for (cause, fit) in plan.launches {
            let runner = setup.config.owner.new_runner();
            tracing::info!(%runner, shape = %fit.shape.name, %cause, "launching a runner");
            self.snapshot.begin_launch(runner.clone(), &fit, now);
            self.note_launch(&runner, cause, &fit, now);
            self.spawn(runner.clone(), self.calls.clone().launch(runner, fit));
        }
        for (runner, action) in plan.actions {
            if let Action::Call(step) = action {
                self.spawn(runner.clone(), self.calls.clone().clean_up(runner, step));
            }
        }
        self.waits = plan.waits;
        self.sample(now);
        self.read_usage(now);
        self.controls.status.send_modify(|status| status.note(&setup.config, &self.snapshot));
    }

    fn spawn(&mut self, runner: RunnerId, call: impl Future<Output = Outcome> + Send + 'static) {
        let news = self.news.0.clone();
        self.background.spawn(async move { drop(news.send(News::Outcome(runner, call.await))) });
    }
}
