//! The backend by itself, with one pool.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use gha_dispatcher::{
    backend::{self, Backend, Blueprints},
    config::Config,
    model::{
        BackendKind, BackendReport, Container, Delivery, JIT_CONFIG_VARIABLE, Metadata, Observed, Phase,
        RegistrationId, RunnerId, Target,
    },
    secrets::Secrets,
};
use serde_json::Value;
use tokio::sync::{Notify, mpsc};

use crate::support::{KubeNamespace, PATIENCE, eventually};

/// The value of the secret `{ env = "SECRET" }`.
pub const SECRET: &str = "s3cret $(HOME) $$ ${x} {{y}} \"q\" 'r'\nsecond line";
/// As the first process of a container, a bare `sleep` would ignore SIGTERM.
pub const IDLE: &str = "trap 'exit 143' TERM; sleep 600 & wait";

pub struct Rig {
    pub namespace: KubeNamespace,
    pub backend: Arc<dyn Backend>,
    config: Config,
    blueprints: Blueprints,
    secrets: Secrets,
    reported: Notify,
}

/// The key that has a container run `script`.
pub fn running(script: &str) -> String {
    format!("command = ['sh', '-c', {}]", toml::Value::from(script))
}

impl Rig {
    /// `keys` are the pool's. The image and a small size are there unless they say otherwise.
    pub async fn new(keys: &str) -> Self {
        Self::build(KubeNamespace::new().await, keys, "").await
    }

    /// `fields` amend the spec of the pod.
    pub async fn with_pod(keys: &str, fields: &str) -> Self {
        Self::build(KubeNamespace::new().await, keys, &format!("template: {{ spec: {{ {fields} }} }}")).await
    }

    /// `fields`, if any, amend the spec of the Job.
    pub async fn build(namespace: KubeNamespace, keys: &str, fields: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let small =
            format!("labels = ['a']\nimage = '{}'\ncpu = 0.01\nmemory = '32 MiB'", KubeNamespace::IMAGE);
        let mut pool: toml::Table = small.parse().unwrap();
        pool.extend(keys.parse::<toml::Table>().unwrap());
        if !fields.is_empty() {
            let jobspec = format!("{{{{> built-in}}}}\n---\nspec: {{ {fields} }}");
            std::fs::write(directory.path().join("own.hbs"), jobspec).unwrap();
            pool.insert("jobspec".into(), "own.hbs".into());
        }
        let pool = toml::Value::from(pool);
        let text = format!("github.url = 'https://github.com/o/r'\nkubernetes = {{}}\npools.a = {pool}");
        let mut variables = namespace.env();
        variables.insert("SECRET".into(), SECRET.into());
        variables.insert("COPY_OF_TOKEN".into(), namespace.token.clone());
        let config =
            Config::parse(&text, &directory.path().join("ci.toml"), variables.into_iter().collect()).unwrap();
        let secrets = Secrets::new(&config);
        let backend = backend::connect(BackendKind::Kubernetes, &config, &secrets).await.unwrap();
        Self {
            namespace,
            backend,
            blueprints: Blueprints::new(&config).unwrap(),
            config,
            secrets,
            reported: Notify::new(),
        }
    }

    pub fn new_runner(&self) -> RunnerId {
        self.config.owner.new_runner()
    }

    pub async fn launch(&self) -> RunnerId {
        let runner = self.new_runner();
        self.try_launch(&runner).await.unwrap();
        runner
    }

    pub async fn try_launch(&self, runner: &RunnerId) -> Result<()> {
        let fit = self.config.pools.fit(&["a"].iter().collect())?;
        let order = self.blueprints.order(runner, &fit)?;
        let mut secrets = self.secrets.deliveries(&order.workload).await?;
        let target = Target::Env(JIT_CONFIG_VARIABLE.into());
        secrets.push(Delivery { container: Container::MAIN.into(), target, value: "jit-config".into() });
        let metadata =
            Metadata { dispatcher: "test".into(), profile: fit.profile(), registration: RegistrationId(1) };
        self.backend.launch(&order, self.backend.prepare(&order).await?, &metadata, &secrets).await
    }

