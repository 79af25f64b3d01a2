//! A request, taken apart.

use axum::body::Bytes;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::reply::Reply;
use super::route::Route;
use crate::sim::State;
use crate::sim::state::{Repository, Scope};

#[derive(Clone)]
pub enum Target {
    /// `owner/repo`, `owner` or `enterprises/slug`.
    Named(String),
    RepositoryId(u64),
    Service,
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
            ["api", "v3", "orgs" | "users", name, tail @ ..] => (Target::Named((*name).into()), tail),
            ["api", "v3", "enterprises", slug, tail @ ..] => {
                (Target::Named(format!("enterprises/{slug}")), tail)
            }
            ["api", "v3", "repositories", id, tail @ ..] => {
                (id.parse().map_or(Target::None, Target::RepositoryId), tail)
            }
            ["api", "v3", tail @ ..] => (Target::None, tail),
            ["_services", "actions", tail @ ..] => (Target::Service, tail),
            _ => (Target::None, &[""][..]),
        };
        let route = match target {
            Target::Service => Route::of_service(head.method.as_str(), tail),
            _ => Route::of_rest(head.method.as_str(), tail),
        };
        let tail = tail.iter().flat_map(|segment| ["/", segment]).collect();
        Self { head, body, route, target, tail }
    }

    pub fn is_for_service(&self) -> bool {
        matches!(self.target, Target::Service) || self.route == Route::ConnectToService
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

    /// What follows a segment of the path, as the 7 in `runs/7`.
    pub fn segment(&self, after: &str) -> &str {
        self.tail.split('/').skip_while(|segment| *segment != after).nth(1).unwrap_or_default()
    }

    pub fn id(&self, after: &str) -> Result<u64, Reply> {
        self.segment(after).parse().map_err(|_| Reply::not_found())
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
            Target::Service | Target::None => None,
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
