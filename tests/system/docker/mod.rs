//! What is particular to Docker. The contract suite has the rest.

mod pulls;

use std::path::Path;

use gha_dispatcher::{
    backend::Blueprints,
    config::{Config, DockerHost},
};
use serde_json::{Value, json};

use crate::{
    contract::{Docker, Trial},
    manual::example,
    support::{Setup, docker, eventually},
};

fn inspect(container: &str) -> Value {
    serde_json::from_str::<Value>(&docker(&["container", "inspect", container])).unwrap()[0].take()
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn an_existing_volume_is_never_created_and_never_removed() {
    let trial = Trial::new(Docker).await;
    let volume = format!("cache-{:08x}", fastrand::u32(..));
    let mut trial =
        trial.pool(&format!("user = 0\nmounts = [{{ volume = {volume:?}, path = \"/cache\" }}]")).start();
    trial.fails_with(&format!("the host has no volume `{volume}`")).await;
    docker(&["volume", "create", &volume]);
    trial.output("echo kept >/cache/file").await;
    trial.leaves_nothing().await;
    assert_eq!(trial.output("cat /cache/file").await, "kept\n");
    trial.leaves_nothing().await;
    docker(&["volume", "rm", &volume]);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_failing_check_ends_the_runner_only_with_teardown() {
    let check = |teardown: bool| {
        let probe = r#"{ exec = ["sh", "-c", "! cat /tmp/ill"] }"#;
        format!(
            r#"checks = [{{ probe = {probe}, interval = "500ms", timeout = "1m", teardown = {teardown} }}]"#
        )
    };
    let trial = Trial::new(Docker).await.pool(&check(false)).start();
    let job = trial.begin("build").await;
    let runner = job.runner_name.clone().unwrap();
    docker(&["exec", &runner, "touch", "/tmp/ill"]);
    eventually("Docker shows it", async || inspect(&runner)["State"]["Health"]["Status"] == "unhealthy")
        .await;

    let script = "trap exit TERM; echo disk is full >/tmp/ill; sleep 600 & wait";
    let mut strict = trial.neighbour().pool(&check(true)).script(script).start();
    strict.fails_with("failed its health check: disk is full").await;
    strict.leaves_nothing().await;
    trial.finish(&job).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_runner_that_cannot_reach_its_docker_daemon_fails_before_it_takes_a_job() {
    let keys = "host_network = false\ndocker = { CONTAINER, command = [\"true\"] }";
    let mut trial = Trial::new(Docker).await.pool(keys).script("echo started").start();
    assert!(!trial.fails_with("docker: not found").await.contains("started"));
    trial.leaves_nothing().await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn running_out_of_memory_is_the_reason() {
    let trial = Trial::new(Docker).await.pool(r#"memory = "32 MiB""#).script("exec tail /dev/zero");
    trial.start().fails_with("ran out of memory").await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_runner_that_someone_removes_takes_its_other_parts_with_it() {
    let trial = Trial::new(Docker).await.pool(r#"mounts = [{ path = "/scratch" }]"#).start();
    let job = trial.begin("build").await;
    docker(&["rm", "--force", job.runner_name.as_ref().unwrap()]);
    eventually("nothing is left", async || trial.objects().await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn the_jobspec_of_the_docs_adds_to_the_built_in_one() {
    let jobspec = example("jobspecs", "ShmSize");
    let trial =
        Trial::new(Docker).await.file("own.hbs", jobspec).pool("jobspec = \"own.hbs\"\ncpu = 1.5").start();
    let job = trial.begin("build").await;
    let container = inspect(job.runner_name.as_ref().unwrap());
    let host = &container["HostConfig"];
    assert_eq!(
        json!([container["Config"]["Hostname"], host["ShmSize"], host["PidsLimit"], host["CpuShares"]]),
        json!(["builder", 1 << 30, 4096, 1536])
    );
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn ports_are_published_by_the_container_that_holds_the_network() {
    let jobspec = "{{> built-in}}\n---\ncontainers: { runner: { HostConfig: { PublishAllPorts: true } } }";
    let keys = "jobspec = \"own.hbs\"\nhost_network = false\n\
                sidecars = [{ name = \"beside\", CONTAINER, command = [\"true\"] }]";
    let trial = Trial::new(Docker).await.file("own.hbs", jobspec).pool(keys);
    trial.script("echo started; exit 3").start().fails_with("exited with code 3: started").await;
}

const MINIMAL: &str = "[github]\nurl = \"https://github.com/a/b\"\n[docker]\n[pools.p]\nlabels = [\"x\"]\n";

#[test]
fn a_jobspec_that_docker_would_ignore_in_part_or_that_breaks_a_runner_is_refused() {
    for (containers, words) in [
        ("runner: { Image: a, HostConfig: { Memroy: 1 } }", "no `containers.runner.HostConfig.Memroy`"),
        ("runner: { Image: a, HostConfig: { Mounts: [{ Targt: /a }] } }", "Mounts.Targt`"),
        ("runner: { Image: a, Cmd: run }", "containers.runner.Cmd"),
        ("runner: { Image: a, HostConfig: { AutoRemove: true } }", "remove `AutoRemove`"),
        ("runner: { Image: a, HostConfig: { RestartPolicy: { Name: always } } }", "remove `RestartPolicy`"),
        ("runner: { Image: a, Labels: { gha_dispatcher_owner: b } }", "the dispatcher sets it"),
        ("runner: { Image: a }, extra: { Image: a }", "`extra` would never run"),
        ("main: { Image: a }", "nothing named `runner`"),
    ] {
        let setup = Setup::new(&format!("{MINIMAL}jobspec = \"own.hbs\""));
        let setup = setup.file("own.hbs", &format!("containers: {{ {containers} }}"));
        let config = Config::load(&setup.config_path(), Default::default()).unwrap();
        let error = format!("{:#}", Blueprints::new(&config).err().unwrap());
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_engine_is_found_as_dockers_own_command_finds_it() {
    let host = |env: &[(&str, &str)]| {
        let env = env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Config::parse(MINIMAL, Path::new("test.toml"), env).map(|config| config.docker.unwrap().host)
    };
    let tcp = |address: &str, certs: Option<&str>| DockerHost::Tcp {
        address: address.into(),
        cert_path: certs.map(Into::into),
    };
    assert_eq!(host(&[]).unwrap(), DockerHost::Socket("/var/run/docker.sock".into()));
    assert_eq!(host(&[("DOCKER_HOST", "tcp://ci.example")]).unwrap(), tcp("ci.example:2375", None));
    let tls = [("DOCKER_HOST", "tcp://ci.example"), ("DOCKER_TLS_VERIFY", "1"), ("HOME", "/home/ci")];
    assert_eq!(host(&tls).unwrap(), tcp("ci.example:2376", Some("/home/ci/.docker")));
    assert!(host(&[("DOCKER_HOST", "ssh://ci.example")]).unwrap_err().to_string().starts_with("DOCKER_HOST"));
}
