//! All that one copy of the daemon sends and receives passes through here, and meets its faults.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri, header};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tower::{ServiceExt, service_fn};

use super::{copy::Deployment, fault::Fault, world::World};

/// Longer than the client waits.
const LONGEST_DELAY: Duration = Duration::from_secs(20);

pub struct Link {
    pub world: Arc<World>,
    pub deployment: Deployment,
    pub dead: CancellationToken,
    github: Router,
    /// How many more times a write may pass, there or back, before the copy crashes.
    fuse: Mutex<Option<u32>>,
    suspended_until: watch::Sender<Instant>,
    old_replies: Mutex<HashMap<Uri, http::Response<Bytes>>>,
    clock_jump: SignedDuration,
}

impl Link {
    pub fn new(world: &Arc<World>, deployment: Deployment) -> Arc<Self> {
        Arc::new(Self {
            world: world.clone(),
            deployment,
            dead: CancellationToken::new(),
            github: world.github.router(),
            fuse: None.into(),
            suspended_until: watch::Sender::new(Instant::now()),
            old_replies: Mutex::default(),
            clock_jump: SignedDuration::from_secs(world.random(|random| random.i64(-86_400..86_400))),
        })
    }

    pub fn light_fuse(&self, passes: u32) {
        *self.fuse.lock().unwrap() = Some(passes);
    }

    pub fn suspend_until(&self, end: Instant) {
        self.suspended_until.send_modify(|until| *until = end.max(*until));
    }

    pub async fn is_suspended(&self) {
        let _ = self.suspended_until.subscribe().wait_for(|until| Instant::now() < *until).await;
    }

    pub async fn is_awake(&self) {
        while let Some(until) = { Some(*self.suspended_until.borrow()) }.filter(|it| Instant::now() < *it) {
            sleep_until(until).await;
        }
    }

    /// A message leaves the copy, or reaches it. For one that is dead, this never returns.
    pub async fn pass(&self, is_write: bool) {
        self.is_awake().await;
        if let Some(passes) = self.fuse.lock().unwrap().as_mut().filter(|_| is_write) {
            match passes.checked_sub(1) {
                Some(left) => *passes = left,
                None => self.dead.cancel(),
            }
        }
        if self.dead.is_cancelled() {
            pending::<()>().await;
        }
    }

    /// GitHub, as this copy reaches it.
    pub fn router(self: &Arc<Self>) -> Router {
        let link = self.clone();
        Router::new().fallback_service(service_fn(move |request: Request| {
            let (link, is_write) = (link.clone(), request.method() != Method::GET);
            async move {
                link.pass(is_write).await;
                let reply = link.carry(request).await;
                link.pass(is_write).await;
                Ok::<_, Infallible>(reply)
            }
        }))
    }

    async fn carry(self: &Arc<Self>, request: Request) -> Response {
        let world = &self.world;
        if world.suffers(Fault::RefusedToken) {
            let reset = (Timestamp::now().as_second() + 3600).to_string();
            let quota =
                [("x-ratelimit-limit", "60"), ("x-ratelimit-remaining", "1"), ("x-ratelimit-reset", &reset)];
            return (StatusCode::UNAUTHORIZED, quota, r#"{"message":"Bad credentials"}"#).into_response();
        }
        if world.suffers(Fault::LostAccess) && request.uri().path().starts_with("/api/v3") {
            return (StatusCode::NOT_FOUND, r#"{"message":"Not Found"}"#).into_response();
        }
        if world.strikes(Fault::GitHubErrors) {
            return (StatusCode::BAD_GATEWAY, "<html>Unicorn!</html>").into_response();
        }
        let mut reply = match *request.method() {
            Method::GET if world.suffers(Fault::GitHubOldReplies) => self.possibly_old(request).await,
            Method::GET => self.clone().deliver(request).await,
            // A write that has left arrives, whatever becomes of its sender.
            _ => tokio::spawn(self.clone().deliver(request)).await.unwrap(),
        };
        hold(world.delay(Fault::GitHubDelays, LONGEST_DELAY)).await;
        if world.strikes(Fault::GitHubLostReplies) {
            let reset = std::io::Error::from(std::io::ErrorKind::ConnectionReset);
            return Body::from_stream(futures::stream::iter([Err::<Bytes, _>(reset)])).into_response();
        }
        if world.suffers(Fault::ClockJump) {
            shift_clock(reply.headers_mut(), self.clock_jump);
        }
        reply
    }

    async fn deliver(self: Arc<Self>, request: Request) -> Response {
        let world = &self.world;
        hold(world.delay(Fault::GitHubDelays, LONGEST_DELAY)).await;
        if request.method() == Method::DELETE {
            world.referee.see_deletion(self.deployment, request.uri().path());
        }
        self.github.clone().oneshot(request).await.into_response()
    }

    async fn possibly_old(self: &Arc<Self>, mut request: Request) -> Response {
        let uri = request.uri().clone();
        let old = self.old_replies.lock().unwrap().get(&uri).cloned();
        if let Some(old) = old.filter(|_| self.world.coin()) {
            return old.map(Body::from);
        }
        request.headers_mut().remove(header::IF_NONE_MATCH);
        let (head, body) = self.clone().deliver(request).await.into_parts();
        let Ok(body) = to_bytes(body, usize::MAX).await else {
            return StatusCode::BAD_GATEWAY.into_response();
        };
        let reply = http::Response::from_parts(head, body);
        if reply.status() == StatusCode::OK && uri.path().contains("/actions/run") {
            self.old_replies.lock().unwrap().entry(uri).or_insert_with(|| reply.clone());
        }
        reply.map(Body::from)
    }
}

/// Even a sleep of zero would last until the timer's next millisecond.
pub async fn hold(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

/// We cannot set our own time of day, so GitHub's moves instead. Only the difference matters.
fn shift_clock(headers: &mut HeaderMap, jump: SignedDuration) {
    let mut rewrite = |name: &str, shift: &dyn Fn(&str) -> String| {
        if let Some(value) = headers.get_mut(name) {
            *value = shift(value.to_str().unwrap()).parse().unwrap();
        }
    };
    rewrite("date", &|date| {
        let shifted = rfc2822::DateTimeParser::new().parse_timestamp(date).unwrap() + jump;
        rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&shifted).unwrap()
    });
    rewrite("x-ratelimit-reset", &|reset| (reset.parse::<i64>().unwrap() + jump.as_secs()).to_string());
}
