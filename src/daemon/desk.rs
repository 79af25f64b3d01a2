//! Where listeners put questions to the loop. It answers between two plans, from its own state, so
//! nothing is copied for readers that may never come.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, mpsc, oneshot, watch},
    time::{Instant, sleep_until, timeout_at},
};

use super::{Calls, Daemon};
use crate::{
    model::{Job, JobStatus},
    report::{Answer, JobReference, View},
};

/// After an answer, the next waits this many times as long as it took. So however many ask, the
/// loop keeps most of its time.
const REST: u32 = 3;
/// Within the time that a connection lasts.
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(7);

pub(super) type Question = Box<dyn FnOnce(&View, &Calls) + Send>;

#[derive(Clone, Default)]
pub struct Desk {
    /// To the loop of the present term, if there is one.
    line: watch::Sender<Option<mpsc::Sender<Question>>>,
    next_turn: Arc<Mutex<Option<Instant>>>,
}

impl Desk {
    pub(super) fn open(&self) -> mpsc::Receiver<Question> {
        let (line, questions) = mpsc::channel(1);
        self.line.send_replace(Some(line));
        questions
    }

    /// Nothing, while this copy is starting or stands by.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&View) -> T + Send + 'static,
    ) -> Option<T> {
        self.consult(|view, _| question(view)).await
    }

    /// Asks GitHub of a job that the loop does not know by this id.
    pub async fn why(&self, job: JobReference) -> Option<Answer> {
        let id = job.id;
        let calls = match self.consult(move |view, calls| view.why(id).ok_or_else(|| calls.clone())).await? {
            Ok(answer) => return Some(answer),
            Err(calls) => calls,
        };
        match calls.look_up(&job).await {
            Ok((found, refusing_group)) => {
                self.ask(move |view| view.why_of(&found, refusing_group.as_deref())).await
            }
            Err(because) => Some(Answer::unknown(id, &because)),
        }
    }

    async fn consult<T: Send + 'static>(
        &self,
        question: impl FnOnce(&View, &Calls) -> T + Send + 'static,
    ) -> Option<T> {
        let mut next_turn = self.next_turn.lock().await;
        if let Some(turn) = next_turn.filter(|turn| *turn > Instant::now()) {
            sleep_until(turn).await;
        }
        let line = self.line.borrow().clone()?;
        let (reply, answer) = oneshot::channel();
        let timed =
            move |view: &View, calls: &Calls| drop(reply.send((question(view, calls), view.now.elapsed())));
        line.send(Box::new(timed)).await.ok()?;
        let (answer, took) = answer.await.ok()?;
        *next_turn = Some(Instant::now() + took * REST);
        Some(answer)
    }
}

impl Calls {
    /// The job as GitHub has it, and the runner group that keeps it from us, if one does. Or else why not.
    async fn look_up(&self, job: &JobReference) -> Result<(Job, Option<String>), String> {
        let (github, deadline) = (&self.services.github, Instant::now() + LOOK_UP_PATIENCE);
        let repository = job.whereabouts(&self.setup.config)?;
        let found = match timeout_at(deadline, github.look_up(&repository, job.id)).await {
            Ok(Ok(found)) => found.ok_or_else(|| format!("GitHub has no such job in {repository}"))?,
            Ok(Err(error)) => return Err(format!("it cannot be looked up: {error}")),
            Err(_) => return Err("it cannot be looked up: GitHub is slow, or its rate limit holds".into()),
        };
        let refusing_group = match found.status {
            JobStatus::Queued => {
                timeout_at(deadline, github.group_that_refuses(&repository)).await.unwrap_or_default()
            }
            _ => None,
        };
        Ok((found, refusing_group))
    }
}

impl Daemon {
    pub(super) fn view(&self) -> View<'_> {
        View {
            config: &self.calls.setup.config,
            snapshot: &self.snapshot,
            waits: &self.waits,
            history: &self.history,
            quota: self.calls.services.github.quota(),
            bad_signatures: self.calls.services.github.bad_signatures(),
            unannounced_jobs: self.calls.services.github.unannounced_jobs(),
            refused_reload: self.controls.status.borrow().refused_reload.clone(),
            now: Instant::now(),
            clock: jiff::Timestamp::now(),
        }
    }
}
