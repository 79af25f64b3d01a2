//! The record of what clients have asked.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::call::Call;
use super::limits::Resource;
use super::reply::Reply;
use super::route::Route;
use crate::sim::{Deliveries, Log, State};

/// The runners' own requests are not part of it.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub total: usize,
    /// Requests refused because an hourly quota was spent.
    pub quota_refusals: usize,
    /// Requests refused by a secondary limit.
    pub secondary_refusals: usize,
    pub deliveries: Deliveries,
    /// Empty under [`Log::Counters`].
    pub requests: Vec<Request>,
    /// Filled only under [`Log::Exchanges`].
    pub exchanges: Vec<Exchange>,
    by_route: BTreeMap<Route, usize>,
    charged: BTreeMap<Resource, usize>,
}

impl Traffic {
    pub fn calls(&self, route: Route) -> usize {
        self.by_route.get(&route).copied().unwrap_or_default()
    }

    /// Since the start, across resets.
    pub fn quota_spent(&self, resource: Resource) -> usize {
        self.charged.get(&resource).copied().unwrap_or_default()
    }

    pub fn limits_tripped(&self) -> usize {
        self.quota_refusals + self.secondary_refusals
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    pub route: Route,
    /// With its query.
    pub path: String,
    /// `None` if the connection was dropped.
    pub status: Option<u16>,
    /// Whether it was taken from an hourly quota.
    pub charged: bool,
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub request_body: String,
    /// `None` if the connection was dropped.
    pub status: Option<u16>,
    pub reply_body: String,
}

/// Notes the request, and stamps its reply with a number and the time.
pub fn record(state: &mut State, call: &Call, reply: Reply) -> Reply {
    let (traffic, now) = (&mut state.traffic, Instant::now());
    let (method, uri) = (&call.head.method, &call.head.uri);
    traffic.total += 1;
    *traffic.by_route.entry(call.route).or_default() += 1;
    *traffic.charged.entry(Resource::of(call.route)).or_default() += usize::from(reply.charged);
    if state.settings.log >= Log::Requests {
        traffic.requests.push(Request {
            at: now,
            method: method.to_string(),
            route: call.route,
            path: uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            status: reply.status,
            charged: reply.charged,
        });
    }
    if state.settings.log >= Log::Exchanges {
        traffic.exchanges.push(Exchange {
            method: method.to_string(),
            path: uri.path().into(),
            query: call.query_pairs().into_owned().collect(),
            request_body: String::from_utf8_lossy(&call.body).into(),
            status: reply.status,
            reply_body: String::from_utf8_lossy(&reply.body).into(),
        });
    }
    reply
        .header("x-github-request-id", format!("51A0:{:08X}", traffic.total))
        .header("date", state.clock.wall(now).strftime("%a, %d %b %Y %H:%M:%S GMT"))
}
