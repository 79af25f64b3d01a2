//! A set's one session, and the calls that take its token.

use std::{sync::Arc, time::Duration};

use http::{Method, StatusCode};
use secrecy::SecretString;
use serde_json::json;
use url::Url;

use super::{
    call::{Call, unusable},
    service::Service,
    set::{Place, Set},
    wire::{self, Totals},
};
use crate::github::Error;

/// GitHub answers a poll after about 50 s at the latest.
const POLL_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Session {
    pub place: Place,
    id: String,
    /// Absent in some of GitHub's incidents. Such a session is of no use, but must still be closed.
    queue: Option<Url>,
    token: SecretString,
}

impl Session {
    /// Fails with a 409 while another holds the session, which may be a process that has crashed.
    pub async fn open(
        set: &Set,
        service: &Service,
        place: Place,
        holder: &str,
    ) -> Result<Option<Totals>, Error> {
        let call = place.call(Method::POST, "/sessions").body(json!({ "ownerName": holder }));
        let reply = set.unless_gone(place, service.call_regardless(call).await).await?;
        let reply = reply.ok_or_else(|| unusable("a new session", "the scale set is gone"))?;
        let opened: wire::Session = reply.json()?;
        *set.session() = Some(Self::new(place, &opened));
        Ok(opened.statistics)
    }

    /// Gets the session a new token, or else finds that it has ended.
    pub async fn refresh(set: &Set, service: &Service) -> Result<Option<Totals>, Error> {
        let Some(old) = set.session().clone() else { return Ok(None) };
        let refreshed = match service.call_regardless(old.call(Method::PATCH)).await {
            Err(error) if error.is_client_error() => None,
            reply => Some(reply?.json::<wire::Session>()?),
        };
        let mut session = set.session();
        if session.as_ref().is_some_and(|session| session.id == old.id) {
            *session = refreshed.as_ref().map(|refreshed| Self::new(old.place, refreshed));
        }
        Ok(refreshed.and_then(|refreshed| refreshed.statistics))
    }

    /// Gives up the session now, and returns the call that lets the next holder in at once. Without
    /// that call, or if it fails, the session lapses by itself.
    pub fn close(set: &Set, service: &Arc<Service>) -> impl Future<Output = ()> + use<> {
        let (session, service) = (set.session().take(), service.clone());
        async move {
            let Some(session) = session else { return };
            if let Err(error) = service.call_regardless(session.call(Method::DELETE)).await {
                tracing::debug!(%error, "cannot close a scale set's session");
            }
        }
    }

    pub fn has_queue(&self) -> bool {
        self.queue.is_some()
    }

    /// The first message after `cursor`, or nothing if none comes for a while.
    pub async fn poll(
        &self,
        service: &Service,
        cursor: u64,
        capacity: usize,
    ) -> Result<Option<wire::Message>, Error> {
        let mut call = Call::new(Method::GET, "").long_poll(capacity, POLL_PATIENCE);
        if cursor > 0 {
            call = call.query("lastMessageId", cursor);
        }
        let reply = service.send(self.queue()?, &self.token, &call).await?;
        if reply.status == StatusCode::ACCEPTED { Ok(None) } else { reply.json().map(Some) }
    }

    pub async fn acknowledge(&self, service: &Service, message: u64) -> Result<(), Error> {
        service
            .send(self.queue()?, &self.token, &Call::new(Method::DELETE, message.to_string()))
            .await
            .map(drop)
    }

    /// Asks for jobs that are on offer. Those that we win are then assigned like any other.
    pub async fn acquire(&self, service: &Service, requests: &[u64]) -> Result<(), Error> {
        let call = self.place.call(Method::POST, "/acquirejobs").body(json!(requests));
        service.call_as(&self.token, call).await.map(drop)
    }

    /// Acquires all that is on offer, whether or not a message has said so.
    pub async fn acquire_all(&self, service: &Service) -> Result<(), Error> {
        let reply = service.call(self.place.call(Method::GET, "/acquirablejobs")).await?;
        if reply.status == StatusCode::NO_CONTENT {
            return Ok(());
        }
        let offers = reply.json::<wire::List<wire::Item>>()?.value;
        self.acquire(service, &Vec::from_iter(offers.iter().map(|offer| offer.request))).await
    }

    fn new(place: Place, session: &wire::Session) -> Self {
        Self {
            place,
            id: session.id.clone(),
            queue: session.queue.parse().ok(),
            token: session.token.as_str().into(),
        }
    }

    fn call(&self, method: Method) -> Call {
        self.place.call(method, &format!("/sessions/{}", self.id))
    }

    fn queue(&self) -> Result<&Url, Error> {
        self.queue.as_ref().ok_or_else(|| unusable("a new session", "it has no message queue"))
    }
}
