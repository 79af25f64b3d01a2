//! `docker = true`: a Docker daemon for each runner, spelt out in the workload model.
//!
//! The runner has the daemon bind its work directory and its `externals` (Node.js) into a job's
//! containers, so the daemon must see both at the runner's own paths.

use serde::{Deserialize, Deserializer, de};

use crate::model::{Account, BackendKind, Container, Mount, MountSource, Value, Workload};

const IMAGE: &str = "docker:dind";
const WORK: &str = "/home/runner/_work";
const EXTERNALS: &str = "/home/runner/externals";
/// In the work directory, since Nomad has no room for a third shared volume.
const SOCKET: &str = "unix:///home/runner/_work/.docker.sock";
/// The group `docker` of GitHub's image.
const SOCKET_GROUP: u32 = 123;
const WAIT_SECONDS: u32 = 120;

/// The value of `docker`: the keys of the daemon's container, unless it is off.
#[derive(Default)]
pub(super) struct Switch(pub Option<Container>);

impl Switch {
    pub fn expand(self, workload: &mut Workload, backend: BackendKind) -> Result<(), String> {
        let Some(daemon) = self.0 else { return Ok(()) };
        let runner = &workload.main;
        let has_work_mount = runner.mounts.iter().any(|mount| mount.path.trim_end_matches('/') == WORK);
        let obstacles = [
            (!workload.uses_images(backend), "needs containers, and this pool runs commands on the host"),
            (workload.host_network, "and `host_network` would let the daemon rewrite the host's firewall"),
            (has_work_mount, "mounts /home/runner/_work itself; remove that from `mounts`"),
            (runner.env.contains_key("DOCKER_HOST"), "sets DOCKER_HOST itself; remove that from `env`"),
            (!daemon.name.is_empty(), "takes no `name`"),
        ];
        if let Some((_, obstacle)) = obstacles.iter().find(|(applies, _)| *applies) {
            return Err(format!("`docker` {obstacle}"));
        }
        workload.init.push(copy_externals(runner));
        workload.sidecars.push(complete(daemon, runner));
        connect(&mut workload.main);
        Ok(())
    }
}

fn shared(name: &str, path: &str) -> Mount {
    Mount { path: path.into(), source: MountSource::Shared(name.into()), sub_path: None, read_only: false }
}

fn copy_externals(runner: &Container) -> Container {
    Container {
        name: "docker-externals".into(),
        image: runner.image.clone(),
        pull: runner.pull,
        registry_auth: runner.registry_auth.clone(),
        user: runner.user.clone(),
        group: runner.group.clone(),
        command: ["cp", "-R", &format!("{EXTERNALS}/."), "/mnt/externals/"].map(Into::into).into(),
        mounts: vec![shared("docker-externals", "/mnt/externals")],
        ..Container::default()
    }
}

fn complete(mut daemon: Container, runner: &Container) -> Container {
    let group = if let Some(Account::Id(id)) = runner.group { id } else { SOCKET_GROUP };
    // The runner asks for the usual socket, too, to be bound into a job's containers.
    let ours = [
        "dockerd",
        "--host=unix:///var/run/docker.sock",
        &format!("--host={SOCKET}"),
        &format!("--group={group}"),
    ];
    daemon.args.splice(..0, ours.map(Into::into));
    daemon.mounts.extend([shared("docker-work", WORK), shared("docker-externals", EXTERNALS)]);
    daemon.image.get_or_insert_with(|| IMAGE.into());
    // A job's containers count against the daemon's memory.
    daemon.memory.get_or_insert(runner.memory());
    Container { name: "docker".into(), privileged: true, ..daemon }
}

fn connect(runner: &mut Container) {
    runner.mounts.push(shared("docker-work", WORK));
    runner.env.insert("DOCKER_HOST".into(), Value::Text(SOCKET.into()));
    if runner.command.is_empty() {
        // We cannot wrap an entry point that we do not know, but GitHub's run.sh can wait by itself.
        let seconds = Value::Text(WAIT_SECONDS.to_string());
        runner.env.entry("RUNNER_WAIT_FOR_DOCKER_IN_SECONDS".into()).or_insert(seconds);
    } else {
        // Unlike run.sh, this gives up: a runner without its daemon would take a job and fail it.
        let script = format!(
            "tries={}; until docker version >/dev/null 2>&1; do \
             [ $((tries -= 1)) -gt 0 ] && command -v docker >/dev/null || {{ docker version >/dev/null; exit 1; }}; \
             sleep 0.2; done; exec \"$@\"",
            WAIT_SECONDS * 5
        );
        runner.command.splice(..0, ["/bin/sh", "-c", &script, "wait-for-docker"].map(Into::into));
    }
}

impl<'de> Deserialize<'de> for Switch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Switch;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(r#"true, false, or a container's keys, as in { image = "docker:28-dind" }"#)
            }

            fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<Switch, E> {
                Ok(Switch(is_on.then(Container::default)))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Switch, A::Error> {
                Ok(Switch(Some(Container::deserialize(de::value::MapAccessDeserializer::new(map))?)))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}
