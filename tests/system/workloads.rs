//! The workload model, as its page documents it and as each backend's dialect takes it.

use std::path::Path;

use gha_dispatcher::{
    backend::Blueprints,
    config::{Config, Environment},
    model::{Container, Placement, Workload},
};
use serde_json::json;

use crate::manual::example;

const PAGE: &str = include_str!("../../docs/workloads.md");

/// For each column of the page's table: the backend's table, and the pool's `driver`.
const COLUMNS: [(&str, Option<&str>); 6] = [
    ("[nomad]", None),
    ("[nomad]", Some("exec")),
    ("[nomad]", Some("raw_exec")),
    ("[kubernetes]\nnamespace = \"ci\"", None),
    ("[docker]", None),
    ("[process]\nuser = \"ci\"", None),
];

fn load(backend: &str, keys: &str) -> anyhow::Result<Config> {
    let text =
        format!("[github]\nurl = \"https://github.com/a/b\"\n{backend}\n[pools.p]\nlabels = [\"x\"]\n{keys}");
    let config = Config::parse(&text, Path::new("test.toml"), Environment::default())?;
    Blueprints::new(&config)?;
    Ok(config)
}

/// The cell of the table for the example `keys`.
fn verdict(keys: &str, (backend, driver): (&str, Option<&str>)) -> &'static str {
    let on_host = driver.is_some() || backend.starts_with("[process]");
    let mut pool = keys.replace('…', if on_host { r#"command = ["true"]"# } else { r#"image = "busybox""# });
    pool.extend(driver.map(|driver| format!("\ndriver = {driver:?}")));
    pool.extend((on_host && !keys.starts_with("command")).then_some("\ncommand = [\"true\"]"));
    let Err(error) = load(backend, &pool) else { return "yes" };
    let error = format!("{error:#}");
    let mut names = keys.lines().filter_map(|line| line.split(' ').next());
    let is_refusal = ["cannot honour", "on the host"].iter().any(|words| error.contains(words));
    assert!(is_refusal && names.any(|key| error.contains(&format!("`{key}`"))), "{backend} {keys}: {error}");
    "no"
}

fn rows() -> impl Iterator<Item = &'static str> {
    let table = PAGE.lines().skip_while(|line| !line.starts_with("| Example |")).skip(2);
    table.take_while(|line| line.starts_with('|'))
}

#[test]
fn the_table_says_what_each_backend_honours_and_the_rest_is_refused_by_name() {
    let true_row = |row: &str| {
        let example = row.split('|').nth(1).unwrap().trim();
        let keys = example.trim_matches('`').replace("` `", "\n");
        format!("| {example} | {} |", COLUMNS.map(|column| verdict(&keys, column)).join(" | "))
    };
    let wrong: Vec<String> = rows().map(true_row).filter(|row| !PAGE.contains(row)).collect();
    assert!(wrong.is_empty(), "docs/workloads.md should have:\n{}", wrong.join("\n"));
}

#[test]
fn the_table_has_every_key_of_the_model() {
    let parts = [json!(Container::default()), json!(Workload::default()), json!(Placement::default())];
    for key in parts.iter().flat_map(|part| part.as_object().unwrap().keys()) {
        // The first three are no keys of a pool, and the columns stand for `driver`.
        let is_exempt = ["name", "main", "placement", "driver"].contains(&key.as_str());
        assert!(is_exempt || rows().any(|row| row.starts_with(&format!("| `{key} = "))), "{key}");
    }
}

#[test]
fn a_docker_daemon_is_refused_where_it_would_do_harm_or_override_the_pool() {
    for (keys, words) in [
        ("host_network = true", "`host_network`"),
        (r#"mounts = [{ path = "/home/runner/_work/" }]"#, "remove that from `mounts`"),
        (r#"env = { DOCKER_HOST = "tcp://elsewhere" }"#, "remove that from `env`"),
    ] {
        let error = load("[docker]", &format!("docker = true\n{keys}")).unwrap_err().to_string();
        assert!(error.contains("test.toml:6") && error.contains(words), "{error}");
    }
}

#[test]
fn a_docker_daemon_takes_a_containers_keys_and_counts_as_privilege() {
    let keys = r#"memory = "3 GiB"
        vars = { version = "28" }
        docker = { image = "docker:{{vars.version}}-dind", args = ["--mtu=1400"] }"#;
    let config = load("[docker]", keys).unwrap();
    let shape = config.pools.shapes().next().unwrap();
    let daemon = &shape.workload.sidecars[0];
    assert_eq!(daemon.image.as_deref(), Some("docker:28-dind"));
    assert_eq!((daemon.args[0].as_str(), daemon.args.last().unwrap().as_str()), ("dockerd", "--mtu=1400"));
    assert_eq!(daemon.memory().in_mebibytes(), 3072);
    assert_eq!(shape.exposure(), Some("a privileged container"));
    assert!(
        load("[docker]", "docker = false")
            .unwrap()
            .pools
            .shapes()
            .all(|shape| shape.workload.sidecars.is_empty())
    );
}

#[test]
fn the_examples_load_and_render() {
    let text = include_str!("../../config/docker.toml");
    Blueprints::new(&Config::parse(text, Path::new("example.toml"), Environment::default()).unwrap())
        .unwrap();
    for backend in ["[nomad]", "[kubernetes]\nnamespace = \"ci\"", "[docker]"] {
        load(backend, example("workloads", "pools.builder.init")).unwrap();
    }
}
