//! A request, taken apart.

use axum::body::Bytes;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::reply::Reply;
use crate::sim::State;
use crate::sim::state::{Repository, Scope};

/// An endpoint, whatever the scope that it is called at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Route {
    RateLimit,
    GetRepository,
    ListRuns,
    GetRun,
    ListJobs,
    GetJob,
    ListRunners,
    GetRunner,
    DeleteRunner,
    GenerateJitConfig,
    Unknown,
}

impl Route {
    /// `path` is what follows the scope.
    fn of_rest(method: &str, path: &[&str]) -> Self {
        match (method, path) {
            ("GET", ["rate_limit"]) => Self::RateLimit,
            ("GET", []) => Self::GetRepository,
            ("GET", ["actions", "runs"]) => Self::ListRuns,
            ("GET", ["actions", "runs", _]) => Self::GetRun,
            ("GET", ["actions", "runs", _, "jobs"] | ["actions", "runs", _, "attempts", _, "jobs"]) => {
                Self::ListJobs
            }
            ("GET", ["actions", "jobs", _]) => Self::GetJob,
            ("GET", ["actions", "runners"]) => Self::ListRunners,
            ("GET", ["actions", "runners", _]) => Self::GetRunner,
            ("DELETE", ["actions", "runners", _]) => Self::DeleteRunner,
            ("POST", ["actions", "runners", "generate-jitconfig"]) => Self::GenerateJitConfig,
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone)]
pub enum Target {
    /// `owner/repo`, `owner` or `enterprises/slug`.
    Named(String),
    RepositoryId(u64),
    None,
}

#[derive(Clone)]
pub struct Call {
    pub head: Parts,
    pub body: Bytes,
    pub route: Route,
    pub target: Target,
    /// The path after the scope.
    pub tail: String,
}

impl Call {
    pub fn new(head: Parts, body: Bytes) -> Self {
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let (target, tail) = match &segments[..] {
            ["api", "v3", "repos", owner, name, tail @ ..] => {
                (Target::Named(format!("{owner}/{name}")), tail)
            }
            ["api", "v3", "orgs", name, tail @ ..] => (Target::Named((*name).into()), tail),
            ["api", "v3", "enterprises", slug, tail @ ..] => {
                (Target::Named(format!("enterprises/{slug}")), tail)
            }
            ["api", "v3", "repositories", id, tail @ ..] => {
                (id.parse().map_or(Target::None, Target::RepositoryId), tail)
            }
            ["api", "v3", tail @ ..] => (Target::None, tail),
            _ => (Target::None, &[""][..]),
        };
        let route = Route::of_rest(head.method.as_str(), tail);
        let tail = tail.iter().flat_map(|segment| ["/", segment]).collect();
        Self { head, body, route, target, tail }
    }

    pub fn unconditional(&self) -> Self {
        let mut call = self.clone();
        call.head.headers.remove("if-none-match");
        call
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub fn token(&self) -> Option<&str> {
        let (scheme, token) = self.header("authorization")?.split_once(' ')?;
        ["bearer", "token"].contains(&scheme.to_lowercase().as_str()).then_some(token)
    }

    pub fn query_pairs(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    pub fn query(&self, name: &str) -> Option<String> {
        self.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
    }

    /// The number that follows a segment of the path, as in `runs/7`.
    pub fn id(&self, after: &str) -> Result<u64, Reply> {
        let id = self.tail.split('/').skip_while(|segment| *segment != after).nth(1);
        id.and_then(|id| id.parse().ok()).ok_or_else(Reply::not_found)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Reply> {
        serde_json::from_slice(&self.body).map_err(|error| match error.is_data() {
            true => Reply::error(422, &format!("Invalid request.\n\n{error}")),
            false => Reply::error(400, "Problems parsing JSON"),
        })
    }

    pub fn scope(&self, state: &State) -> Result<Scope, Reply> {
        let scope = match &self.target {
            Target::Named(path) => state.scope(path),
            Target::RepositoryId(id) => state.repositories.contains_key(id).then_some(Scope::Repository(*id)),
            Target::None => None,
        };
        scope.ok_or_else(Reply::not_found)
    }

    pub fn repository<'a>(&self, state: &'a State) -> Result<&'a Repository, Reply> {
        match self.scope(state)? {
            Scope::Repository(id) => state.repositories.get(&id).ok_or_else(Reply::not_found),
            _ => Err(Reply::not_found()),
        }
    }
}
