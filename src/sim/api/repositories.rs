//! Endpoints for repositories.

use axum::http::Method;

use super::call::{Call, Target};
use super::json;
use super::reply::{Answer, Page, Reply};
use crate::sim::state::{Repository, Scope};
use crate::sim::{State, TokenKind, Visibility};

pub fn get(state: &State, call: &Call) -> Answer {
    let repository = call.repository(state)?;
    Ok(Reply::versioned(call, version(repository), || json::repository(state, repository)))
}

pub fn of_organization(state: &State, call: &Call) -> Answer {
    let scope @ Scope::Organization(_) = call.scope(state)? else { return Err(Reply::not_found()) };
    let mut repositories = within(state, &scope);
    match call.query("type").as_deref() {
        Some("public") => repositories.retain(|repository| repository.visibility == Visibility::Public),
        Some("private") => repositories.retain(|repository| repository.visibility == Visibility::Private),
        _ => {}
    }
    let sort = call.query("sort").unwrap_or_default();
    match sort.as_str() {
        "pushed" => repositories.sort_by_key(|repository| repository.pushed_at),
        "full_name" => repositories.sort_by_cached_key(|repository| repository.name.to_lowercase()),
        _ => {}
    }
    if call.query("direction").map_or(sort != "full_name", |direction| direction == "desc") {
        repositories.reverse();
    }
    Ok(list(state, call, None, repositories))
}

pub fn of_installation(state: &State, call: &Call) -> Answer {
    let grant = state.grant(call.token(), TokenKind::Installation).ok_or_else(|| {
        Reply::error(
            403,
            "You must authenticate with an installation access token in order to list repositories.",
        )
    })?;
    Ok(list(state, call, Some("repositories"), within(state, &grant.scope)))
}

/// Sends a call that uses a repository's former name on to its id.
pub fn redirect_if_renamed(state: &State, call: &Call) -> Result<(), Reply> {
    let (Target::Named(name), Ok(repository)) = (&call.target, call.repository(state)) else { return Ok(()) };
    if name.eq_ignore_ascii_case(&repository.full_name()) {
        return Ok(());
    }
    let query = call.head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let location = format!("{}/api/v3/repositories/{}{}{query}", state.origin, repository.id, call.tail);
    let status = if call.head.method == Method::GET { 301 } else { 307 };
    Err(Reply::error(status, "Moved Permanently").header("location", location))
}

/// Oldest first.
fn within<'a>(state: &'a State, scope: &Scope) -> Vec<&'a Repository> {
    state.repositories.values().filter(|repository| scope.covers(repository)).collect()
}

fn list(state: &State, call: &Call, key: Option<&str>, repositories: Vec<&Repository>) -> Reply {
    let page = Page::of(state, call, repositories.len(), repositories.into_iter());
    page.reply(call, key, |repository| version(repository), |repository| json::repository(state, repository))
}

fn version(repository: &Repository) -> (String, Visibility, tokio::time::Instant) {
    (repository.full_name(), repository.visibility, repository.pushed_at)
}
