//! `/drain`, on the control socket only. `PUT` begins a drain, `DELETE` ends it, and each answer is a
//! [`Report`].

use axum::{Json, Router, extract::State, routing::get};
use serde::{Deserialize, Serialize};

use crate::daemon::{Controls, Drain, Role};

pub const PATH: &str = "/drain";

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub role: Role,
    pub is_wanted: bool,
    /// Absent until the loop has begun the drain.
    pub progress: Option<Drain>,
}

pub(super) fn routes(controls: Controls) -> Router {
    let methods = get(async |State(controls): State<Controls>| report(&controls))
        .put(async |State(controls): State<Controls>| want(&controls, true))
        .delete(async |State(controls): State<Controls>| want(&controls, false));
    Router::new().route(PATH, methods).with_state(controls)
}

fn want(controls: &Controls, drain: bool) -> Json<Report> {
    if controls.drain.send_if_modified(|wanted| std::mem::replace(wanted, drain) != drain) {
        tracing::info!("{}", if drain { "draining; no runner is launched" } else { "the drain is over" });
    }
    report(controls)
}

fn report(controls: &Controls) -> Json<Report> {
    let status = controls.status.borrow();
    Json(Report { role: status.role, is_wanted: *controls.drain.borrow(), progress: status.drain.clone() })
}
