//! The real binary on Kubernetes, beyond the contract of all backends.

use std::path::Path;

use gha_dispatcher::sim::{Conclusion, GitHub, Job, Settings};
use serde_json::json;

use super::{access::namespace_without, rig::SECRET};
use crate::{
    contract::{Kubernetes, Subject, Trial},
    support::{BINARY, Cluster, KubeNamespace, Namespace, Setup, eventually, eventually_some},
};

const REPOSITORY: &str = "acme/widgets";

/// A pool on Kubernetes whose runners reach the simulated GitHub.
fn pool(keys: &str) -> String {
    format!(
        "[pools.pods]\nlabels = ['pods']\nimage = '{}'\ncommand = ['/home/runner/run.sh']
        host_network = true\ncpu = 0.01\nmemory = '64 MiB'\n{keys}",
        KubeNamespace::IMAGE
    )
}

/// Runs `script` as a job that asks for `label`, and returns its output.
async fn output(github: &GitHub, label: &str, script: &str) -> String {
    github.queue(REPOSITORY, Job::new(label, [label]).script(script));
    eventually_some(&format!("the job `{label}` has run"), async || github.job(label)?.script_result)
        .await
        .output
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn in_a_pod_it_uses_the_service_account_and_its_namespace() {
    let (github, namespace) = (GitHub::start(Settings::default()).await.unwrap(), KubeNamespace::new().await);
    let config = format!(
        "listen = '127.0.0.1:0'\ngithub.url = {:?}\n[kubernetes]\n{}",
        github.url(REPOSITORY),
        pool("")
    );
    let setup = Setup::new(&config);
    // The image has only BusyBox, so the binary and what it needs come from the host.
    let paths = [BINARY, setup.directory().to_str().unwrap(), "/lib", "/lib64", "/usr/lib", "/etc/ssl/certs"];
    let (volumes, mounts): (Vec<_>, Vec<_>) =
        (paths.iter().filter(|path| Path::new(path).exists()).enumerate())
            .map(|(index, path)| {
                let name = format!("host-{index}");
                (
                    json!({ "name": name, "hostPath": { "path": path } }),
                    json!({ "name": name, "mountPath": path, "readOnly": true }),
                )
            })
            .unzip();
    let container = json!({
        "name": "dispatcher",
        "image": KubeNamespace::IMAGE,
        "command": [BINARY, "run", "--config", setup.config_path()],
        "securityContext": { "runAsUser": 0 },
        "volumeMounts": mounts,
        // The testbed routes no Service.
        "env": [
            { "name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1" },
            { "name": "KUBERNETES_SERVICE_PORT", "value": "6443" },
            { "name": "GITHUB_TOKEN", "value": github.token() },
        ],
    });
    let account = KubeNamespace::ACCOUNT;
    let pod = json!({ "serviceAccountName": account, "hostNetwork": true, "volumes": volumes, "containers": [container] });
    namespace.create("pods", json!({ "metadata": { "name": "dispatcher" }, "spec": pod })).await;

    assert_eq!(output(&github, "pods", "test -e /var/run/secrets || echo no token").await, "no token\n");
    eventually("only the dispatcher is left", async || namespace.contents().await == ["pods/dispatcher"])
        .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn one_daemon_gives_a_nomad_variable_to_runners_on_kubernetes_and_nomad() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    let cluster = Cluster::private("").await;
    cluster.add_client("client", "").await;
    let (nomad, kubernetes) = (Namespace::on(&cluster).await, KubeNamespace::new().await);
    nomad.put_variable("ci/npm", json!({ "token": SECRET })).await;
    let secret = "env.NPM_TOKEN = { nomad_variable = 'ci/npm', key = 'token' }";
    let config = format!(
        "github.url = {:?}\n[nomad]\n[kubernetes]\n{}
        [pools.tasks]\nlabels = ['tasks']\nbackend = 'nomad'\ndriver = 'raw_exec'\ncpu = 0.05\nmemory = '64 MiB'
        command = [{BINARY:?}, 'sim-runner']\n{secret}",
        github.url(REPOSITORY),
        pool(&format!("backend = 'kubernetes'\n{secret}")),
    );
    let _dispatcher = Setup::new(&config)
        .envs(nomad.env())
        .envs(kubernetes.env())
        .env("GITHUB_TOKEN", github.token())
        .start();

    let script = r#"printf %s "${KUBERNETES_PORT:+pod}${NOMAD_ALLOC_ID:+task} $NPM_TOKEN""#;
    let outputs = tokio::join!(output(&github, "pods", script), output(&github, "tasks", script));
    assert_eq!(outputs, (format!("pod {SECRET}"), format!("task {SECRET}")));
    eventually("nothing is left", async || {
        kubernetes.contents().await.is_empty() && nomad.jobs().await.is_empty()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_job_that_never_got_its_secret_is_removed_by_the_next_daemon() {
    // With no right to Secrets, a daemon can neither finish a launch nor undo it.
    let namespace = namespace_without("secrets", &["create", "delete"]).await;
    let mut trial = Trial::new(Kubernetes(namespace)).await.start();
    trial.queue(trial.job("build").script("true"));
    eventually("a Job is left", async || !trial.objects().await.is_empty()).await;
    trial.dispatcher().kill();

    trial.subject.0.patch("roles/gha-dispatcher", KubeNamespace::least_role()).await;
    trial.dispatcher().restart();
    trial.succeeds("build").await;
    trial.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_runner_that_fails_stays_for_its_log_without_its_secret() {
    let mut trial = Trial::new(Kubernetes::new().await).await.script("echo last words; exit 1").start();
    trial.fails_with("exited with code 1").await;
    let namespace = &trial.subject.0;
    eventually("no Secret is left", async || namespace.names("secrets").await.is_empty()).await;
    let failed = eventually_some("a pod has failed", async || {
        namespace.names("pods?fieldSelector=status.phase=Failed").await.pop()
    });
    assert_eq!(namespace.get(&format!("pods/{}/log", failed.await)).await, "last words\n");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_runner_that_cannot_start_is_given_up_with_its_reason() {
    let keys = "image = 'absent:1'\npull = 'never'\nstart_timeout = '15s'";
    Trial::new(Kubernetes::new().await).await.pool(keys).start().fails_with("ErrImageNeverPull").await;
}

/// A daemon whose only kubeconfig is `kubeconfig`.
fn with_kubeconfig(github: &GitHub, keys: &str, kubeconfig: &str) -> Setup {
    let config = format!("github.url = {:?}\n[kubernetes]\n{keys}\n{}", github.url(REPOSITORY), pool(""));
    Setup::new(&config).env("GITHUB_TOKEN", github.token()).file("kubeconfig", kubeconfig)
}

#[tokio::test]
async fn credentials_that_cannot_work_end_the_daemon_and_are_not_quoted() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    for (keys, kubeconfig, words) in [
        ("", "", "there is no kubeconfig"),
        ("context = 'prod'", "", "names a `context`, but there is no kubeconfig"),
        ("kubeconfig = 'absent'", "", "absent"),
        ("kubeconfig = 'kubeconfig'\ncontext = 'prod'", "contexts: []", "context: prod"),
        ("kubeconfig = 'kubeconfig'", "users: [{ name: a, user: s3cret }]", "is not a valid kubeconfig"),
    ] {
        let mut dispatcher = with_kubeconfig(&github, keys, kubeconfig).start();
        assert!(!dispatcher.exit().await.success());
        let log = dispatcher.log();
        assert!(log.contains(words) && !log.contains("s3cret"), "{log}");
    }
}

#[tokio::test]
async fn a_cluster_that_is_away_is_reported_once_and_waited_for() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    // Bound and not listening, so that each connection is refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": format!("http://{}", socket.local_addr().unwrap()) } }],
    });
    let mut dispatcher =
        with_kubeconfig(&github, "kubeconfig = 'kubeconfig'", &kubeconfig.to_string()).start();
    dispatcher.logs(&["WARN", "cannot list jobs: cannot reach Kubernetes: Connection refused"]).await;
    assert!(dispatcher.is_running() && !dispatcher.log().contains("ERROR"));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn jobs_fall_back_from_a_full_nomad_to_kubernetes_and_return() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    let cluster = Cluster::private("").await;
    cluster.add_client("client", "client { memory_total_mb = 100 }").await;
    let (nomad, kubernetes) = (Namespace::on(&cluster).await, KubeNamespace::new().await);
    let config = format!(
        "github.url = {:?}\n[nomad]\n[kubernetes]\n{}
        [pools.tasks]\nlabels = ['pods']\nbackend = 'nomad'\ndriver = 'raw_exec'\nmemory = '64 MiB'
        command = [{BINARY:?}, 'sim-runner']\nfallback = 'pods'\nfallback_after = '10s'\nfallback_for = '1s'",
        github.url(REPOSITORY),
        pool("backend = 'kubernetes'"),
    );
    let setup = Setup::new(&config).envs(nomad.env()).envs(kubernetes.env());
    let dispatcher = setup.env("GITHUB_TOKEN", github.token()).start();
    let place_of = async |name: &str| {
        github.queue(REPOSITORY, Job::new(name, ["pods"]).endless());
        let runner = eventually_some(name, async || github.job(name)?.runner_name).await;
        let report =
            github.inspect(|state| state.reports().iter().find(|it| it.runner_name == runner).cloned());
        if report.unwrap().env.contains_key("NOMAD_ALLOC_ID") { "Nomad" } else { "Kubernetes" }
    };
    let finish = |name| github.finish(github.job(name).unwrap().id, Conclusion::Success);

    assert_eq!([place_of("fills the node").await, place_of("overflows").await], ["Nomad", "Kubernetes"]);
    dispatcher.logs(&["memory is exhausted"]).await;
    ["fills the node", "overflows"].into_iter().for_each(finish);
    eventually("Nomad is empty", async || nomad.jobs().await.is_empty()).await;
    // Until `fallback_for` has surely passed.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(place_of("returns").await, "Nomad");
    finish("returns");
    eventually("nothing is left", async || {
        kubernetes.contents().await.is_empty()
            && nomad.jobs().await.is_empty()
            && github.counts().registrations == 0
    })
    .await;
}
