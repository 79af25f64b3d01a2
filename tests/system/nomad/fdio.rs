//! `config/fdio.toml` serves FD.io's workflows.

use std::{process::Command, time::Duration};

use gha_dispatcher::{
    model::JIT_CONFIG_VARIABLE,
    sim::{Job, RUN_ID, Visibility},
};
use serde_json::{Value, json};

use crate::support::{
    Cluster, Namespace, REPOSITORY, Scene, Setup, eventually, eventually_some, runner_image, throughout,
};

/// Architecture, class, size and OS.
type LabelSet = (&'static str, &'static str, Option<&'static str>, &'static str);

const LABEL_SETS: [LabelSet; 12] = [
    ("x86_64", "builder", Some("csit"), "ubuntu2404"),
    ("aarch64", "builder", Some("csit"), "ubuntu2404"),
    ("x86_64", "builder", Some("vpp"), "ubuntu2404"),
    ("aarch64", "builder", Some("vpp"), "ubuntu2404"),
    ("x86_64", "builder", None, "ubuntu2404"),
    ("x86_64", "builder", None, "ubuntu2204"),
    ("x86_64", "builder", None, "debian12"),
    ("aarch64", "builder", None, "ubuntu2404"),
    ("aarch64", "builder", None, "ubuntu2204"),
    ("x86_64", "hst", Some("hst"), "ubuntu2404"),
    ("x86_64", "hst", Some("hst"), "ubuntu2204"),
    ("aarch64", "hst", Some("hst"), "ubuntu2204"),
];

fn job(name: &str, namespace: &str, (arch, class, size, os): LabelSet) -> Job {
    let asked =
        [("namespace", namespace), ("workflow", RUN_ID), ("arch", arch), ("class", class), ("os", os)];
    let asked = asked
        .into_iter()
        .chain(size.map(|size| ("size", size)))
        .map(|(key, value)| format!("fdio:{key}={value}"));
    Job::new(name, asked.chain(["self-hosted".into(), "nomad".into()])).endless()
}

/// The test image, under the name that [`setup`] gives to this OS and architecture.
fn image(os: &str, arch: &str) -> String {
    let image = format!("gha-dispatcher-test:{os}-{arch}");
    assert!(Command::new("docker").args(["tag", runner_image(), &image]).status().unwrap().success());
    image
}

