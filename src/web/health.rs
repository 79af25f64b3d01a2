//! `/healthz` and `/readyz`: 200 and `ok`, or 503 and the reason.

use axum::{Router, extract::State, http::StatusCode, routing::get};

use super::Published;

pub fn routes() -> Router<Published> {
    Router::new()
        .route("/healthz", get(async |State(status): State<Published>| answer(status.borrow().health())))
        .route(
            "/readyz",
            get(async |State(status): State<Published>| answer(status.borrow().readiness.clone())),
        )
}

fn answer(verdict: Result<(), String>) -> (StatusCode, String) {
    match verdict {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}
