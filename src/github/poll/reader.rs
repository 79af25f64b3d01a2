//! The requests behind each reading.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use http::StatusCode;

use super::{
    repository::{Glance, Repository, STATUSES},
    run::Run,
    topic::Name,
};
use crate::{
    config::{self, Login},
    github::{
        client::{Client, Error},
        pages::Pages,
        wire,
    },
    model::{Owner, Registration, RunId, Sighting},
};

/// A run is some 15 kB.
const RUNS_A_GLANCE: usize = 10;

pub enum Reading {
    Registrations(Pages<Registration>),
    Directory(Name, Pages<wire::Entry>),
    Glance(Name, Glance),
    Runs(Name, usize, Pages<wire::Run>),
    /// A run that is over or deleted is so whatever its jobs say.
    Jobs {
        run: RunId,
        pages: Pages<Sighting>,
        is_over: bool,
    },
}

/// Its first request is booked already.
pub type Pending<'a> = BoxFuture<'a, Result<Reading, Error>>;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub client: &'a Client,
    pub settings: &'a config::GitHub,
    /// The API path of what we serve.
    pub scope: &'a str,
    pub owner: &'a Owner,
}

/// Where an organization's repositories are listed. By name, so that a push changes only one page.
pub fn directory_path(login: &Login, owner: &str) -> String {
    match login {
        Login::Token(_) => format!("/orgs/{owner}/repos?sort=full_name&"),
        Login::App(_) => "/installation/repositories?".into(),
    }
}

impl<'a> Reader<'a> {
    pub fn registrations(self, known: &Pages<Registration>) -> Pending<'a> {
        let ours = move |runner: wire::Runner| runner.into_model(self.owner);
        self.list(known, format!("{}/actions/runners?", self.scope), ours, Reading::Registrations)
    }

    pub fn directory(self, owner: Name, known: &Pages<wire::Entry>) -> Pending<'a> {
        let path = directory_path(&self.settings.login, &owner);
        let served = move |entry: wire::Entry| {
            (entry.archived != Some(true) && self.settings.repositories.include(&entry.full_name))
                .then_some(entry)
        };
        self.list(known, path, served, |pages| Reading::Directory(owner, pages))
    }

    pub fn runs(self, name: Name, repository: &Repository, index: usize) -> Pending<'a> {
        let (path, status) = (&repository.path, STATUSES[index].name);
        let path = format!("{path}/actions/runs?status={status}&exclude_pull_requests=true&");
        // A former name leads on to the new one, which is served in its own right or not at all.
        let only = (!repository.is_sole).then(|| Arc::clone(&name));
        let own = move |run: wire::Run| {
            only.as_ref()
                .is_none_or(|name| name.eq_ignore_ascii_case(&run.repository.full_name))
                .then_some(run)
        };
        self.list(&repository.lists[index].pages, path, own, move |pages| Reading::Runs(name, index, pages))
    }

    pub fn glance(self, name: Name, repository: &Repository) -> Pending<'a> {
        let path =
            format!("{}/actions/runs?exclude_pull_requests=true&per_page={RUNS_A_GLANCE}", repository.path);
        let (known, turn) = (repository.glance.clone().unwrap_or_default(), self.client.book_read());
        let reading = async move {
            let reply = self.client.read(turn, &path, known.etag.as_ref()).await?;
            if reply.status == StatusCode::NOT_MODIFIED {
                return Ok(Reading::Glance(name, known));
            }
            let wire::Page { items: runs, total_count } = reply.json()?;
            let total = total_count.unwrap_or(runs.len());
            Ok(Reading::Glance(name, Glance { etag: reply.etag(), runs, total }))
        };
        reading.boxed()
    }

    /// Of a run that stays out of the lists this also asks whether it is over, since the jobs of a
    /// cancelled run can read as queued for ever.
    pub fn jobs(self, run: &Run) -> Pending<'a> {
        let (client, turn) = (self.client, self.client.book_read());
        let (summary, known) = (run.summary.clone(), run.jobs.pages.clone());
        let path = format!("/repos/{}/actions/runs/{}", summary.repository.full_name, summary.id);
        // Not at once: a run that changes status between the readings of two lists is in neither.
        let (is_listed, may_be_over) = (run.is_listed, run.is_read_since_unlisted());
        let reading = async move {
            let reading = async {
                let convert = |job: wire::Job| {
                    Some(job.into_sighting(&summary.repository, summary.run_attempt, self.owner))
                };
                let pages = known.reread(client, turn, &format!("{path}/jobs?"), convert).await?;
                let is_over = may_be_over && client.get(&path).await?.json::<wire::Run>()?.is_over();
                Ok::<_, Error>((pages, is_over))
            };
            let (pages, is_over) = match reading.await {
                // A token that has lost its access gets 404 too, but then no list has let the run go.
                Err(error) if error.status() == Some(StatusCode::NOT_FOUND) && !is_listed => (known, true),
                outcome => outcome?,
            };
            Ok(Reading::Jobs { run: summary.id, pages, is_over })
        };
        reading.boxed()
    }

    fn list<W: serde::de::DeserializeOwned, T: Clone + Send + Sync + 'a>(
        self,
        known: &Pages<T>,
        path: String,
        convert: impl Fn(W) -> Option<T> + Send + Sync + 'a,
        wrap: impl FnOnce(Pages<T>) -> Reading + Send + 'a,
    ) -> Pending<'a> {
        let (known, turn) = (known.clone(), self.client.book_read());
        async move { known.reread(self.client, turn, &path, convert).await.map(wrap) }.boxed()
    }
}