async fn cluster_of(classes: &[&str]) -> Cluster {
    let cluster = Cluster::private("").await;
    for class in classes {
        cluster.add_client(class, &format!(r#"client {{ node_class = "{class}" }}"#)).await;
    }
    cluster
}

/// The file as it is, with overrides for what is not to be had here: GitHub, a registry and `/scratch`.
async fn setup(scene: &Scene) -> Setup {
    scene.github.set_visibility(REPOSITORY, Visibility::Public);
    scene.nomad.put_variable("ci/fdio", json!({ "SITE": scene.nomad.name })).await;
    let cache = json!(scene.nomad.cluster.directory().join("cache"));
    Setup::new(include_str!("../../../config/fdio.toml"))
        .envs(scene.nomad.env())
        .env("GITHUB_TOKEN", scene.github.token())
        .env("GHA_DISPATCHER__GITHUB__URL", scene.github.url(REPOSITORY))
        .env("GHA_DISPATCHER__POOLS__FDIO__IMAGE", "gha-dispatcher-test:{{vars.os}}-{{vars.arch}}")
        .env("GHA_DISPATCHER__POOLS__FDIO__HOST_NETWORK", "true")
        .env(
            "GHA_DISPATCHER__POOLS__FDIO__MOUNTS",
            format!("[{{ host = {cache}, path = '/scratch/ccache' }}]"),
        )
}

/// No node here has the other architecture, so a runner inside the test stands in for one that waits for it.
async fn stand_in_for_the_runner_of(scene: &Scene, name: &str) {
    let label = format!("fdio:workflow={}", scene.job(name).run);
    let registered =
        async || scene.github.registrations().into_iter().find(|runner| runner.labels.contains(&label));
    let runner = eventually_some("its runner is registered", registered).await.name;
    eventually("its Nomad job exists", async || scene.nomad.jobs().await.contains(&runner)).await;
    assert!(scene.nomad.allocations(&runner).await.is_empty());
    let variable = scene.nomad.api.get(&format!("var/nomad/jobs/{runner}")).await;
    tokio::spawn(scene.github.runner(variable["Items"][JIT_CONFIG_VARIABLE].as_str().unwrap()));
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn each_of_the_twelve_label_sets_gets_its_image_size_and_node() {
    let cluster = cluster_of(&["builder", "hst"]).await;
    let scene = Scene::in_namespace(Namespace::named(&cluster, "prod").await).await;
    let images = LABEL_SETS.map(|(arch, .., os)| image(os, arch));
    let _dispatcher = setup(&scene).await.env("GHA_DISPATCHER__POOLS__FDIO__IDLE_TIMEOUT", "1s").start();
    for set in LABEL_SETS {
        scene.queue(job(&format!("{set:?}"), "prod", set));
    }

    for (set @ (arch, class, size, _), image) in LABEL_SETS.into_iter().zip(images) {
        let (name, is_native) = (format!("{set:?}"), arch == std::env::consts::ARCH);
        if !is_native {
            stand_in_for_the_runner_of(&scene, &name).await;
        }
        let runner = scene.started(&name).await;
        let stored = scene.nomad.job(&runner).await;
        let constraints = stored["Constraints"].as_array().unwrap().iter();
        let constraints: Value = constraints.map(|one| json!([one["LTarget"], one["RTarget"]])).collect();
        let go_arch = if arch == "x86_64" { "amd64" } else { "arm64" };
        assert_eq!(constraints, json!([["${attr.cpu.arch}", go_arch], ["${node.class}", class]]), "{name}");
        let task = &stored["TaskGroups"][0]["Tasks"][0];
        let (config, resources) = (&task["Config"], &task["Resources"]);
        let amount = if size == Some("csit") { 12_000 } else { 24_000 };
        assert_eq!(
            json!([config["image"], config["privileged"], resources["CPU"], resources["MemoryMB"]]),
            json!([image, true, amount, amount]),
            "{name}"
        );
        if is_native {
            assert_eq!(scene.nomad.allocations(&runner).await[0]["NodeName"], class);
            assert_eq!(scene.report(&name).await.env["SITE"], "prod");
        }
        scene.finish(&name);
    }
    scene.ends_clean(12).await;
    assert_eq!(scene.counts().registered, 12);
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn prod_and_sandbox_serve_one_repository_and_leave_each_others_work_alone() {
    let cluster = cluster_of(&["builder"]).await;
    let prod = Scene::in_namespace(Namespace::named(&cluster, "prod").await).await;
    let sandbox = Scene { github: prod.github.clone(), nomad: Namespace::named(&cluster, "sandbox").await };
    let set @ (arch, .., os) = (std::env::consts::ARCH, "builder", None, "ubuntu2404");
    image(os, arch);
    for name in ["prod", "sandbox"] {
        prod.queue(job(name, name, set));
    }

    let mut first = setup(&prod).await.start();
    assert_eq!(prod.report("prod").await.env["SITE"], "prod");
    let second = setup(&sandbox)
        .await
        .env("GHA_DISPATCHER__NOMAD__NAMESPACE", "sandbox")
        .env("GHA_DISPATCHER__POOLS__FDIO__REQUIRE", "['fdio:namespace=sandbox']")
        .start();
    assert_eq!(sandbox.report("sandbox").await.env["SITE"], "sandbox");

    // Each start sweeps for orphans, and would take an unused registration of the other's for one.
    let prefix = sandbox.started("sandbox").await.rsplit_once('-').unwrap().0.to_owned();
    let unused = format!("{prefix}-aaaaaaaaaa");
    drop(second);
    prod.github.register(REPOSITORY, &unused, &["unused"]).unwrap();
    first.restart();
    prod.finish("prod");
    eventually("prod's runner has gone", async || prod.nomad.jobs().await.is_empty()).await;
    throughout(Duration::from_secs(8), async || {
        assert_eq!(sandbox.nomad.live_jobs().await, [sandbox.started("sandbox").await]);
        let counts = prod.counts();
        assert_eq!((counts.registered, counts.registrations, counts.running, counts.killed), (3, 2, 1, 0));
    })
    .await;
}
