//! Reloads and `cleanup`, with the real binary on a real Nomad.

use std::fs;

use gha_dispatcher::sim::{Conclusion, Job};
use nix::sys::signal::Signal;

use crate::{
    sources::{LABEL, REPOSITORY, Source, Stage, job},
    support::{Dispatcher, eventually},
};

fn reload(dispatcher: &mut Dispatcher, edit: impl Fn(String) -> String) {
    let path = dispatcher.setup.config_path();
    fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    dispatcher.signal(Signal::SIGHUP);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_reload_resizes_a_set_and_replaces_it_without_killing_its_job() {
    let stage = Stage::new(Source::ScaleSet).await;
    let (github, mut dispatcher) = (&stage.github, stage.start().await);
    github.queue(REPOSITORY, job("long").endless());
    eventually("the job runs", async || github.counts().running == 1).await;

    reload(&mut dispatcher, |config| config + "\nmax = 3");
    eventually("the capacity is 3", async || github.scale_sets()[0].capacity == Some(3)).await;

    reload(&mut dispatcher, |config| config.replace(&format!("['{LABEL}']"), "['new']"));
    github.queue(REPOSITORY, Job::new("new", ["new"]));
    github.queue(REPOSITORY, job("old"));
    eventually("both have run", async || github.counts().succeeded == 2).await;
    assert_eq!((github.scale_sets().len(), github.counts().running), (2, 1));

    github.finish(github.job("long").unwrap().id, Conclusion::Success);
    stage.ends_clean(3).await;
    eventually(
        "only the new set is left",
        async || matches!(&github.scale_sets()[..], [set] if set.labels == ["new"]),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn cleanup_deletes_a_set_once_no_job_uses_it() {
    let stage = Stage::new(Source::ScaleSet).await;
    let (github, mut dispatcher) = (&stage.github, stage.start().await);
    github.queue(REPOSITORY, job("long").endless());
    eventually("the job runs", async || github.counts().running == 1).await;
    assert!(dispatcher.terminate().await.success());
    let set = github.scale_sets().remove(0);
    assert!(!github.inspect(|state| state.has_session(set.id)));
    let cleanup = async || {
        let output = dispatcher.setup.output(&["cleanup"]).await;
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };

    assert!(cleanup().await.contains(&format!("kept scale set {}", set.name)));
    github.finish(github.job("long").unwrap().id, Conclusion::Success);
    assert!(cleanup().await.contains(&format!("removed scale set {}", set.name)));
    assert!(!cleanup().await.contains("scale set"));
    assert_eq!((github.scale_sets().len(), github.counts().killed), (0, 0));
}
