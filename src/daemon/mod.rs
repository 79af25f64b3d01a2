//! The loop: observe, plan, apply.
//!
//! One task owns the snapshot. Watches and calls run beside it and only send it news, so a slow
//! call never holds up a plan.

mod calls;
mod journal;
mod setup;
mod status;
mod watches;

use std::{sync::Arc, time::Duration};

use calls::Calls;
use journal::Journal;
pub use setup::{Services, Setup};
use status::HEARTBEAT;
pub use status::Status;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{
    model::{BackendKind, BackendReport, GitHubReport, RunnerId, Wants},
    plan::{Action, Outcome, Plan, Snapshot, plan},
};

/// Deadlines pass without any news, so the loop also plans this often.
const TICK: Duration = Duration::from_millis(250);
/// Under the 30 s that Kubernetes, and our Nomad job, allow between SIGTERM and SIGKILL.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(25);

enum News {
    GitHub(GitHubReport),
    Backend(BackendKind, BackendReport),
    BackendAway(BackendKind, Arc<str>),
    Outcome(RunnerId, Outcome),
}

type Sender = mpsc::UnboundedSender<News>;
type Observer = Box<dyn Fn(&Snapshot, &Plan) + Send + Sync>;

pub struct Daemon {
    calls: Calls,
    snapshot: Snapshot,
    journal: Journal,
    observer: Observer,
    wants: watch::Sender<Wants>,
    status: watch::Sender<Status>,
    news: (Sender, mpsc::UnboundedReceiver<News>),
    /// Watches and calls. Dropping the daemon ends them all, as a crash would.
    tasks: JoinSet<()>,
}

impl Daemon {
    pub fn new(setup: Setup, services: Services) -> Self {
        Self {
            calls: Calls { setup: Arc::new(setup), services: Arc::new(services) },
            snapshot: Snapshot::new(Instant::now()),
            journal: Journal::default(),
            observer: Box::new(|_, _| {}),
            wants: watch::Sender::default(),
            status: watch::Sender::default(),
            news: mpsc::unbounded_channel(),
            tasks: JoinSet::new(),
        }
    }

    pub fn publishing(self, status: watch::Sender<Status>) -> Self {
        Self { status, ..self }
    }

    /// Shows `observer` each plan, and what it was made from.
    pub fn observed_by(self, observer: impl Fn(&Snapshot, &Plan) + Send + Sync + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Runs until `shutdown`, and then finishes the launches under way. Runners are left alone.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) {
        let services = &self.calls.services;
        self.tasks.spawn(watches::github(
            services.github.clone(),
            self.wants.subscribe(),
            self.news.0.clone(),
        ));
        for (kind, backend) in &services.backends {
            self.tasks.spawn(watches::backend(*kind, backend.clone(), self.news.0.clone()));
        }

        tokio::pin!(shutdown);
        loop {
            self.act();
            let pause = if self.snapshot.is_empty() { HEARTBEAT } else { TICK };
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                () = self.listen() => {}
                () = sleep(pause) => {}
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
    }

    /// Waits for news, and takes in all there is.
    async fn listen(&mut self) {
        let mut batch = Vec::new();
        while batch.is_empty() {
            tokio::select! {
                biased;
                // A runner whose call has panicked would wait for ever. A restart recovers.
                Some(ended) = self.tasks.join_next() => ended.expect("a watch or a call has panicked"),
                _ = self.news.1.recv_many(&mut batch, usize::MAX) => {}
            }
        }
        let now = Instant::now();
        for news in batch {
            self.journal.hear(&news, &self.snapshot);
            match news {
                News::GitHub(report) => self.snapshot.hear_github(report, now),
                News::Backend(kind, report) => self.snapshot.hear_backend(kind, report, now),
                News::BackendAway(kind, trouble) => drop(self.snapshot.backends.insert(kind, Err(trouble))),
                News::Outcome(runner, outcome) => self.snapshot.conclude(&runner, outcome, now),
            }
        }
    }

    /// Plans, and sets the plan in motion.
    fn act(&mut self) {
        let (setup, now) = (self.calls.setup.clone(), Instant::now());
        self.snapshot.allowance = self.calls.services.github.allowance();
        let plan = plan(&setup.config, &self.snapshot, now);
        self.journal.record(&plan, &self.snapshot);
        (self.observer)(&self.snapshot, &plan);
        self.snapshot.commit(&plan, now);
        self.status.send_modify(|status| status.note(&setup.config, &self.snapshot, now));
        self.wants.send_if_modified(|wants| std::mem::replace(wants, plan.wants) != *wants);

        for (job, fit) in plan.launches {
            let runner = setup.config.owner.new_runner();
            tracing::info!(%runner, shape = %fit.shape.name, %job, "launching a runner");
            self.snapshot.begin_launch(runner.clone(), &fit, now);
            self.spawn(runner.clone(), self.calls.clone().launch(runner, fit));
        }
        for (runner, action) in plan.actions {
            if let Action::Call(step) = action {
                self.spawn(runner.clone(), self.calls.clone().clean_up(runner, step));
            }
        }
    }

    fn spawn(&mut self, runner: RunnerId, call: impl Future<Output = Outcome> + Send + 'static) {
        let news = self.news.0.clone();
        self.tasks.spawn(async move { drop(news.send(News::Outcome(runner, call.await))) });
    }
}
