//! Reads what the forecast asks for: the workflow of a run, and how that workflow's recent runs went.

use std::{cmp::Reverse, convert::Infallible, future::pending, sync::Arc, time::Duration};

use http::StatusCode;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Reporter,
    client::{Client, Error, Reply, Turn},
    pages::Pages,
    wire,
};
use crate::model::{Course, GitHubReport, Origin, Owner, Research, RunId, Wants, WorkflowId};

/// A run is some 15 kB.
const RUNS_LISTED: usize = 50;
/// For each workflow. Later runs are learnt from as they happen.
const RUNS_READ: usize = 6;
/// The reads that are left in the budget for finding queued jobs.
const RESERVE: u32 = 20;
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Researcher<'a> {
    pub client: &'a Client,
    pub owner: &'a Owner,
}

impl Researcher<'_> {
    /// One question at a time. The forecast asks the next when it has the answer.
    pub async fn run(&self, report: Reporter<'_>, mut wants: watch::Receiver<Wants>) -> Infallible {
        let mut answered = None;
        loop {
            let Ok(question) =
                wants.wait_for(|wants| wants.research != answered).await.map(|it| it.research.clone())
            else {
                return pending().await;
            };
            let answer = match &question {
                None => Ok(None),
                Some(Research::Origin { repository, run }) => self.origin(repository, *run).await.map(Some),
                Some(Research::Precedents(workflow)) => self.precedents(workflow).await.map(Some),
            };
            answered = match answer {
                Ok(answer) => {
                    answer.into_iter().for_each(report);
                    question
                }
                Err(error) => {
                    tracing::debug!(%error, "cannot read a workflow's history; trying on");
                    sleep(RETRY_AFTER).await;
                    None
                }
            };
        }
    }

    async fn origin(&self, repository: &Arc<str>, run: RunId) -> Result<GitHubReport, Error> {
        let origin = match self.get(&format!("/repos/{repository}/actions/runs/{run}")).await? {
            Some(reply) => reply.json::<wire::Run>()?.origin(),
            None => Origin {
                workflow: WorkflowId { repository: repository.clone(), id: None },
                event: None,
                branch: None,
            },
        };
        Ok(GitHubReport::Course(Course { run, origin: Some(origin), jobs: Vec::new(), gone: Vec::new() }))
    }

    async fn precedents(&self, workflow: &WorkflowId) -> Result<GitHubReport, Error> {
        let (mut listed, clock) = self.finished_runs(workflow).await?;
        listed.sort_by_key(|run| (run.conclusion.as_deref() != Some("success"), Reverse(run.id)));
        let mut runs = Vec::new();
        for run in listed.iter().take(RUNS_READ) {
            let path = format!("/repos/{}/actions/runs/{}/jobs?", workflow.repository, run.id);
            let sighting =
                |job: wire::Job| Some(job.into_sighting(&run.repository, run.run_attempt, self.owner));
            let pages = Pages::default().reread(self.client, self.turn().await, &path, sighting).await;
            let jobs = unless_denied(pages)?.unwrap_or_default().items().cloned().collect();
            let origin = Some(Origin { workflow: workflow.clone(), ..run.origin() });
            runs.push(Course { run: run.id, origin, jobs, gone: Vec::new() });
        }
        Ok(GitHubReport::Precedents { workflow: workflow.clone(), runs, clock })
    }

    /// The repository's list has the runs of every kind of workflow, those that a ruleset requires
    /// too. Only one that seldom runs needs its own.
    async fn finished_runs(
        &self,
        workflow: &WorkflowId,
    ) -> Result<(Vec<wire::Run>, Option<(Timestamp, Instant)>), Error> {
        let (mut runs, mut clock) = (Vec::new(), None);
        let query = format!("status=completed&exclude_pull_requests=true&per_page={RUNS_LISTED}");
        for scope in
            [Some(String::new()), workflow.id.map(|id| format!("workflows/{id}/"))].into_iter().flatten()
        {
            let path = format!("/repos/{}/actions/{scope}runs?{query}", workflow.repository);
            let Some(reply) = self.get(&path).await? else { break };
            clock = reply.date().map(|date| (date, Instant::now()));
            runs = reply.json::<wire::Page<wire::Run>>()?.items;
            let is_all = runs.len() < RUNS_LISTED;
            runs.retain(|run| run.workflow_id == workflow.id);
            if is_all || runs.len() >= RUNS_READ {
                break;
            }
        }
        Ok((runs, clock))
    }

    async fn get(&self, path: &str) -> Result<Option<Reply>, Error> {
        unless_denied(self.client.read(self.turn().await, path, None).await)
    }

    /// Waits until the budget has a read to spare.
    async fn turn(&self) -> Turn {
        loop {
            let now = Instant::now();
            let spare = self.client.budget().next_read(RESERVE, now);
            if spare <= now {
                return self.client.book_read();
            }
            sleep_until(spare).await;
        }
    }
}

/// Nothing, where asking again would be of no use.
fn unless_denied<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome.as_ref().err().and_then(Error::status) {
        Some(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND | StatusCode::GONE) => Ok(None),
        _ => outcome.map(Some),
    }
}
