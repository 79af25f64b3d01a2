//! Primary and secondary rate limits.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use axum::http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::call::Call;
use super::reply::{Answer, Reply};
use super::route::Route;
use crate::sim::State;
use crate::sim::state::Scope;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Each has a quota of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Core,
    Registration,
}

impl Resource {
    pub(super) fn of(route: Route) -> Self {
        match route {
            Route::GenerateJitConfig => Self::Registration,
            _ => Self::Core,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Registration => "actions_runner_registration",
        }
    }
}

/// Whose quota a request is taken from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Payer {
    User,
    Installation,
}

#[derive(Clone, Copy)]
struct Quota {
    limit: u32,
    used: u32,
    /// In seconds since 1970.
    reset: u64,
}

/// What a secondary limit counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted {
    Points(Option<Route>),
    Content,
}

#[derive(Default)]
pub struct Meter {
    pub(super) in_flight: u32,
    quotas: HashMap<(Payer, Resource), Quota>,
    /// When each unit was spent, for each limit and its period.
    spent: HashMap<(Payer, Counted, Duration), VecDeque<Instant>>,
    registrations: HashMap<Scope, VecDeque<Instant>>,
    throttled_until: Option<Instant>,
}

impl Meter {
    pub fn throttle(&mut self, period: Duration) {
        self.throttled_until = Some(Instant::now() + period);
    }
}

impl State {
    pub(in crate::sim) fn spend_quota(&mut self, resource: Resource, left: u32, reset_in: Duration) {
        let reset = whole_seconds(self.clock.unix(Instant::now() + reset_in));
        for payer in [Payer::User, Payer::Installation] {
            let quota = quota(self, payer, resource);
            *quota = Quota { used: quota.limit.saturating_sub(left), reset, ..*quota };
        }
    }
}

fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// The current window of a quota. A window opens with the first request after the last one closed.
fn quota(state: &mut State, payer: Payer, resource: Resource) -> &mut Quota {
    let limits = &state.settings.limits;
    let (limit, window) = match resource {
        Resource::Core => (limits.core, HOUR),
        Resource::Registration => (limits.registrations, limits.registration_window),
    };
    let now = state.clock.unix(Instant::now());
    let fresh = Quota { limit, used: 0, reset: (now + window).as_secs() };
    let quota = state.meter.quotas.entry((payer, resource)).or_insert(fresh);
    *quota = if now.as_secs() >= quota.reset { fresh } else { Quota { limit, ..*quota } };
    quota
}

/// A secondary limit that applies to a request.
struct Window {
    counted: Counted,
    period: Duration,
    allowed: usize,
    cost: usize,
}

fn windows(state: &State, call: &Call) -> Vec<Window> {
    let limits = &state.settings.limits;
    let mut windows = vec![Window {
        counted: Counted::Points(Some(call.route).filter(|_| !limits.points_are_shared)),
        period: MINUTE,
        allowed: limits.points as usize,
        cost: if call.head.method == Method::GET { 1 } else { 5 },
    }];
    if limits.registrations_are_content && call.route == Route::GenerateJitConfig {
        let content = |(period, allowed)| Window { counted: Counted::Content, period, allowed, cost: 1 };
        windows.extend([(MINUTE, 80), (HOUR, 500)].map(content));
    }
    windows
}

/// How long the secondary limits keep this request out, if they do.
fn secondary_wait(state: &mut State, payer: Payer, windows: &[Window]) -> Option<Duration> {
    let now = Instant::now();
    if let Some(end) = state.meter.throttled_until.filter(|&end| now < end) {
        return Some(end - now);
    }
    if state.meter.in_flight > state.settings.limits.concurrent {
        return Some(MINUTE);
    }
    windows.iter().find_map(|window| {
        let spent = state.meter.spent.entry((payer, window.counted, window.period)).or_default();
        forget_older(spent, window.period);
        (spent.len() + window.cost > window.allowed).then_some(MINUTE)
    })
}

fn forget_older(times: &mut VecDeque<Instant>, age: Duration) {
    times.drain(..times.partition_point(|at| at.elapsed() >= age));
}

fn secondary_refusal(state: &mut State, wait: Duration) -> Reply {
    state.traffic.secondary_refusals += 1;
    let message = "You have exceeded a secondary rate limit. Please wait before you try again.";
    Reply::error(state.settings.limits.status, message).header("retry-after", whole_seconds(wait))
}

/// Counts a registration against its scope's limit.
pub fn admit_registration(state: &mut State, scope: &Scope) -> Result<(), Reply> {
    let (limits, recent) =
        (&state.settings.limits, state.meter.registrations.entry(scope.clone()).or_default());
    forget_older(recent, 5 * MINUTE);
    if limits.enabled && recent.len() >= limits.registrations_per_scope as usize {
        return Err(secondary_refusal(state, MINUTE));
    }
    recent.push_back(Instant::now());
    Ok(())
}

/// Runs the handler if the limits allow, and charges for it.
pub fn metered(
    state: &mut State,
    call: &Call,
    payer: Payer,
    handle: impl FnOnce(&mut State) -> Answer,
) -> Reply {
    if !state.settings.limits.enabled {
        return handle(state).unwrap_or_else(|refusal| refusal);
    }
    let (resource, windows) = (Resource::of(call.route), windows(state, call));
    let (status, is_free) = (state.settings.limits.status, call.route == Route::RateLimit);
    let before = *quota(state, payer, resource);
    let reply = if let Some(wait) = secondary_wait(state, payer, &windows) {
        secondary_refusal(state, wait)
    } else if before.used >= before.limit && !is_free {
        state.traffic.quota_refusals += 1;
        Reply::error(status, "API rate limit exceeded for user ID 1.")
    } else {
        let reply = handle(state).unwrap_or_else(|refusal| refusal);
        let modified = reply.status != Some(304);
        if modified || state.settings.limits.not_modified_costs_a_point {
            for Window { counted, period, cost, .. } in windows {
                let spent = state.meter.spent.entry((payer, counted, period)).or_default();
                spent.extend(std::iter::repeat_n(Instant::now(), cost));
            }
        }
        Reply { charged: modified && !is_free, ..reply }
    };
    let quota = quota(state, payer, resource);
    quota.used += u32::from(reply.charged);
    reply
        .header("x-ratelimit-limit", quota.limit)
        .header("x-ratelimit-remaining", quota.limit.saturating_sub(quota.used))
        .header("x-ratelimit-used", quota.used)
        .header("x-ratelimit-reset", quota.reset)
        .header("x-ratelimit-resource", resource.name())
}

pub fn overview(state: &mut State, payer: Payer) -> Reply {
    if !state.settings.limits.enabled {
        return Reply::error(404, "Rate limiting is not enabled.");
    }
    let show = |Quota { limit, used, reset }| -> Value {
        json!({ "limit": limit, "used": used, "remaining": limit.saturating_sub(used), "reset": reset })
    };
    let [core, registration] = [Resource::Core, Resource::Registration].map(|of| *quota(state, payer, of));
    let resources = json!({
        Resource::Core.name(): show(core),
        Resource::Registration.name(): show(registration),
        "search": show(Quota { limit: 30, used: 0, ..core }),
    });
    Reply::json(200, &json!({ "resources": resources, "rate": show(core) }))
}