    /// Begins a watch, and returns what `pick` first finds in its reports.
    pub async fn try_watch<T>(&self, mut pick: impl FnMut(BackendReport) -> Option<T>) -> Result<T> {
        let (sender, mut reports) = mpsc::unbounded_channel();
        let report = move |report| drop(sender.send(report));
        let mut watch = self.backend.watch(&report).fuse();
        let (mut last, deadline) = (String::new(), tokio::time::Instant::now() + PATIENCE);
        loop {
            let report = tokio::select! {
                Err(error) = &mut watch => return Err(error),
                Some(report) = reports.recv() => report,
                () = tokio::time::sleep_until(deadline) => panic!("timed out; the last report was {last}"),
            };
            last = format!("{report:?}");
            self.reported.notify_waiters();
            if let Some(found) = pick(report) {
                return Ok(found);
            }
        }
    }

    /// What a dispatcher that starts now would find.
    pub async fn listing(&self) -> Vec<Observed> {
        let all = |report| if let BackendReport::Listing { all, .. } = report { Some(all) } else { None };
        self.try_watch(all).await.unwrap()
    }

    /// Waits for a phase in which `pick` finds something.
    pub async fn phase<T>(&self, runner: &RunnerId, pick: impl Fn(&Phase) -> Option<T>) -> T {
        let found = self.try_watch(|report| {
            let all = match report {
                BackendReport::Listing { all, .. } => all,
                BackendReport::Changed(one) => vec![one],
                BackendReport::Gone(_) => Vec::new(),
            };
            let phase = &all.iter().find(|observed| observed.runner == *runner)?.phase;
            let found = pick(phase);
            assert!(found.is_some() || !matches!(phase, Phase::Ended { .. }), "it is over: {phase:?}");
            found
        });
        found.await.unwrap()
    }

    pub async fn reaches(&self, runner: &RunnerId, wanted: Phase) {
        self.phase(runner, |phase| (*phase == wanted).then_some(())).await;
    }

    pub async fn is_pending_for(&self, runner: &RunnerId, words: &str) {
        let tells =
            |phase: &Phase| matches!(phase, Phase::Pending { reason: Some(text) } if text.contains(words));
        self.phase(runner, |phase| tells(phase).then_some(())).await;
    }

    pub async fn is_stuck_on(&self, runner: &RunnerId, words: &str) {
        let tells =
            |phase: &Phase| matches!(phase, Phase::Starting { detail: Some(text) } if text.contains(words));
        self.phase(runner, |phase| tells(phase).then_some(())).await;
    }

    /// The reason and exit code that are reported first.
    pub async fn end(&self, runner: &RunnerId) -> (String, Option<i64>) {
        self.phase(runner, |phase| match phase {
            Phase::Ended { reason, exit_code, .. } => Some((reason.clone(), *exit_code)),
            _ => None,
        })
        .await
    }

    /// As [`end`](Self::end), with a watch that is open before `cause` acts.
    pub async fn end_by(&self, runner: &RunnerId, cause: impl Future) -> (String, Option<i64>) {
        tokio::join!(self.once_watched(cause), self.end(runner)).1
    }

    /// Does `act` after a watch's next report.
    pub fn once_watched<T>(&self, act: impl Future<Output = T>) -> impl Future<Output = T> {
        self.reported.notified().then(|()| act)
    }

    pub async fn pod(&self) -> Value {
        self.namespace.list("pods").await.remove(0)
    }

    /// `pods/NAME`.
    pub async fn pod_path(&self) -> String {
        format!("pods/{}", self.pod().await["metadata"]["name"].as_str().unwrap())
    }

    pub async fn log(&self) -> String {
        self.namespace
            .get(&format!("{}/log?container=runner", self.pod_path().await))
            .await
            .as_str()
            .unwrap()
            .into()
    }

    /// Launches a runner, and returns what it wrote. It must succeed.
    pub async fn output(&self) -> String {
        let (reason, exit_code) = self.end(&self.launch().await).await;
        assert_eq!(exit_code, Some(0), "{reason}: {}", self.log().await);
        self.log().await
    }

    pub async fn is_left_empty(&self) {
        eventually("nothing is left", async || self.namespace.contents().await.is_empty()).await;
        assert_eq!(self.listing().await, []);
    }
}
