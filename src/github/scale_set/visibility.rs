//! Which repositories are private. Messages do not say, and a pool with secrets has to know.
//!
//! It is read ahead of any job, and needs no permission on Actions. What is not known, or was last
//! confirmed long ago, counts as public.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use futures::future::OptionFuture;
use http::{HeaderValue, StatusCode};
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, sleep_until, timeout_at},
};

use crate::{
    config::{self, Config, Scope},
    github::{
        access::{self, Strangers, is_guarded},
        client::{Client, Error},
        pages::Pages,
        wire::{Group, Repository},
    },
    model::Pools,
};

const REREAD_AFTER: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const TRUSTED_FOR: Duration = Duration::from_secs(600);

pub struct Visibility {
    scope: Scope,
    group: Option<String>,
    known: watch::Sender<Known>,
    /// When it is all to be read again. Only an answer puts that off.
    due: Mutex<Instant>,
    // The last answers, so that reading them again draws on no quota.
    repository: Mutex<Option<(HeaderValue, bool)>>,
    groups: Mutex<Pages<Group>>,
    repositories: Mutex<Pages<Repository>>,
}

/// Each instant says until when a thing holds.
#[derive(Default)]
struct Known {
    /// No job of a public repository can reach our sets.
    sealed: Option<Instant>,
    /// The organization has no public repository, which vouches for a job that names none.
    all_private: Option<Instant>,
    /// Whether each is private, by its name in lower case.
    repositories: HashMap<String, (bool, Instant)>,
}

