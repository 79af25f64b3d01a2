use std::time::Duration;

use super::*;
use crate::model::{Cpu, Fit, Memory, Misfit, SecretSource, Value};

const HEAD: &str = "[github]\nurl = \"https://github.com/FDio/csit\"\n[nomad]\n";

fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    Config::parse(text, Path::new("ci.toml"), variables.iter().copied().collect())
        .map_err(|error| error.to_string())
}

/// A config whose one pool has `keys`, the first of them on line 6.
fn pool(keys: &str) -> Result<Config, String> {
    parse(&format!("{HEAD}[pools.ci]\nlabels = [\"ci\"]\n{keys}"), &[])
}

fn fit(config: &Config, labels: &[&str]) -> Result<Fit, Misfit> {
    config.pools.fit(&labels.iter().collect()).map_err(|no_fit| no_fit.misfit)
}

#[test]
fn a_minimal_config_runs_the_official_image() {
    let config = pool("").unwrap();
    assert_eq!(&*config.name, "default-csit");
    assert_eq!(config.github.site.api, "https://api.github.com");
    let runner = &fit(&config, &["CI"]).unwrap().shape.workload.main;
    assert_eq!(runner.image.as_deref(), Some("ghcr.io/actions/actions-runner:latest"));
    assert_eq!(runner.command, ["/home/runner/run.sh"]);
    assert_eq!((runner.cpu(), runner.memory()), (Cpu::Millicores(1000), Memory(2 << 30)));
}

#[test]
fn only_the_official_image_gets_a_default_command() {
    let command = |image: &str| {
        let config = pool(&format!("image = {image:?}")).unwrap();
        fit(&config, &["ci"]).unwrap().shape.workload.main.command.clone()
    };
    assert_eq!(command("mirror:5000/actions/actions-runner:2.336.0"), ["/home/runner/run.sh"]);
    assert!(command("example/own-runner").is_empty());
}

#[test]
fn spellings_of_one_address_are_one_owner() {
    let owner = |url: &str| {
        parse(&format!("[github]\nurl = {url:?}\n[nomad]\n[pools.a]\nlabels = ['a']"), &[]).unwrap().owner
    };
    for url in [
        "https://github.com/FDio/csit/",
        " https://www.GitHub.com/fdio/CSIT.git ",
        "https://github.com:443/FDio/csit.git/",
    ] {
        assert_eq!(owner(url), owner("https://github.com/FDio/csit"), "{url}");
    }
}

#[test]
fn other_hosts_have_their_own_api() {
    let api = |url: &str| Site::try_from(url.to_owned()).unwrap().api;
    assert_eq!(api("https://acme.ghe.com/o/r"), "https://api.acme.ghe.com");
    assert_eq!(api("http://git.example:8080/o/r"), "http://git.example:8080/api/v3");
}

#[test]
fn a_mistake_is_reported_with_its_line_and_a_fix() {
    for (keys, line, words) in [
        ("memroy = '1 GiB'", 6, "did you mean `memory`?"),
        ("idle-timeout = '1s'", 6, "did you mean `idle_timeout`?"),
        ("max = 2.6", 6, "write a whole number"),
        ("public = 'yes'", 6, "write true or false"),
        ("memory = 2048", 6, "such as \"8 GiB\""),
        ("start_timeout = 600", 6, "such as \"30s\""),
        ("command = 'run.sh'", 6, "square brackets"),
        ("\nenv = { V = 1.10 }", 7, "`env.V`"),
        ("env = { A = { env = 'B', file = 'c' } }", 6, "exactly one of"),
        ("env = { 'A B' = 'c' }", 6, "cannot name an environment variable"),
        ("mounts = [\n{ path = '/a', hots = '/b' }]", 7, "did you mean `host`?"),
        ("driver = 'raw-exec'", 6, "did you mean `raw_exec`?"),
        ("driver = 'raw_exec'", 4, "needs a `command`"),
        ("require = ['a,b']", 6, "has a comma"),
        ("require = ['*']", 6, "every job"),
        ("image = 'x:{{vars.tag}}'", 6, "vars.tag"),
        ("backend = 'docker'", 6, "no [docker] table"),
        ("jobspec = 'absent.hbs'", 6, "cannot read absent.hbs"),
        ("[pools.ci.choices.size]\nbig = { cpus = 8 }", 7, "did you mean `cpu`?"),
        ("[pools.ci.choices.size]\nbig = { public = true }", 7, "a choice cannot set `public`"),
        ("warm = '2'", 6, "a count has no quotes"),
        ("warm = { schedule = [{ count = 1 }] }", 6, "needs a time zone"),
        ("warm = { time_zone = 'Mars' }", 6, "not a time zone"),
        ("warm = 1\nrequire = ['run=*']", 6, "no value for a `*` label"),
        ("reserve = 2", 6, "no [limits]"),
        ("reserve = 3\n[limits]\nrunners = 2", 8, "reserve more `runners`"),
        ("[limits]\nmemory = '1 GiB'", 7, "could ever start"),
        (
            "reserve = 2\n[pools.other]\nlabels = ['a']\n[limits]\ncpu = 2",
            10,
            "beside what other pools reserve",
        ),
        ("fallback = 'absent'", 6, "no pool `absent`"),
        ("fallback = 'ci'", 6, "leads back"),
        ("fallback = 'other'\n[pools.other]\nlabels = ['a']", 6, "none of this pool's labels"),
        ("fallback_after = '1s'", 6, "has no `fallback`"),
        ("[pools.ci.choices.size]\nCI = {}", 7, "`ci` twice"),
        (
            "[pools.ci.choices.a]\nx = { cpu = 1 }\n[pools.ci.choices.b]\ny = { cpu = 2 }",
            9,
            "other is at ci.toml:7",
        ),
        ("[pool.other]", 6, "did you mean `pools`?"),
        ("max = ", 6, ""),
    ] {
        let error = pool(keys).unwrap_err();
        assert!(error.starts_with(&format!("ci.toml:{line}: ")) && error.contains(words), "{keys}\n{error}");
    }
}

