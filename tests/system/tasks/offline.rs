//! What needs no backend.

use serde_json::Value;

use super::Ran;
use crate::support::{Setup, eventually};

/// Nothing is at these addresses.
const NOMAD: &str = "nomad.address = 'unix:///nonexistent/nomad.sock'";
const DOCKER: &str = "docker.host = 'unix:///nonexistent/docker.sock'";

/// The first of `keys` is on line 4.
async fn run(backend: &str, keys: &str, command: &str) -> Ran {
    let setup = Setup::new(&format!("{backend}\n[tasks.prune]\nimage = 'alpine'\n{keys}"));
    setup.output(&command.split(' ').collect::<Vec<_>>()).await.into()
}

#[tokio::test]
async fn a_file_with_only_tasks_needs_no_github() {
    let keys = "command = ['/bin/sh', '-c', 'date']\nschedule = '0 3 * * *'\nretries = 0\nkeep = '7d'\ngit.url = 'git@example.com:o/r'";
    assert!(run(NOMAD, keys, "check").await.exits(0).contains("task prune: on nomad, at 0 3 * * * in UTC"));
    let report: Value = serde_json::from_str(run(NOMAD, keys, "check --json").await.exits(0)).unwrap();
    assert!(report["url"].is_null() && report["name"] == "default-tasks", "{report}");
    let rendered = run(NOMAD, keys, "render --task prune").await;
    assert!(rendered.exits(0).contains(r#"image = "alpine""#) && !rendered.stdout.contains("RUNNER_"));
    run(NOMAD, keys, "render linux").await.complains(1, "no pool fits");
    run(NOMAD, keys, "task run prun").await.complains(1, "did you mean `prune`?");
    run(NOMAD, "[pools.a]\nlabels = ['a']", "check").await.complains(1, "there is no [github] table");
}

#[tokio::test]
async fn a_mistake_is_refused_with_its_line() {
    for (backend, keys, words) in [
        (NOMAD, "retires = 1", "did you mean `retries`?"),
        (NOMAD, "retry = 3", "did you mean `retries`?"),
        (NOMAD, "git.url = 'ssh://me:s3cret@example.com/r'", "holds a login"),
        (NOMAD, "git.url = './r'", "begins with a slash"),
        (NOMAD, "git = { url = 'http://example.com/r', token.env = 'T' }", "needs an https:// address"),
        (NOMAD, "retries = 1\nsidecars = [{ name = 'a', image = 'a' }]", "cannot honour `retries`"),
        (NOMAD, "labels = ['a']", "unknown key `labels`"),
        (NOMAD, "schedule = '0 24 * * *'", "\"24\" is no hour"),
        (NOMAD, "time_zone = 'Mars'\nschedule = '@daily'", "not a time zone"),
        (NOMAD, "suspend = true", "has no `schedule`"),
        (NOMAD, "timeout = '0s'", "at least 1s"),
        (NOMAD, "completions = 0", "`completions`"),
        (NOMAD, "completions = 101", "limit of 100"),
        (NOMAD, "retries = 101", "limit of 100"),
        (NOMAD, "env.TASK_INDEX = '1'", "the dispatcher's to set"),
        (NOMAD, "[tasks.PRUNE]", "the same name on a backend"),
        (NOMAD, "[tasks.'a b']", "cannot name a task"),
        (NOMAD, "git.url = '--upload-pack=x'", "not the address of a repository"),
        (NOMAD, "git.url = 'ext::sh'", "not the address of a repository"),
        (NOMAD, "git.url = 'https://me:s3cret@example.com/r'", "use `token`"),
        (NOMAD, "git = { url = '/r', ref = '--help' }", "not a branch"),
        (NOMAD, "git = { url = '/r', ref = 'a:b' }", "not a branch"),
        (NOMAD, "git = { url = '/r', token.env = 'T' }", "needs an https:// address"),
        (NOMAD, "timeout = '1m'\nschedule = '@daily'", "cannot honour `timeout`"),
        (NOMAD, "overlap = 'replace'\nschedule = '@daily'", "cannot honour `overlap`"),
        (NOMAD, "parallelism = 1\ncompletions = 2", "cannot honour `parallelism`"),
        (DOCKER, "parallelism = 1\ncompletions = 2", "cannot honour `parallelism`"),
        (DOCKER, "schedule = '@daily'", "cannot honour `schedule`"),
    ] {
        let ran = run(backend, keys, "check").await;
        ran.complains(1, words);
        assert!(ran.stderr.contains("gha-dispatcher.toml:4: ") && !ran.stderr.contains("s3cret"), "{ran:#?}");
    }
    let on_host = Setup::new("process.user = 'ci'\ntasks.a.command = ['true']").output(&["check"]).await;
    Ran::from(on_host).complains(1, "the process backend cannot honour `tasks`");
}

#[tokio::test]
async fn what_needs_an_attached_run_is_refused_for_a_detached_one() {
    for (backend, key, value) in
        [(NOMAD, "timeout", "'1m'"), (DOCKER, "timeout", "'1m'"), (DOCKER, "retries", "1")]
    {
        let ran = run(backend, &format!("{key} = {value}"), "task run prune --detach").await;
        ran.complains(1, &format!("cannot honour `{key}`"));
    }
}

#[tokio::test]
async fn a_daemon_is_reached_while_its_file_is_bad_and_by_no_other_bad_file() {
    let setup =
        Setup::new(&format!("{DOCKER}\n[tasks.prune]\nimage = 'alpine'")).file("other.toml", "[broken");
    let daemon = setup.start();
    let run =
        async |command: &str| Ran::from(daemon.setup.output(&command.split(' ').collect::<Vec<_>>()).await);
    eventually("it answers", async || run("status").await.stdout.contains("docker-tasks keeps tasks")).await;
    for text in ["[broken", "unknown = 1"] {
        std::fs::write(daemon.setup.config_path(), text).unwrap();
        assert!(
            run("status --config ./gha-dispatcher.toml").await.stdout.contains("docker-tasks keeps tasks")
        );
        assert!(run("drain --resume").await.exits(0).starts_with("resumed"));
        run("why 1").await.exits(4);
    }
    run("drain --config other.toml").await.complains(1, "other.toml:1");
}