impl Visibility {
    pub fn new(settings: &config::GitHub) -> Self {
        let (scope, group) = (settings.site.scope.clone(), settings.runner_group.clone());
        let (known, repository, groups, repositories) = Default::default();
        Self { scope, group, known, due: Instant::now().into(), repository, groups, repositories }
    }

    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.known.subscribe()
    }

    /// `repository` is empty for a job that no message has named.
    pub fn is_private(&self, repository: &str) -> bool {
        let (known, now) = (self.known.borrow(), Some(Instant::now()));
        let answer = known.repositories.get(&repository.to_lowercase());
        now < known.sealed
            || answer.is_some_and(|(is_private, until)| *is_private && now < Some(*until))
            || (repository.is_empty() && now < known.all_private)
    }

    /// Looks `repository` up, unless the answer is at hand, as it mostly is.
    pub async fn learn(&self, client: &Client, repository: &str) {
        let (name, now) = (repository.to_lowercase(), Instant::now());
        let is_plain = |part: &str| {
            !part.trim_matches('.').is_empty()
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let is_name = name.split_once('/').is_some_and(|(owner, name)| is_plain(owner) && is_plain(name));
        let is_known = self.known.borrow().repositories.get(&name).is_some_and(|(_, until)| now < *until);
        if !is_name || is_known || self.is_private(repository) || client.budget().next_read(0, now) > now {
            return;
        }
        let reply = client.get(&format!("/repos/{name}")).await;
        let answer = match reply.and_then(|reply| reply.json::<Repository>()) {
            Ok(repository) => (repository.private, now + TRUSTED_FOR),
            Err(error) => {
                tracing::warn!(repository, %error, "cannot tell whether a repository is public");
                (false, now + RETRY_AFTER)
            }
        };
        self.known.send_modify(|known| _ = known.repositories.insert(name, answer));
    }

    /// Asks afresh, since whoever wants to know may have just changed either.
    pub async fn group_that_refuses(&self, client: &Client, repository: &str) -> Option<String> {
        if let Scope::Repository { .. } = self.scope {
            return None;
        }
        let group = self.read_group(client).await.ok().filter(Group::refuses_public)?;
        let repository: Repository = client.get(&format!("/repos/{repository}")).await.ok()?.json().ok()?;
        (!repository.private).then_some(group.name)
    }

    /// Refuses the pools that strangers could reach, and learns what the first jobs of the others will need.
    pub async fn vet(&self, client: &Client, config: &Config) -> anyhow::Result<()> {
        let (is_needed, deadline) = (config.pools.iter().any(is_guarded), Instant::now() + access::PATIENCE);
        if let Scope::Repository { .. } = self.scope {
            let learning = OptionFuture::from(is_needed.then(|| timeout_at(deadline, self.refresh(client))));
            return tokio::join!(access::check(client, config), learning).0.map(drop);
        } else if !is_needed {
            return Ok(());
        }
        let Ok(group) = timeout_at(deadline, self.read_group(client)).await else {
            return Strangers::Possible.vet(config);
        };
        // Side by side, so that a long list of repositories does not cost the verdict its time.
        let (strangers, _) = tokio::join!(
            timeout_at(deadline, Strangers::of_group(group.as_ref().ok(), client, config)),
            timeout_at(deadline, self.refresh_past_group(client, &group)),
        );
        strangers.unwrap_or_default().vet(config)
    }

    /// Keeps the knowledge fresh while any pool needs it.
    pub async fn watch(&self, client: &Client, pools: &watch::Sender<Pools>) -> Infallible {
        let mut pools = pools.subscribe();
        loop {
            let due = *self.due.lock().await;
            sleep_until(due).await;
            drop(pools.wait_for(|pools| pools.iter().any(is_guarded)).await);
            self.refresh(client).await;
            sleep(RETRY_AFTER).await;
        }
    }

    async fn refresh(&self, client: &Client) {
        match self.scope {
            Scope::Repository { .. } => self.conclude(self.read_repository(client).await).await,
            _ => self.refresh_past_group(client, &self.read_group(client).await).await,
        }
    }

    /// Repositories matter only if the group may admit public ones. An enterprise's cannot be listed.
    async fn refresh_past_group(&self, client: &Client, group: &Result<Group, Error>) {
        let outcome = match (&self.scope, group) {
            (_, Ok(group)) if group.refuses_public() => Ok(()),
            (Scope::Organization(_), _) => self.list_repositories(client).await,
            (_, Ok(_) | Err(Error::NoGroup { .. })) => Ok(()),
            (_, Err(error)) => Err(error.clone()),
        };
        self.conclude(outcome).await;
    }

    async fn conclude(&self, outcome: Result<(), Error>) {
        let (now, error) = (Instant::now(), outcome.err());
        error.iter().for_each(|error| tracing::debug!(%error, "cannot read which repositories are public"));
        self.known.send_modify(|known| known.repositories.retain(|_, (_, until)| now < *until));
        if error.as_ref().is_none_or(Error::is_client_error) {
            *self.due.lock().await = now + REREAD_AFTER;
        }
    }

    /// The one that we serve.
    async fn read_repository(&self, client: &Client) -> Result<(), Error> {
        let (mut last, until) = (self.repository.lock().await, Instant::now() + TRUSTED_FOR);
        let etag = last.as_ref().map(|(etag, _)| etag);
        let reply = client.read(client.book_read(), &self.scope.api_path(), etag).await?;
        let is_private = match *last {
            Some((_, is_private)) if reply.status == StatusCode::NOT_MODIFIED => is_private,
            _ => {
                let is_private = reply.json::<Repository>()?.private;
                *last = reply.etag().map(|etag| (etag, is_private));
                // What was looked up for a job is older than this.
                self.known.send_modify(|known| known.repositories.clear());
                is_private
            }
        };
        self.known.send_modify(|known| known.sealed = is_private.then_some(until));
        Ok(())
    }

    async fn read_group(&self, client: &Client) -> Result<Group, Error> {
        let (mut groups, until) = (self.groups.lock().await, Instant::now() + TRUSTED_FOR);
        let group = access::group(client, &self.scope.api_path(), self.group.as_deref(), &mut groups).await;
        if let Ok(_) | Err(Error::NoGroup { .. }) = group {
            let is_sealed = group.as_ref().is_ok_and(Group::refuses_public);
            self.known.send_modify(|known| known.sealed = is_sealed.then_some(until));
        }
        group
    }

    async fn list_repositories(&self, client: &Client) -> Result<(), Error> {
        let (mut listed, until) = (self.repositories.lock().await, Instant::now() + TRUSTED_FOR);
        let path = format!("{}/repos?", self.scope.api_path());
        *listed = listed.reread(client, client.book_read(), &path, Some).await?;
        self.known.send_modify(|known| {
            known.all_private = listed.items().all(|repository| repository.private).then_some(until);
            known
                .repositories
                .extend(listed.items().map(|it| (it.full_name.to_lowercase(), (it.private, until))));
        });
        Ok(())
    }
}
