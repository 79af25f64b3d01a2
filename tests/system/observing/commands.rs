//! `status` and `why`, beyond the reasons.

use gha_dispatcher::{
    report::{Report, Stint},
    sim::Job,
};
use nix::sys::signal::Signal;

use super::{HOSTILE, get, on_host};
use crate::support::{Scene, eventually_some, pool};

#[tokio::test]
async fn why_follows_a_job_to_its_end_and_past_a_restart() {
    let mut trial = on_host().await.start();
    let job = trial.begin("build").await;
    let runner = job.runner_name.clone().unwrap();
    let report = trial.reports("it runs", |report| report.jobs.total == 1).await;
    let address = report.jobs.rows[0].job.url.clone().unwrap() + "?pr=7#step:2:1";

    let (code, line) = trial.command(&["why", &address]).await;
    assert!(line.starts_with(&format!("`build` is running on runner {runner} (waited ")), "{line}");
    assert_eq!((code, line.lines().count()), (0, 1));

    trial.finish(&job).await;
    trial.reports("it has ended", |report| report.jobs.rows[0].ended.is_some()).await;
    let (code, line) = trial.command(&["why", &job.id.to_string()]).await;
    assert!(
        code == 0 && line.starts_with(&format!("`build` has ended on runner {runner} (waited ")),
        "{line}"
    );

    trial.leaves_nothing().await;
    trial.dispatcher().restart();
    let from_github = format!("`build` has ended on runner {runner}\n");
    eventually_some("GitHub is asked", async || {
        (trial.command(&["why", &address]).await.1 == from_github).then_some(())
    })
    .await;
}

#[tokio::test]
async fn why_says_what_is_wrong_with_a_job_that_it_cannot_find() {
    let mut trial = on_host().await.start();
    trial.reports("it is active", |_| true).await;
    for (job, exit, words) in [
        ("12345", 4, "GitHub has no such job"),
        (
            "https://github.com/some/other/actions/runs/1/job/2",
            4,
            "it is in some/other, and this dispatcher serves",
        ),
        ("https://github.com/some/other/actions/runs/1", 2, "that is a whole run"),
        ("build", 2, "give a job's id"),
    ] {
        let (code, output) = trial.command(&["why", job]).await;
        assert!(code == exit && output.contains(words), "{job}: {code}: {output}");
    }
    trial.dispatcher().kill();
    for command in [&["why", "1"][..], &["status"]] {
        let (code, output) = trial.command(command).await;
        assert!(code == 1 && output.contains("runs no dispatcher named"), "{output}");
    }
}

#[tokio::test]
async fn status_shows_each_list_and_exits_with_3_for_a_problem() {
    let mut trial = on_host().await.pool("max = 1\nlabels = ['ci']").start();
    trial.queue(Job::new("build", ["ci"]).endless().matrix(4));
    trial.reports("one runs", |report| report.jobs.total == 1 && report.totals.queued == 3).await;
    let (code, text) = trial.command(&["status", "--limit", "2"]).await;
    for words in [
        "requests left",
        "trial  1     0     0         1    3",
        "at its `max` of 1",
        "and 1 more",
        "busy",
        "(running)",
    ] {
        assert!(text.contains(words), "{words}:\n{text}");
    }
    assert_eq!(code, 0);

    trial.queue(Job::new("typo", ["ci", "gpu"]));
    trial.reports("there is a problem", |report| !report.problems.is_empty()).await;
    let (code, json) = trial.command(&["status", "--json"]).await;
    let report: Report = serde_json::from_str(&json).unwrap();
    assert_eq!((code, &*report.problems[0].code, &*report.queue.rows[0].job.name), (3, "no_pool", "typo"));
    assert_eq!((report.reasons["pool_full"], report.reasons["no_pool"]), (3, 1));
}

