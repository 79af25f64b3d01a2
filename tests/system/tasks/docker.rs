use nix::sys::signal::Signal;

use super::{Chores, Host, once::lasting};
use crate::{
    contract::{Docker, Subject},
    support::docker,
};

impl Host for Docker {
    /// Any container does.
    async fn secret_holders(&self, prefix: &str) -> Vec<String> {
        self.objects(prefix).await
    }
}

once_contract!(Docker, #[ignore = "needs Docker"]);
task_cases!(
    Docker,
    #[ignore = "needs Docker"]
    [once::much_output_arrives_whole, once::a_sidecar_ends_with_the_task]
);

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_run_whose_task_run_was_killed_holds_others_back_until_it_is_stopped() {
    let mut chores = Chores::<Docker>::new().await;
    let mut attached = chores.task("job", &lasting("600"), "retries = 1").spawn("task run job");
    attached.logs(&["begun"]).await;
    attached.signal(Signal::SIGKILL);
    docker(&["kill", &format!("{}job--1-0-0", chores.prefix())]);
    chores.has_runs("job", 1, "waiting").await;
    assert!(chores.run("task list").await.exits(0).contains("exited with code 137; the next step is up to"));
    chores.task("job", "echo free", "").run("task run job").await.complains(1, "task stop job");
    chores.run("task stop job").await.exits(0);
    assert_eq!(chores.run("task run job").await.exits(0), "free\n");
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn a_run_that_cannot_be_made_says_why_and_leaves_nothing() {
    let mut chores = Chores::<Docker>::new().await;
    for (keys, words) in [
        ("image = 'absent:1'\npull = 'never'", "the host has no image absent:1"),
        ("mounts = [{ volume = 'absent', path = '/a' }]", "the host has no volume `absent`"),
    ] {
        chores.task("job", "true", keys).run("task run job").await.complains(1, words);
        assert!(chores.run("doctor").await.exits(3).contains("absent"));
    }
    chores.leaves_nothing().await;
}
