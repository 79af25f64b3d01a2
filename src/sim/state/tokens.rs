//! Tokens that expire, and what each allows.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use tokio::time::Instant;

use super::{Scope, State, alphanumeric};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Installation,
    Registration,
    /// For the scale set service.
    Admin,
    /// For a scale set's messages.
    Queue,
}

#[derive(Clone)]
pub struct Grant {
    pub kind: TokenKind,
    pub scope: Scope,
    /// The scale set and session of a queue token.
    pub session: Option<(u64, String)>,
}

impl State {
    pub(in crate::sim) fn issue(&mut self, grant: Grant, lifetime: Duration) -> String {
        let (nonce, expiry) =
            (alphanumeric(&mut self.random, 32), self.clock.unix(Instant::now() + lifetime));
        let parts =
            [json!({ "typ": "JWT", "alg": "RS256" }), json!({ "exp": expiry.as_secs() }), json!(nonce)];
        let jwt = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let token = match grant.kind {
            TokenKind::Installation => format!("ghs_{}_{jwt}", crate::sim::App::ID),
            TokenKind::Registration => nonce.to_uppercase(),
            TokenKind::Admin | TokenKind::Queue => jwt,
        };
        self.tokens.insert(token.clone(), grant);
        let expired = token.clone();
        self.after(lifetime, move |state| drop(state.tokens.remove(&expired)));
        token
    }

    pub(in crate::sim) fn grant(&self, token: Option<&str>, kind: TokenKind) -> Option<&Grant> {
        self.tokens.get(token?).filter(|grant| grant.kind == kind)
    }

    pub(in crate::sim) fn expire_tokens(&mut self, kind: TokenKind) {
        self.tokens.retain(|_, grant| grant.kind != kind);
    }

    /// The personal token and every other that is valid now, for a search for leaks.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.tokens.keys().chain([&self.personal_token]).map(String::as_str)
    }
}
