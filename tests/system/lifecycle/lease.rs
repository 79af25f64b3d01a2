//! Copies that elect a leader by a Kubernetes Lease.

use gha_dispatcher::sim::{Conclusion, GitHub, Job, Settings};
use nix::sys::signal::Signal;

use super::{LAUNCHING, LEADS, STANDS_BY, STEPS_DOWN, command, count, ready};
use crate::support::{KubeNamespace, REPOSITORY, Setup, eventually};

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn leadership_passes_on_a_stop_a_freeze_and_a_crash_and_no_job_notices() {
    let namespace = KubeNamespace::with_role(KubeNamespace::standby_role()).await;
    let github = GitHub::start(Settings::default()).await.unwrap();
    let config = format!(
        "github = {{ url = '{}', poll_interval = '500ms' }}\n[kubernetes]\n[standby]\n[pools.ci]\nlabels = ['ci']\n\
         image = '{}'\ncommand = ['/home/runner/run.sh']\nhost_network = true\ncpu = 0.1\nmemory = '64 MiB'",
        github.url(REPOSITORY),
        KubeNamespace::IMAGE
    );
    let start = async |as_what| {
        let copy = Setup::new(&config).envs(namespace.env()).env("GITHUB_TOKEN", github.token()).start();
        copy.logs(&[as_what]).await;
        ready(&copy).await;
        copy
    };
    let a_job_runs = async || {
        let before = github.counts().succeeded;
        github.queue(REPOSITORY, Job::new("short", ["ci"]));
        eventually("a job has run", async || github.counts().succeeded > before).await;
    };
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", namespace.name);
    github.queue(REPOSITORY, Job::new("long", ["ci"]).endless());

    let (mut first, mut second) = (start(LEADS).await, start(STANDS_BY).await);
    a_job_runs().await;
    assert_eq!(count(&second, LAUNCHING), 0);
    assert!(first.terminate().await.success());
    a_job_runs().await;

    let mut third = start(STANDS_BY).await;
    second.signal(Signal::SIGSTOP);
    third.logs(&[LEADS]).await;
    let launches = count(&second, LAUNCHING);
    second.signal(Signal::SIGCONT);
    second.logs(&[STEPS_DOWN]).await;
    a_job_runs().await;
    assert_eq!(count(&second, LAUNCHING), launches);

    third.kill();
    a_job_runs().await;
    github.finish(github.job("long").unwrap().id, Conclusion::Success);
    assert!(second.terminate().await.success());
    assert!(namespace.list(&path).await[0]["spec"]["holderIdentity"].is_null(), "it was released");
    eventually("nothing is left", async || {
        command(&second, &["cleanup"]).await.unwrap();
        namespace.contents().await.is_empty()
    })
    .await;
    assert!(namespace.list(&path).await.is_empty());
    let counts = github.counts();
    assert_eq!((counts.succeeded, counts.killed, counts.registrations), (5, 0, 0));
}
