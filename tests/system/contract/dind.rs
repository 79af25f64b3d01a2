//! `docker = true`.

use std::fs;

use super::{Outbox, Subject, Trial, is_running, marker, quoted};
use crate::support::eventually;

/// Takes its time, and then leaves a file where its socket would be.
const STAND_IN: &str = r#"sleep 2; nc -ll -p 7000 -e cat /home/runner/externals/node &
    for word; do case $word in --host=unix:///home/*) echo "$1" >"${word#--host=unix://}" ;; esac; done
    trap exit TERM; wait"#;

/// All but the daemon itself, so that it also runs where no container can be both privileged and root.
pub async fn a_runner_waits_for_its_docker_daemon_and_shares_paths_and_ports_with_it(subject: impl Subject) {
    let out = Outbox::new();
    let keys = format!(
        "host_network = false\nmounts = [{{ {} }}]\ndocker = {{ CONTAINER, command = {} }}
         files = {{ \"/bin/docker\" = {{ content = {}, mode = \"0755\" }} }}",
        out.mount(),
        quoted(["/bin/sh", "-c", STAND_IN, "stand-in"]),
        quoted("#!/bin/sh\ntest -s \"${DOCKER_HOST#unix://}\"\n"),
    );
    let script = r#"cat "${DOCKER_HOST#unix://}" >/out/draft
        until nc 127.0.0.1 7000 | grep . >>/out/draft; do sleep 0.2; done; mv /out/draft /out/report"#;
    let trial = Trial::new(subject).await.pool(&keys).script(script).start();
    trial.queue(trial.job("build"));
    assert_eq!(out.report().await, "dockerd\nstands for Node.js\n");
}

/// What GitHub's runner does for `docker build`, `container:` and `services:`.
const RUNNER: &str = r#"
    work() {
        echo "images at first: $(docker images -q | wc -l), as $(id -u)"
        cd /home/runner/_work
        tar -cC / bin/busybox bin/sh bin/cat bin/nc bin/echo | docker import - base >/dev/null
        mkdir context
        printf 'FROM base\nRUN echo built >/note\n' >context/Dockerfile
        DOCKER_BUILDKIT=0 docker build -q -t job context >/dev/null 2>&1
        echo checked out >file
        docker run --rm -v "$PWD:/__w" -v /home/runner/externals:/__e:ro -v /var/run/docker.sock:/sock job \
            sh -c 'cat /note /__w/file /__e/node; test -S /sock && echo has the socket'
        docker run -d -p 127.0.0.1:7000:80 job nc -ll -p 80 -e echo service answers >/dev/null
        until nc 127.0.0.1 7000 </dev/null 2>/dev/null | grep .; do sleep 0.2; done
    }
    trap exit TERM
    (set -e; work) >/out/draft 2>&1
    mv /out/draft /out/report
    until [ -e /out/end ]; do sleep 0.1; done
"#;

/// Its image comes from `tests/testbed/dind-rootfs`.
pub async fn a_runner_builds_and_runs_containers_in_a_daemon_of_its_own(subject: impl Subject) {
    let (out, daemon) = (Outbox::new(), marker());
    // The test image has no iptables, and vfs works on any file system.
    let args = quoted(["--iptables=false", "--storage-driver=vfs", &format!("--label=test={daemon}")]);
    let keys = format!(
        "image = {image:?}\nuser = 1001\ngroup = 123\nhost_network = false\nmemory = \"512 MiB\"
         mounts = [{{ {mount} }}]\ndocker = {{ image = {image:?}, args = {args} }}",
        image = "gha-dispatcher-dind:1",
        mount = out.mount(),
    );
    let trial = Trial::new(subject).await.pool(&keys).script(RUNNER).start();
    let run = trial.queue(trial.job("build"));
    assert_eq!(
        out.report().await,
        "images at first: 0, as 1001\nbuilt\nchecked out\nstands for Node.js\nhas the socket\nservice answers\n"
    );
    assert!(is_running(&daemon));
    trial.github.cancel(run);
    fs::write(out.path().join("end"), "").unwrap();
    eventually("the daemon has ended", async || !is_running(&daemon)).await;
}
