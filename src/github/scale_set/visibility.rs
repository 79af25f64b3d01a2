//! Which repositories are private. Messages do not say, and a pool with secrets has to know.
//!
//! It is read ahead of any job, and needs no permission on Actions. What is not known, or was last
//! confirmed long ago, counts as public.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use http::{HeaderValue, StatusCode};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    config::{self, Scope},
    github::{
        access,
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
    pages: tokio::sync::Mutex<Readings>,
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

/// The last answers, so that reading them again draws on no quota.
#[derive(Default)]
struct Readings {
    repository: Option<(HeaderValue, bool)>,
    groups: Pages<Group>,
    repositories: Pages<Repository>,
}

impl Visibility {
    pub fn new(settings: &config::GitHub) -> Self {
        let (scope, group) = (settings.site.scope.clone(), settings.runner_group.clone());
        Self { scope, group, known: Default::default(), pages: Default::default() }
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

    /// Keeps the knowledge fresh while any pool needs it.
    pub async fn watch(&self, client: &Client, pools: &watch::Sender<Pools>) -> Infallible {
        let mut pools = pools.subscribe();
        loop {
            drop(pools.wait_for(|pools| pools.iter().any(super::is_guarded)).await);
            sleep(if self.refresh(client).await { REREAD_AFTER } else { RETRY_AFTER }).await;
        }
    }

    /// Returns whether GitHub has answered.
    pub async fn refresh(&self, client: &Client) -> bool {
        let mut readings = self.pages.lock().await;
        let until = Instant::now() + TRUSTED_FOR;
        self.known.send_modify(|known| known.repositories.retain(|_, (_, until)| Instant::now() < *until));
        let sealed = self.is_sealed(client, &mut readings).await;
        if let Ok(is_sealed) = sealed {
            self.known.send_modify(|known| known.sealed = is_sealed.then_some(until));
        }
        let outcome = match (&self.scope, sealed) {
            (Scope::Organization(_), Ok(false) | Err(_)) => {
                self.list_repositories(client, &mut readings, until).await
            }
            (_, sealed) => sealed.map(drop),
        };
        let Err(error) = outcome else { return true };
        tracing::debug!(%error, "cannot read which repositories are public");
        error.is_client_error()
    }

    /// Whether the repository is private, or else whether the runner group refuses public ones.
    async fn is_sealed(&self, client: &Client, readings: &mut Readings) -> Result<bool, Error> {
        let (path, turn) = (self.scope.api_path(), client.book_read());
        if let Scope::Repository { .. } = self.scope {
            let last = readings.repository.clone();
            let reply = client.read(turn, &path, last.as_ref().map(|(etag, _)| etag)).await?;
            if let Some((_, is_private)) = last.filter(|_| reply.status == StatusCode::NOT_MODIFIED) {
                return Ok(is_private);
            }
            let is_private = reply.json::<Repository>()?.private;
            readings.repository = reply.etag().map(|etag| (etag, is_private));
            // What was looked up for a job is older than this.
            self.known.send_modify(|known| known.repositories.clear());
            return Ok(is_private);
        }
        readings.groups =
            readings.groups.reread(client, turn, &format!("{path}/actions/runner-groups?"), Some).await?;
        let ours = readings.groups.items().find(|group| access::is_named(group, self.group.as_deref()));
        Ok(ours.is_some_and(|group| group.allows_public_repositories == Some(false)))
    }

    async fn list_repositories(
        &self,
        client: &Client,
        readings: &mut Readings,
        until: Instant,
    ) -> Result<(), Error> {
        let path = format!("{}/repos?", self.scope.api_path());
        readings.repositories = readings.repositories.reread(client, client.book_read(), &path, Some).await?;
        let all = || readings.repositories.items();
        self.known.send_modify(|known| {
            known.all_private = all().all(|repository| repository.private).then_some(until);
            known.repositories.extend(all().map(|it| (it.full_name.to_lowercase(), (it.private, until))));
        });
        Ok(())
    }
}
