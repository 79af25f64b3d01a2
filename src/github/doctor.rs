//! Tries our credential and each permission, and registers no runner.

use http::{Method, StatusCode};

use super::{
    Transport,
    client::{Client, Error, Reply, Request},
    pages::Pages,
    poll::directory_path,
    scale_set, wire,
};
use crate::{
    config::{Config, Login, Scope, Watch},
    model::Finding,
    secrets::Secrets,
};

const CREDENTIAL: &str = "the credential";
const READ_JOBS: &str = "reading jobs";
const NETWORK: &str = "check `url`, `proxy` and `ca_cert` in [github], and this host's way to GitHub";

pub async fn examine(config: &Config, secrets: &Secrets) -> Vec<Finding> {
    let settings = &config.github;
    let renew = match &settings.login {
        Login::Token(source) => format!("put a valid token in {source}"),
        Login::App(app) => {
            format!("check the App's `id`, that {} has its key, and that it is installed", app.private_key)
        }
    };
    let transport = match Transport::network(settings, secrets).await {
        Ok(transport) => transport,
        Err(error) => return vec![Finding::failed("the connection", error, NETWORK)],
    };
    let doctor = match Client::new(settings, secrets, transport.clone()).await {
        Ok(client) => Doctor { client, config, renew },
        Err(error) => return vec![Finding::failed(CREDENTIAL, error, renew)],
    };

    let (scope, manage) = (settings.site.scope.api_path(), needs_for_runners(&settings.site.scope));
    let runners = doctor.get(&format!("{scope}/actions/runners?per_page=1")).await;
    if let Err(error) = &runners
        && ![Some(StatusCode::FORBIDDEN), Some(StatusCode::NOT_FOUND)].contains(&error.status())
    {
        return vec![doctor.judge(CREDENTIAL, runners, manage)];
    }
    let quota = runners.as_ref().ok().and_then(|reply| reply.number("x-ratelimit-remaining"));
    let detail = quota.map(|left| format!("{left} requests are left this hour"));
    let mut findings = vec![
        Finding { detail, ..Finding::passed(CREDENTIAL) },
        doctor.judge("listing runners", runners, manage),
    ];

    // This takes the same permission as a registration. The token that it gives is dropped unread.
    let path = format!("{scope}/actions/runners/registration-token");
    findings.push(doctor.judge(
        "registering runners",
        doctor.client.send(Request::new(Method::POST, &path)).await,
        manage,
    ));
    match settings.watch {
        Watch::Poll => findings.extend(doctor.reading_jobs().await),
        Watch::ScaleSet => findings.push(Finding::of(
            "the scale set service",
            scale_set::try_service(config, doctor.client, transport.clone()).await,
            "check that this GitHub has runner scale sets, and this host's way to their service; or set watch = \"poll\"",
        )),
    }
    if findings.iter().all(|finding| finding.fix.is_none()) {
        let fix = "mend [github], or provide the secret that it names";
        findings.push(Finding::of(
            "the checks at start-up",
            super::connect_through(transport, config, secrets).await,
            fix,
        ));
    }
    findings
}

fn needs_for_runners(scope: &Scope) -> &'static str {
    match scope {
        Scope::Repository { .. } => {
            "the repository permission \"Administration: read and write\" (classic token: repo)"
        }
        Scope::Organization(_) => {
            "the organization permission \"Self-hosted runners: read and write\" (classic token: admin:org)"
        }
        Scope::Enterprise(_) => "the scope manage_runners:enterprise",
    }
}

struct Doctor<'a> {
    client: Client,
    config: &'a Config,
    /// The fix for a credential that GitHub does not take.
    renew: String,
}

impl Doctor<'_> {
    async fn get(&self, path: &str) -> Result<Reply, Error> {
        self.client.send(Request::new(Method::GET, path)).await
    }

    fn judge<T>(&self, subject: &str, outcome: Result<T, Error>, needs: &str) -> Finding {
        let Err(error) = outcome else { return Finding::passed(subject) };
        let fix = match (&error, error.status()) {
            (Error::RateLimited, _) => {
                "wait, or give the dispatcher a credential that nothing else uses".into()
            }
            (Error::SignIn { is_lasting: true, .. }, _) | (_, Some(StatusCode::UNAUTHORIZED)) => {
                self.renew.clone()
            }
            (_, Some(StatusCode::FORBIDDEN)) => format!("grant {needs}"),
            (_, Some(StatusCode::NOT_FOUND)) => {
                format!(
                    "check that {} exists and that the credential covers it, with {needs}",
                    self.config.github.site.url
                )
            }
            _ => NETWORK.into(),
        };
        Finding::failed(subject, error, fix)
    }

    /// In the one repository, or in the first of each organization's.
    async fn reading_jobs(&self) -> Vec<Finding> {
        const NEEDS: &str = "the repository permission \"Actions: read\" (classic token: repo)";
        let settings = &self.config.github;
        let runs = async |repository: &str| self.get(&format!("{repository}/actions/runs?per_page=1")).await;
        if let Scope::Repository { .. } = settings.site.scope {
            return vec![self.judge(READ_JOBS, runs(&settings.site.scope.api_path()).await, NEEDS)];
        }
        let mut findings = Vec::new();
        for owner in settings.repositories.owners().collect::<std::collections::BTreeSet<_>>() {
            let served = |entry: wire::Entry| {
                settings.repositories.include(&entry.full_name).then_some(entry.full_name)
            };
            let (path, subject) = (directory_path(&settings.login, owner), format!("{READ_JOBS} in {owner}"));
            let listed = Pages::read(&self.client, &path, served).await;
            findings.push(match listed.map(|names| names.items().next().cloned()) {
                Ok(Some(name)) => self.judge(&subject, runs(&format!("/repos/{name}")).await, NEEDS),
                Ok(None) => Finding::warning(
                    subject,
                    "no repository is served",
                    "check `repositories`, and which the credential covers",
                ),
                failure => self.judge(&subject, failure, NEEDS),
            });
        }
        findings
    }
}
