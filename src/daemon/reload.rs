//! Puts a new config in force: all of it, or on any error none of it.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use futures::{Stream, StreamExt};
use tokio::{sync::watch, time::Instant};
use tracing::{error, info};

use super::{Calls, Services, Setup, Status};
use crate::{
    backend,
    config::{self, Config},
    github,
    model::{BackendKind, SecretSource},
    secrets::Secrets,
};

/// The loop works on with the old config for as long as the new one is being checked.
pub async fn follow(
    reloads: impl Stream<Item = Result<Setup>>,
    current: &watch::Sender<Calls>,
    status: &watch::Sender<Status>,
) -> Infallible {
    let mut reloads = pin!(reloads);
    while let Some(setup) = reloads.next().await {
        let old = current.borrow().clone();
        let outcome = async { succeed(&old, setup?).await }.await.map_err(|error| format!("{error:#}"));
        let refusal = outcome.as_ref().err().map(|cause| (Instant::now(), cause.as_str().into()));
        status.send_modify(|status| status.refused_reload = refusal);
        match outcome {
            Ok(new) => {
                if Arc::ptr_eq(&old.services.github, &new.services.github) {
                    new.services.github.reconfigure(&new.setup.config);
                }
                current.send_replace(new);
                info!("reloaded the config");
            }
            Err(cause) => error!(cause, "the reload is refused; the old config stays"),
        }
    }
    pending().await
}

/// Keeps each service whose settings are unchanged, and with it all that it has learnt.
async fn succeed(calls: &Calls, setup: Setup) -> Result<Calls> {
    let (old, new, services) = (&calls.setup.config, &setup.config, &calls.services);
    let fixed = fixed_keys_changed(old, new).join(", ");
    ensure!(fixed.is_empty(), "{fixed} cannot change in a running daemon; restart it");

    let same_nomad = old.nomad == config::Nomad { mhz_per_core: old.nomad.mhz_per_core, ..new.nomad.clone() };
    let same_secrets = same_nomad && old.credentials().eq(new.credentials());
    let secrets = if same_secrets { services.secrets.clone() } else { Secrets::new(new) };

    // A backend that has left the config stays, since its runners still have to be cleaned up.
    let mut backends = services.backends.clone();
    for &kind in &new.backends {
        let is_unchanged = match kind {
            BackendKind::Nomad => same_secrets,
            // Its credentials may be in a kubeconfig, which has to be read again.
            BackendKind::Kubernetes => false,
            BackendKind::Docker => true,
            BackendKind::Process => old.process == new.process,
        };
        if !(is_unchanged && old.backends.contains(&kind)) {
            let backend = backend::connect(kind, new, &secrets).await;
            backends.insert(kind, backend.with_context(|| format!("cannot set up the {kind} backend"))?);
        }
    }

    // A source reads its credentials through the secrets that it was made with.
    let needs_nomad = new.credentials().any(|source| matches!(source, SecretSource::NomadVariable { .. }));
    let github = if old.github == new.github && (same_secrets || !needs_nomad) {
        services.github.vet(new).await?;
        services.github.clone()
    } else {
        github::connect(new, &secrets).await?
    };
    Ok(Calls::new(setup, Services { github, backends, secrets }))
}

/// Of the keys that say whose runners are, where they are, and how the daemon is reached.
fn fixed_keys_changed(old: &Config, new: &Config) -> Vec<&'static str> {
    /// A table that comes or goes moves no runner.
    fn differs<T, K: PartialEq>(old: &Option<T>, new: &Option<T>, key: impl Fn(&T) -> &K) -> bool {
        old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| key(old) != key(new))
    }
    let webhook = |config: &Config| config.github.webhook.as_ref().map(|webhook| webhook.listen);
    let keys = [
        ("`name`", old.name != new.name),
        ("`github.url`", !old.github.site.url.eq_ignore_ascii_case(&new.github.site.url)),
        // Its scale sets would stay behind, and go on attracting jobs.
        ("`github.watch`", old.github.watch != new.github.watch),
        ("`nomad.namespace`", old.nomad.namespace != new.nomad.namespace),
        ("`nomad.region`", old.nomad.region != new.nomad.region),
        ("`kubernetes.namespace`", differs(&old.kubernetes, &new.kubernetes, |table| &table.namespace)),
        ("`docker.host`", differs(&old.docker, &new.docker, |table| &table.host)),
        ("`process.directory`", differs(&old.process, &new.process, |table| &table.directory)),
        ("`listen`", old.listen != new.listen),
        ("`health_listen`", old.health_listen != new.health_listen),
        ("`github.webhook.listen`", webhook(old) != webhook(new)),
        ("`standby`", old.standby != new.standby),
    ];
    let changed: Vec<_> =
        keys.into_iter().filter_map(|(key, has_changed)| has_changed.then_some(key)).collect();
    // The owner's namespace is that of the first backend that has one.
    if changed.is_empty() && old.owner != new.owner { vec!["the namespace"] } else { changed }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Environment;

    const BASE: &str = "name = 'ci'
        github.url = 'https://github.com/o/r'
        nomad.namespace = 'a'
        kubernetes.namespace = 'b'
        docker.host = 'unix:///one.sock'
        pools.p = { labels = ['p'], backend = 'docker', max = 1 }\n";

    fn changed(from: &str, to: &str) -> Vec<&'static str> {
        let parse = |text: &str| Config::parse(text, "ci.toml".as_ref(), Environment::default()).unwrap();
        assert!(BASE.contains(from));
        fixed_keys_changed(&parse(BASE), &parse(&BASE.replacen(from, to, 1)))
    }

    #[test]
    fn what_would_lose_track_of_runners_or_listeners_is_refused_by_name() {
        for (from, to, key) in [
            ("'ci'", "'cd'", "`name`"),
            ("o/r", "o/s", "`github.url`"),
            ("'a'", "'c'", "`nomad.namespace`"),
            ("'b'", "'c'", "`kubernetes.namespace`"),
            ("one.sock", "two.sock", "`docker.host`"),
            ("", "nomad.region = 'east'\n", "`nomad.region`"),
            ("", "github.watch = 'scale-set'\n", "`github.watch`"),
            ("", "listen =  '127.0.0.1:1'\n", "`listen`"),
            ("", "health_listen = '127.0.0.1:1'\n", "`health_listen`"),
            ("", "standby.lock = 'nomad'\n", "`standby`"),
        ] {
            assert_eq!(changed(from, to), [key]);
        }
    }

    #[test]
    fn pools_and_further_backends_may_change() {
        for (from, to) in [("max = 1", "max = 2"), ("o/r", "O/R.git"), ("kubernetes.namespace = 'b'", "")] {
            assert_eq!(changed(from, to), [""; 0]);
        }
    }
}
