//! Each command from its start to its exit, on inputs of several sizes. The largest is at a documented
//! limit, where there is one.

use std::{fs, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};
use gha_dispatcher::sim::Job;
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use crate::{
    footprint::fill,
    median,
    rig::{LABEL, OURS, Rig, Source},
    support::{Cluster, Dispatcher, Setup},
};

/// A command that changes nothing is repeated until this has passed.
const SAMPLING: Duration = Duration::from_millis(500);
const POOLS: [usize; 3] = [1, 200, 2000];
const TASKS: [usize; 3] = [1, 20, 200];

pub fn scenarios() -> Vec<(String, LocalBoxFuture<'static, String>)> {
    let mut all = Vec::new();
    let mut add = |name: &str, scenario| all.push((format!("commands/{name}"), scenario));
    for backend in ["nomad", "kubernetes", "docker", "process"] {
        let input = move |count| config(backend, &pools(count));
        add(&format!("check/{backend}"), offline("check", "pools", POOLS, input));
    }
    add("check/jobspecs", offline("check", "jobspecs", POOLS, own_jobspecs));
    add("render", offline("render p0", "pools", POOLS, |count| config("nomad", &pools(count))));
    add("schema", offline("schema", "schema", [1], |_| Setup::new("")));
    add("lint", offline("lint", "workflows", [1, 100, 1000], checkout));
    add("init", offline("init --force --repo o/r", "workflows", [1, 100, 1000], checkout));
    add("doctor", doctor().boxed_local());
    add("daemon", daemon().boxed_local());
    add("schedules", schedules().boxed_local());
    add("cleanup", cleanup().boxed_local());
    add("demo", demo().boxed_local());
    all
}

fn offline<const N: usize>(
    command: &'static str,
    unit: &'static str,
    sizes: [usize; N],
    input: impl Fn(usize) -> Setup + 'static,
) -> LocalBoxFuture<'static, String> {
    by_size(unit, sizes, async move |size| show(repeat(&input(size), command).await)).boxed_local()
}

async fn doctor() -> String {
    let cluster = Cluster::private("").await;
    by_size("pools", POOLS, async |count| {
        let rig = Rig::without_nodes(&cluster).await;
        show(once(&with(&rig, &pools(count - 1)), "doctor").await)
    })
    .await
}

/// One job is queued before the start.
async fn daemon() -> String {
    let cluster = Cluster::private("").await;
    by_size("pools", POOLS, async |count| {
        let rig = Rig::without_nodes(&cluster).await;
        rig.github.queue(OURS, Job::new("job", [LABEL]));
        let setup = || with(&rig, &pools(count - 1));
        let dry_run = until_logged(&setup().start_with(&["run", "--dry-run"]), "would launch a runner", 1).await;
        let mut dispatcher = setup().start();
        let start = until_logged(&dispatcher, "launching a runner", 1).await;
        dispatcher.signal(Signal::SIGHUP);
        let reload = until_logged(&dispatcher, "reloaded the config", 1).await;
        let why = repeat(&dispatcher.setup, &format!("why {}", rig.github.jobs()[0].id)).await;
        let status = repeat(&dispatcher.setup, "status").await;
        let drain = once(&dispatcher.setup, "drain").await;
        let [dry_run, start, reload, why, status, drain] = [dry_run, start, reload, why, status, drain].map(show);
        format!(
            "first launch {start} (dry run {dry_run}), reload {reload}, why {why}, status {status}, drain {drain}"
        )
    })
    .await
}

async fn schedules() -> String {
    let cluster = Cluster::private("").await;
    by_size("tasks", TASKS, async |count| {
        let rig = Rig::without_nodes(&cluster).await;
        let task = |at| format!("[tasks.t{at}]\nimage = 'busybox'\nschedule = '0 3 29 2 *'\n");
        let mut dispatcher = with(&rig, &String::from_iter((0..count).map(task))).start();
        let start = until_logged(&dispatcher, "a schedule is up to date", count).await;
        dispatcher.terminate().await;
        let list = repeat(&dispatcher.setup, "task list").await;
        let cleanup = once(&dispatcher.setup, "cleanup").await;
        let [start, list, cleanup] = [start, list, cleanup].map(show);
        format!("all scheduled {start}, task list {list}, cleanup {cleanup}")
    })
    .await
}