#[test]
fn a_token_typed_into_the_file_is_not_echoed() {
    for line in [
        "url = 'https://github.com/o/r'\ntoken = 'ghp_secret'",
        "url = 'https://x:ghp_secret@github.com/o/r'",
        "token = ghp_secret",
    ] {
        let error = parse(&format!("[github]\n{line}"), &[]).unwrap_err();
        assert!(error.starts_with("ci.toml:") && !error.contains("ghp_secret"), "{error}");
    }
}

#[test]
fn choices_merge_tables_append_mounts_and_replace_the_rest() {
    let config = pool(
        r#"
        image = "ci:{{vars.os}}"
        vars = { os = "debian" }
        command = ["small"]
        env = { KEPT = "1", TOKEN = { env = "SMALL" } }
        mounts = [{ path = "/a" }]
        [pools.ci.choices.size.big]
        command = ["big"]
        env = { TOKEN = { file = "big" } }
        mounts = [{ path = "/b" }]
        [pools.ci.choices.os]
        ubuntu = { vars = { os = "ubuntu" } }
        "#,
    )
    .unwrap();
    let runner = &fit(&config, &["ubuntu", "big"]).unwrap().shape.workload.main;
    assert_eq!((runner.image.as_deref(), &runner.command[..]), (Some("ci:ubuntu"), &["big".to_owned()][..]));
    assert_eq!(runner.env["KEPT"], Value::Text("1".into()));
    assert_eq!(runner.env["TOKEN"], Value::Secret(SecretSource::File("big".into())));
    assert_eq!(runner.mounts.iter().map(|mount| &mount.path).collect::<Vec<_>>(), ["/a", "/b"]);
    assert_eq!(config.pools.shapes().count(), 4);
}

#[test]
fn a_runner_carries_defaults_and_the_jobs_own_value() {
    let config =
        pool("require = ['run=*']\n[pools.ci.choices.arch]\nx86 = { default = true }\narm = {}").unwrap();
    assert_eq!(fit(&config, &["Run=42"]).unwrap().labels.to_string(), "ci, run=42, x86");
    assert_eq!(
        fit(&config, &["run=1", "arm", "x86"]).unwrap_err(),
        Misfit::TwoPicks("arm".into(), "x86".into())
    );
    assert!(matches!(fit(&config, &["ci"]), Err(Misfit::NotAsked(_))));
    for value in ["", "${node.unique.id}", "a b", "a\"", "é", &"9".repeat(65)] {
        assert!(matches!(fit(&config, &[&format!("run={value}")]), Err(Misfit::UnsafeValue(_))), "{value}");
    }
}

#[test]
fn the_closest_pool_wins_and_then_the_first_by_name() {
    let config = pool("[pools.z]\nlabels = ['ci', 'big']\n[pools.a]\nlabels = ['ci', 'big']").unwrap();
    let winner = |labels| fit(&config, labels).unwrap().shape.name.to_string();
    assert_eq!((winner(&["ci"]), winner(&["big"])), ("ci".into(), "a".into()));
    assert_eq!(fit(&config, &[]).unwrap_err(), Misfit::NoLabels);
}

#[test]
fn too_many_shapes_are_refused_before_any_is_built() {
    let groups: String =
        (0..60).map(|group| format!("[pools.ci.choices.g{group}]\nl{group} = {{}}\n")).collect();
    assert!(pool(&groups).unwrap_err().contains("limit of 2000 shapes"));
}

#[test]
fn the_environment_overrides_the_file_as_strictly() {
    let text = format!("{HEAD}[pools.Big-One]\nlabels = ['a']\nenv = {{ VERSION = '1' }}");
    let config = parse(
        &text,
        &[
            ("GHA_DISPATCHER__POOLS__BIG_ONE__MAX", "7"),
            ("GHA_DISPATCHER__POOLS__BIG_ONE__ENV__VERSION", "1.10"),
            ("GHA_DISPATCHER__GITHUB__POLL_INTERVAL", "5s"),
            ("GHA_DISPATCHER_SERVICE_HOST", "ignored"),
            ("NOMAD_NAMESPACE", "prod"),
        ],
    )
    .unwrap();
    assert_eq!(config.pools.get("Big-One").unwrap().max, 7);
    assert_eq!(fit(&config, &["a"]).unwrap().shape.workload.main.env["VERSION"], Value::Text("1.10".into()));
    assert_eq!((config.github.poll_interval, &*config.name), (Duration::from_secs(5), "prod-csit"));

    for (variable, value) in
        [("POOLS__BIG_ONE__MAX", "2.6"), ("POOLS__BIG_ONE__ENV__NEW", "x"), ("GITHUB__ULR", "x")]
    {
        let variable = format!("GHA_DISPATCHER__{variable}");
        assert!(parse(&text, &[(&variable, value)]).unwrap_err().starts_with(&variable));
    }
}
