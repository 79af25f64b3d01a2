//! A GitHub App, installed on every organization.

use std::sync::LazyLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::call::Call;
use super::json;
use super::reply::{Answer, Page, Reply};
use super::route::Route;
use crate::sim::state::{Grant, Scope};
use crate::sim::{State, TokenKind};

/// What PKCS#8 puts before a 2048-bit RSA key.
const PKCS8_HEADER: usize = 26;

/// Made once in a process, since that is slow.
static KEY: LazyLock<KeyPair> =
    LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).expect("a supported key size"));

/// The App's credentials.
pub struct App;

impl App {
    pub const ID: u64 = 1_234_567;
    pub const CLIENT_ID: &str = "Iv23liSimulatedApp00";

    /// In PKCS#1, as GitHub hands it out.
    pub fn private_key() -> String {
        pem("RSA PRIVATE KEY", &pkcs8()[PKCS8_HEADER..])
    }

    pub fn private_key_pkcs8() -> String {
        pem("PRIVATE KEY", &pkcs8())
    }
}

fn pkcs8() -> Vec<u8> {
    KEY.as_der().expect("a key that we made can be encoded").as_ref().to_vec()
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines = Vec::from_iter(der.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

/// Answers the routes that take the App's JWT.
pub fn answer(state: &mut State, call: &Call) -> Answer {
    check_jwt(state, call.token().unwrap_or_default()).map_err(|complaint| Reply::error(401, complaint))?;
    let mut installations = state.organizations.iter().filter(|_| state.settings.app.installed);
    match call.route {
        Route::ListInstallations => {
            let all = Vec::from_iter(installations);
            let page = Page::of(state, call, all.len(), all.into_iter());
            Ok(page.reply(call, None, |&(_, id)| id, |&(owner, &id)| installation(state, owner, id)))
        }
        Route::CreateInstallationToken => {
            let wanted = call.id("installations")?;
            let (owner, _) = installations.find(|(_, id)| **id == wanted).ok_or_else(Reply::not_found)?;
            Ok(create_token(state, Scope::Organization(owner.clone())))
        }
        _ => {
            let scope = call.scope(state)?;
            let found = installations.find(|(owner, _)| state.is_within(&scope, owner));
            let (owner, &id) = found.ok_or_else(Reply::not_found)?;
            Ok(Reply::json(200, &installation(state, owner, id)))
        }
    }
}

fn check_jwt(state: &State, jwt: &str) -> Result<(), &'static str> {
    let claims = signed_claims(jwt).ok_or("A JSON web token could not be decoded")?;
    let issuer = &claims["iss"];
    if ![json!(App::ID), json!(App::ID.to_string()), json!(App::CLIENT_ID)].contains(issuer) {
        return Err("'Issuer' claim ('iss') must name the App");
    }
    let now = state.clock.unix(Instant::now()).as_secs();
    match (claims["iat"].as_u64(), claims["exp"].as_u64()) {
        (None, _) | (_, None) => Err("The claims 'iat' and 'exp' must be integers"),
        // A second of grace, as the two clocks round apart.
        (Some(issued), _) if issued > now + 1 => Err("'Issued at' claim ('iat') is in the future"),
        (_, Some(expiry)) if expiry <= now => Err("'Expiration time' claim ('exp') must be in the future"),
        (_, Some(expiry)) if expiry > now + 601 => {
            Err("'Expiration time' claim ('exp') is too far in the future")
        }
        _ => Ok(()),
    }
}

fn signed_claims(jwt: &str) -> Option<Value> {
    let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
    let object = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
    let (signed, signature) = jwt.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, KEY.public_key());
    key.verify(signed.as_bytes(), &decode(signature)?).ok()?;
    (object(header)?["alg"] == "RS256").then(|| object(claims))?
}

fn permissions() -> Value {
    json!({
        "actions": "read", "administration": "write", "metadata": "read",
        "organization_self_hosted_runners": "write",
    })
}

fn create_token(state: &mut State, scope: Scope) -> Reply {
    let lifetime = state.settings.app.token_lifetime;
    let token = state.issue(Grant { kind: TokenKind::Installation, scope, session: None }, lifetime);
    let body = json!({
        "token": token, "expires_at": state.clock.wall(Instant::now() + lifetime),
        "permissions": permissions(), "repository_selection": "all",
    });
    Reply::json(201, &body)
}

fn installation(state: &State, owner: &str, id: u64) -> Value {
    let (origin, created) = (&state.origin, state.clock.wall(state.clock.start));
    // The description wants an account to be an enterprise too.
    let as_enterprise = json!({ "name": owner, "slug": owner, "created_at": created, "updated_at": created });
    let account = json::merge(json::account(state, owner, "Organization"), as_enterprise);
    json!({
        "id": id, "app_id": App::ID, "client_id": App::CLIENT_ID, "app_slug": "dispatcher",
        "target_id": account["id"], "target_type": "Organization", "account": account,
        "access_tokens_url": format!("{origin}/api/v3/app/installations/{id}/access_tokens"),
        "repositories_url": format!("{origin}/api/v3/installation/repositories"),
        "html_url": format!("{origin}/organizations/{owner}/settings/installations/{id}"),
        "repository_selection": "all", "permissions": permissions(), "events": ["workflow_job"],
        "created_at": created, "updated_at": created,
        "single_file_name": null, "suspended_by": null, "suspended_at": null,
    })
}
