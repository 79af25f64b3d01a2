//! The keys that only a container can honour.

use super::{Outbox, Subject, Trial, quoted};

pub async fn user_group_and_working_directory_apply(subject: impl Subject) {
    let trial = Trial::new(subject).await.pool("user = 2001\ngroup = 2002\nworking_dir = \"/tmp\"").start();
    assert_eq!(trial.output("id -u; id -g; pwd").await, "2001\n2002\n/tmp\n");
}

pub async fn volumes_and_files_work_for_any_user_on_a_read_only_root(subject: impl Subject) {
    let keys = r#"
        user = 2001
        read_only_root = true
        files = { "/etc/tool/settings" = { content = "from the config\n" } }
        mounts = [{ path = "/scratch" }, { shared = "work", path = "/work" }, { shared = "work", path = "/view", read_only = true }]
        init = [{ CONTAINER, name = "fill", user = 2003, command = ["/bin/sh", "-c", "echo from init >/in/note && touch /scratch/own"], mounts = [{ shared = "work", path = "/in" }, { path = "/scratch" }] }]
    "#;
    let trial = Trial::new(subject).await.pool(keys).start();
    let script = "cat /work/note /etc/tool/settings; test -e /scratch/own && echo not private
        for place in /tmp /view /scratch /work; do touch $place/new 2>/dev/null && echo $place; done";
    assert_eq!(trial.output(script).await, "from init\nfrom the config\n/scratch\n/work\n");
    trial.leaves_nothing().await;
}

pub async fn a_host_path_is_mounted_as_asked(subject: impl Subject) {
    let out = Outbox::new();
    let mounts = format!(
        "mounts = [{{ {} }}, {{ host = {}, path = \"/view\", read_only = true }}]",
        out.mount(),
        quoted(out.path())
    );
    let trial = Trial::new(subject).await.pool(&mounts).start();
    let script = "echo kept >/out/report; ! touch /view/other 2>/dev/null && cat /view/report";
    assert_eq!(trial.output(script).await, "kept\n");
    trial.leaves_nothing().await;
    assert_eq!(out.report().await, "kept\n");
}

pub async fn the_runner_reaches_a_sidecar_on_localhost_even_after_it_has_failed(subject: impl Subject) {
    let out = Outbox::new();
    let server = "test -e /out/ran || { touch /out/ran; exit 1; }; exec nc -ll -p 7000 -e echo pong";
    let keys = format!(
        "host_network = false\nmounts = [{{ {mount} }}]
         sidecars = [{{ CONTAINER, name = \"server\", command = {command}, mounts = [{{ {mount} }}] }}]",
        mount = out.mount(),
        command = quoted(["/bin/sh", "-c", server]),
    );
    let script =
        "until nc 127.0.0.1 7000 | grep . >/out/draft; do sleep 0.2; done; mv /out/draft /out/report";
    let trial = Trial::new(subject).await.pool(&keys).script(script).start();
    trial.queue(trial.job("build"));
    assert_eq!(out.report().await, "pong\n");
}

pub async fn privilege_and_sysctls_come_only_when_asked(subject: impl Subject) {
    // Bit 21 is CAP_SYS_ADMIN.
    let script = "echo $(( 0x$(sed -n 's/^CapBnd:.//p' /proc/self/status) >> 21 & 1 )); cat /proc/sys/kernel/shm_rmid_forced";
    let plain = Trial::new(subject).await.start();
    let asked =
        plain.neighbour().pool("privileged = true\nsysctls = { \"kernel.shm_rmid_forced\" = \"1\" }").start();
    assert_eq!(plain.output(script).await, "0\n0\n");
    assert_eq!(asked.output(script).await, "1\n1\n");
}

pub async fn memory_is_a_limit(subject: impl Subject) {
    let trial = Trial::new(subject).await.pool(r#"memory = "96 MiB""#).start();
    let script =
        "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes";
    assert_eq!(trial.output(script).await, format!("{}\n", 96 << 20));
}

pub async fn fs_group_owns_volumes_and_files(subject: impl Subject) {
    let keys = r#"
        fs_group = 3000
        mounts = [{ path = "/scratch" }]
        files = { "/etc/for-the-group" = { content = "readable\n", mode = "0440" } }
    "#;
    let trial = Trial::new(subject).await.pool(keys).start();
    let script = "touch /scratch/new; stat -c %g /scratch/new; cat /etc/for-the-group";
    assert_eq!(trial.output(script).await, "3000\nreadable\n");
}
