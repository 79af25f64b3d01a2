//! The pages' steps, run as written. Those that deploy the dispatcher are in `deploy`.

use gha_dispatcher::sim::{Conclusion, GitHub, Job, Settings};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Shell, example, pages::read};
use crate::support::{
    Cluster, Namespace, REPOSITORY, Scene, docker, docker_env, eventually, pool, runner_image,
};

#[tokio::test]
#[ignore = "needs Docker"]
async fn getting_started_leads_to_a_first_job() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    let own = [("GITHUB_TOKEN", github.token()), ("GHA_DISPATCHER__LISTEN", "127.0.0.1:0".into())];
    let shell = Shell::new().envs(docker_env()).envs(test_image()).envs(own);
    let runtime = shell.root().display().to_string();
    let shell = shell.envs([("GHA_DISPATCHER_RUNTIME_DIR", runtime)]);
    shell.run(&format!("git init && git remote add origin {}", github.url(REPOSITORY)), &[]).await;

    let workflow = example("getting-started", "runs-on");
    shell.write(".github/workflows/hello.yml", workflow);
    let workflow: Value = serde_saphyr::from_str(workflow).unwrap();
    let labels = workflow["jobs"]["hello"]["runs-on"].as_array().unwrap();
    github.queue(REPOSITORY, Job::new("hello", labels.iter().filter_map(Value::as_str)).endless());

    shell.run(example("getting-started", "gha-dispatcher init"), &[]).await;
    shell.run(example("getting-started", "doctor"), &[("github_pat_...", &github.token())]).await;
    let log = NamedTempFile::new().unwrap();
    let mut run = shell.command(&format!("exec {}", example("getting-started", "gha-dispatcher run")));
    run.stderr(log.reopen().unwrap());
    let mut daemon = tokio::process::Command::from(run).kill_on_drop(true).spawn().unwrap();
    for words in ["launching a runner", "a job has started"] {
        eventually(&format!("the log says `{words}`"), async || read(&log).contains(words)).await;
    }
    let job = github.job("hello").unwrap();
    github.finish(job.id, Conclusion::Success);
    let runner = job.runner_name.unwrap();
    eventually("the runner is gone", async || !docker(&["ps", "--all"]).contains(&runner)).await;
    assert_eq!(github.counts().succeeded, 1);
    kill(Pid::from_raw(daemon.id().unwrap() as i32), Signal::SIGINT).unwrap();
    assert!(daemon.wait().await.unwrap().success(), "{}", read(&log));
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_token_of_nomads_set_up_runs_a_job() {
    let cluster = Cluster::shared();
    let printed =
        Shell::new().envs(cluster.env("server")).run(example("backends", "token create"), &[]).await;
    let line = printed.lines().find(|line| line.starts_with("Secret ID")).expect(&printed);

    let scene = Scene::in_namespace(Namespace::named(&cluster, "ci").await).await;
    let _dispatcher = scene.setup(&pool("")).env("NOMAD_TOKEN", line.rsplit(' ').next().unwrap()).start();
    scene.queue(Job::new("build", ["ci"]));
    scene.ends_clean(1).await;
}

#[tokio::test]
async fn the_schema_is_saved_and_the_completions_load() {
    let (shell, steps) = (Shell::new(), example("commands", "completions bash"));
    shell.run(&format!("{steps}complete -p gha-dispatcher"), &[]).await;
    let saved: Value = serde_json::from_str(&read(shell.root().join("gha-dispatcher.schema.json"))).unwrap();
    assert_eq!(saved, gha_dispatcher::config::schema());
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn the_readme_serves_a_repository_with_no_config() {
    let scene = Scene::new().await;
    let (url, readme) = (scene.github.url(REPOSITORY), example("README", "run --repo"));
    let line = readme.lines().find_map(|line| line.strip_prefix("gha-dispatcher ")).unwrap();
    let words = line.split_whitespace().take_while(|word| *word != "#");
    let arguments = Vec::from_iter(words.map(|word| if word == "OWNER/NAME" { &url } else { word }));
    let _dispatcher = scene.setup("").envs(test_image()).start_with(&arguments);
    scene.queue(Job::new("hello", ["self-hosted"]));
    scene.ends_clean(1).await;
}

/// Has the pool `default` run the simulated runner, in place of GitHub's image.
fn test_image() -> [(&'static str, &'static str); 3] {
    [
        ("GHA_DISPATCHER__POOLS__DEFAULT__IMAGE", runner_image()),
        ("GHA_DISPATCHER__POOLS__DEFAULT__COMMAND", "['/home/runner/run.sh']"),
        ("GHA_DISPATCHER__POOLS__DEFAULT__HOST_NETWORK", "true"),
    ]
}