#[tokio::test]
async fn a_refused_reload_is_a_problem_until_one_goes_through() {
    let mut trial = on_host().await.start();
    trial.reports("it is active", |_| true).await;
    let path = trial.dispatcher().setup.config_path();
    let sound = std::fs::read_to_string(&path).unwrap();
    for (more, is_refused) in [("health_listen = '127.0.0.1:0'\n", true), ("", false)] {
        std::fs::write(&path, format!("{more}{sound}")).unwrap();
        trial.dispatcher().signal(Signal::SIGHUP);
        trial.reports("the verdict shows", |report| report.problems.is_empty() != is_refused).await;
        let metrics = get(&(trial.url("listen").await + "/metrics")).await;
        assert!(metrics.contains(&format!("gha_dispatcher_reload_refused {}", u8::from(is_refused))));
        let (code, text) = trial.command(&["status"]).await;
        assert_eq!(code, if is_refused { 3 } else { 0 }, "{text}");
        assert_eq!(
            text.contains("the old config stays: `health_listen` cannot change"),
            is_refused,
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_name_or_label_cannot_command_the_terminal() {
    let mut trial = on_host().await.start();
    trial.queue(Job::new(HOSTILE, ["\x1b]0;title\x07\u{9b}"]));
    trial.reports("it is queued", |report| report.queue.total == 1).await;
    let id = trial.id_of(HOSTILE);
    for command in [&["status"][..], &["status", "--json"], &["why", &id], &["why", &id, "--json"]] {
        let (_, output) = trial.command(command).await;
        assert!(output.contains("[2J") && output.contains("]0;title"), "{output}");
        assert!(output.chars().all(|one| one == '\n' || matches!(one, ' '..='~')), "{output:?}");
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_history_leads_from_a_job_to_its_runner_node_and_exit() {
    let scene = Scene::new().await;
    let dispatcher = scene.setup(&pool("")).start();
    scene.queue(Job::new("build", ["ci"]).endless());
    let runner = scene.started("build").await;
    let node = scene.nomad.allocations(&runner).await[0]["NodeName"].clone();
    let url = format!("http://{}/api/status", dispatcher.address("listen").await);
    let read = async || serde_json::from_str::<Report>(&get(&url).await).unwrap();
    let link = read().await.runners.rows[0].url.clone().unwrap();
    assert!(link.contains(&format!("/ui/jobs/{runner}@")), "{link}");

    scene.finish("build");
    let is_over = |stint: &Stint| stint.ended.is_some() && stint.exit.is_some();
    let stint = eventually_some("it is history", async || read().await.jobs.rows.pop().filter(is_over)).await;
    assert_eq!((&stint.runner, stint.node.as_deref()), (&runner, node.as_str()));
    assert!(stint.exit.unwrap().contains("Exit Code: 0"));
}

#[tokio::test]
async fn under_a_scale_set_why_takes_the_ids_that_github_shows() {
    let trial = on_host().await.pool("max = 1\nlabels = ['ci']");
    let mut trial = trial.env("GHA_DISPATCHER__GITHUB__WATCH", "scale-set").start();
    trial.queue(Job::new("first", ["ci"]).endless());
    let report = trial.reports("the first runs", |report| report.jobs.total == 1).await;
    let Stint { job, runner, .. } = &report.jobs.rows[0];
    assert_ne!(job.id.to_string(), trial.id_of("first"));
    assert_eq!(job.labels, ["ci"]);
    trial.queue(Job::new("second", ["ci"]));
    trial.queue(Job::new("typo", ["ci", "gpu"]));

    for (name, exit, words) in [
        ("first", 0, &*format!("is running on runner {runner} (waited")),
        ("second", 3, "at its `max` of 1"),
        ("typo", 3, "does not offer `gpu`"),
    ] {
        let (code, line) = trial.command(&["why", &trial.id_of(name)]).await;
        assert!(code == exit && line.contains(words), "{line}");
    }
}

#[tokio::test]
async fn status_notes_a_wrong_webhook_secret_and_still_exits_with_0() {
    let mut trial = on_host().await.start_with_a_wrong_webhook_secret().await;
    trial.reports("a delivery is refused", |report| !report.notes.is_empty()).await;
    let (code, output) = trial.command(&["status"]).await;
    assert!(code == 0 && output.contains("refused a delivery for its signature"), "{output}");
    assert!(output.contains("HOOK") && !output.contains("the right secret"), "{output}");
}
