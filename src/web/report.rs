//! `/api/status`, `/metrics` and `/api/why`.

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use serde::Deserialize;

use crate::{
    daemon::{Controls, Role},
    report::{Answer, Report, metrics},
};

pub const STATUS_PATH: &str = "/api/status";
pub const WHY_PATH: &str = "/api/why";
const DEFAULT_LIMIT: usize = 100;

type Refusal = (StatusCode, &'static str);

pub(super) fn metrics(controls: Controls) -> Router {
    let scrape = async |State(controls): State<Controls>| {
        let body = controls.desk.ask(|view| metrics::render(Some(view))).await;
        ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], body.unwrap_or_else(|| metrics::render(None)))
            .into_response()
    };
    Router::new().route("/metrics", get(scrape)).with_state(controls)
}

pub(super) fn status(controls: Controls) -> Router {
    Router::new().route(STATUS_PATH, get(report)).with_state(controls)
}

/// For the control socket only, since an answer may spend GitHub's quota.
pub(super) fn why(controls: Controls) -> Router {
    Router::new().route(WHY_PATH, get(answer)).with_state(controls)
}

#[derive(Deserialize)]
struct Extent {
    limit: Option<usize>,
}

async fn report(
    State(controls): State<Controls>,
    Query(extent): Query<Extent>,
) -> Result<Json<Report>, Refusal> {
    let report = controls.desk.ask(move |view| view.report(extent.limit.unwrap_or(DEFAULT_LIMIT))).await;
    report.map(Json).ok_or_else(|| inactive(&controls))
}

#[derive(Deserialize)]
struct Subject {
    job: String,
}

async fn answer(
    State(controls): State<Controls>,
    Query(subject): Query<Subject>,
) -> Result<Json<Answer>, Refusal> {
    let job = subject.job.parse().map_err(|problem| (StatusCode::BAD_REQUEST, problem))?;
    controls.desk.why(job).await.map(Json).ok_or_else(|| inactive(&controls))
}

fn inactive(controls: &Controls) -> Refusal {
    let words = match controls.status.borrow().role {
        Role::Starting => "this copy is still starting",
        Role::Standby => "this copy stands by; ask the leader",
        Role::Active => "this copy is handing over",
    };
    (StatusCode::SERVICE_UNAVAILABLE, words)
}