/// Past 170 runners, GitHub's limit on removals in a minute sets the pace.
async fn cleanup() -> String {
    let cluster = Cluster::private("").await;
    by_size("runners", [1, 15, 150], async |count| {
        let rig = Rig::without_nodes(&cluster).await;
        fill(&rig, count).await;
        let took = once(&with(&rig, ""), "cleanup").await;
        assert!(rig.github.registrations().is_empty() && rig.nomad().jobs().await.is_empty());
        show(took)
    })
    .await
}

/// Its two stages take 1 to 3 s each, and each runner 0.5 s to boot.
async fn demo() -> String {
    let demo = async |jobs| show(once(&Setup::new(""), &format!("demo --jobs {jobs}")).await);
    by_size("jobs", [4, 40], demo).await
}

fn config(backend: &str, tables: &str) -> Setup {
    let keys = if backend == "process" { "user = 0\ndirectory = 'runners'" } else { "" };
    let text = format!("github.url = 'https://github.com/o/r'\n[{backend}]\n{keys}\n{tables}");
    Setup::new(&text).env("RUST_LOG", "warn")
}

/// The rig's own config, and `tables`.
fn with(rig: &Rig, tables: &str) -> Setup {
    let setup = rig.setup(Source::Poll, 0);
    let own = fs::read_to_string(setup.config_path()).unwrap();
    fs::write(setup.config_path(), format!("{own}\n{tables}")).unwrap();
    setup
}

fn pool(at: usize) -> String {
    format!("[pools.p{at}]\nlabels = ['self-hosted', 'p{at}']\ncommand = ['run']\nenv.POOL = '{at}'\n")
}

fn pools(count: usize) -> String {
    (0..count).map(pool).collect()
}

/// Each pool has a file of its own, which includes the built-in jobspec.
fn own_jobspecs(count: usize) -> Setup {
    let tables = String::from_iter((0..count).map(|at| format!("{}jobspec = '{at}.hbs'\n", pool(at))));
    (0..count).fold(config("nomad", &tables), |setup, at| setup.file(&format!("{at}.hbs"), "{{> built-in}}"))
}

/// Each workflow has a pool of its own, and five jobs: one on GitHub's runners, and four matrices of four legs.
fn checkout(workflows: usize) -> Setup {
    let setup = config("nomad", &pools(workflows));
    fs::create_dir_all(setup.directory().join(".github/workflows")).unwrap();
    (0..workflows).fold(setup, |setup, at| {
        let keys =
            format!("runs-on: [self-hosted, p{at}], strategy: {{ matrix: {{ shard: [1, 2, 3, 4] }} }}");
        let jobs = String::from_iter((0..4).map(|job| format!("  j{job}: {{ {keys} }}\n")));
        let text = format!("on: [push, pull_request]\njobs:\n  docs: {{ runs-on: ubuntu-latest }}\n{jobs}");
        setup.file(&format!(".github/workflows/{at}.yml"), &text)
    })
}

async fn by_size<const N: usize>(
    unit: &str,
    sizes: [usize; N],
    measure: impl AsyncFn(usize) -> String,
) -> String {
    let mut figures = Vec::new();
    for size in sizes {
        figures.push(format!("{size}: {}", measure(size).await));
    }
    format!("{unit} {}", figures.join("; "))
}

async fn once(setup: &Setup, command: &str) -> Duration {
    let begun = Instant::now();
    let output = setup.output(&Vec::from_iter(command.split(' '))).await;
    // `why` exits with 3 for a job that waits for a node.
    let has_worked =
        output.status.success() || (command.starts_with("why") && output.status.code() == Some(3));
    assert!(has_worked, "{command}: {output:?}");
    begun.elapsed()
}

async fn repeat(setup: &Setup, command: &str) -> Duration {
    let mut samples = Vec::new();
    while samples.iter().sum::<Duration>() < SAMPLING {
        samples.push(once(setup, command).await);
    }
    median(samples)
}

async fn until_logged(dispatcher: &Dispatcher, text: &str, times: usize) -> Duration {
    let begun = Instant::now();
    while dispatcher.log().matches(text).count() < times {
        assert!(begun.elapsed() < Duration::from_secs(300), "the log lacks {text:?}");
        sleep(Duration::from_millis(2)).await;
    }
    begun.elapsed()
}

fn show(took: Duration) -> String {
    format!("{} ms", took.as_millis())
}
