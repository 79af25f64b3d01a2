//! Replies: errors, ETags and pages.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use axum::body::{Body, Bytes};
use axum::response::Response;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::call::Call;
use crate::sim::State;
use crate::sim::state::Scope;

/// Both sides are sent. The split lets a handler leave early with `?`.
pub type Answer = Result<Reply, Reply>;

#[derive(Clone)]
pub struct Reply {
    /// `None` drops the connection.
    pub status: Option<u16>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
    /// Whether the request was taken from an hourly quota.
    pub charged: bool,
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self { status: Some(status), ..Self::lost() }
    }

    pub fn lost() -> Self {
        Self { status: None, headers: Vec::new(), body: Bytes::new(), charged: false }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self { body: body.to_string().into(), ..Self::empty(status) }
            .header("content-type", "application/json; charset=utf-8")
    }

    pub fn error(status: u16, message: &str) -> Self {
        let docs = "https://docs.github.com/rest";
        Self::json(
            status,
            &json!({ "message": message, "documentation_url": docs, "status": status.to_string() }),
        )
    }

    pub fn not_found() -> Self {
        Self::error(404, "Not Found")
    }

    /// What an injected failure looks like.
    pub fn failure(status: u16) -> Self {
        match status {
            401 => Self::error(status, "Bad credentials"),
            403 => Self::error(status, "Resource not accessible by personal access token")
                .header("x-accepted-github-permissions", "administration=write"),
            404 => Self::not_found(),
            _ => Self::error(status, "Server Error"),
        }
    }

    /// A 200 with an ETag, or a 304. `version` stands for the body, which is then built only when it is sent.
    pub fn versioned(call: &Call, version: impl Hash, body: impl FnOnce() -> Value) -> Self {
        let mut hasher = DefaultHasher::new();
        (call.token(), call.head.uri.path(), version).hash(&mut hasher);
        let etag = format!("W/\"{}\"", format!("{:016x}", hasher.finish()).repeat(4));
        let reply = if is_cached(call, &etag) { Self::empty(304) } else { Self::json(200, &body()) };
        reply.header("etag", etag).header("cache-control", "private, max-age=60, s-maxage=60")
    }

    /// Turns a full reply into a 304 if the caller has it already.
    pub fn unless_cached(self, call: &Call) -> Self {
        match self.headers.iter().find(|(name, etag)| *name == "etag" && is_cached(call, etag)) {
            Some((name, etag)) => Self::empty(304).header(name, etag),
            None => self,
        }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn is_success(&self) -> bool {
        matches!(self.status, Some(200..300))
    }

    pub fn into_response(self) -> Response {
        let response = self.status.and_then(|status| {
            let head = Response::builder().status(status);
            let head = self.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
            head.body(self.body.into()).ok()
        });
        response.unwrap_or_else(|| {
            let reset = Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionReset));
            Response::new(Body::from_stream(futures::stream::iter([reset])))
        })
    }
}

fn is_cached(call: &Call, etag: &str) -> bool {
    let strong = |etag: &str| etag.trim().trim_start_matches("W/").to_owned();
    call.header("if-none-match")
        .is_some_and(|known| known.split(',').any(|known| strong(known) == strong(etag)))
}

/// One page of a list.
pub struct Page<T> {
    items: Vec<T>,
    total: usize,
    link: Option<String>,
}

impl<T> Page<T> {
    /// `items` may end before `total`, where GitHub caps a list.
    pub fn of(state: &State, call: &Call, total: usize, items: impl ExactSizeIterator<Item = T>) -> Self {
        let number = |name| call.query(name).and_then(|text| text.parse::<usize>().ok()).filter(|&n| n > 0);
        let (size, page) = (number("per_page").unwrap_or(30).min(100), number("page").unwrap_or(1));
        let last = items.len().div_ceil(size).max(1);
        let links: Vec<_> = [
            ("prev", page - 1, page > 1),
            ("next", page.saturating_add(1), page < last),
            ("last", last, page < last),
            ("first", 1, page > 1),
        ]
        .into_iter()
        .filter(|(.., shown)| *shown)
        .map(|(relation, page, _)| format!("<{}>; rel=\"{relation}\"", page_url(state, call, page)))
        .collect();
        let items = items.skip((page - 1).saturating_mul(size)).take(size).collect();
        Self { items, total, link: (!links.is_empty()).then(|| links.join(", ")) }
    }

    /// Sends `{total_count, <key>: [...]}`, or a bare array if there is no key.
    pub fn reply<V: Hash>(
        self,
        call: &Call,
        key: Option<&str>,
        version: impl Fn(&T) -> V,
        render: impl Fn(&T) -> Value,
    ) -> Reply {
        // A bare array does not show the total, so its ETag cannot either.
        let versions = (key.map(|_| self.total), Vec::from_iter(self.items.iter().map(version)));
        let reply = Reply::versioned(call, versions, || {
            let items = Value::from_iter(self.items.iter().map(render));
            match key {
                Some(key) => Value::from_iter([("total_count", self.total.into()), (key, items)]),
                None => items,
            }
        });
        match self.link {
            Some(link) if reply.is_success() => reply.header("link", link),
            _ => reply,
        }
    }
}

fn page_url(state: &State, call: &Call, page: usize) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(call.query_pairs().filter(|(key, _)| key != "page"));
    let query = query.append_pair("page", &page.to_string()).finish();
    match call.scope(state) {
        Ok(Scope::Repository(id)) => {
            format!("{}/api/v3/repositories/{id}{}?{query}", state.origin, call.tail)
        }
        _ => format!("{}{}?{query}", state.origin, call.head.uri.path()),
    }
}
