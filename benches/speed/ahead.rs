//! The waits of a pipeline's two stages on its third run, with `ahead`.

use std::time::Duration;

use gha_dispatcher::sim::{Behaviour, Job, Status, Workflow};
use tokio::time::sleep;

use crate::{
    median,
    rig::{Backend, LABEL, OURS, Rig, Source},
};

const BOOT: Duration = Duration::from_secs(3);
const WORKFLOWS: usize = 3;

/// Each sample is of a workflow that has run twice before.
pub async fn measure(source: Source) -> String {
    let rig = Rig::new(Backend::Nomad).await;
    rig.github.configure(|settings| settings.runner = Behaviour::boots_in(BOOT));
    let _dispatcher =
        rig.start_with(source, |setup| setup.env("GHA_DISPATCHER__POOLS__BENCH__AHEAD", "true")).await;
    let (mut first, mut second) = (Vec::new(), Vec::new());
    for index in 0..WORKFLOWS {
        let build = Job::new("build", [LABEL]).takes(Duration::from_secs([1, 5, 10][index % 3]));
        let workflow =
            Workflow::new(format!("CI {index}")).jobs([build, Job::new("test", [LABEL]).needs("build")]);
        for _ in 0..3 {
            // At any point between two polls.
            sleep(Duration::from_millis(fastrand::u64(..2000))).await;
            let run = rig.github.queue(OURS, workflow.clone());
            rig.github.wait_until(|state| state.run_status(run) == Some(Status::Completed)).await;
        }
        let wait = |name| rig.github.job(name).and_then(|job| job.wait()).expect("it has run");
        first.push(wait("build"));
        second.push(wait("test"));
    }
    let slowest = second.iter().max().expect("there are samples").as_secs_f64();
    let (first, second) = (median(first).as_secs_f64(), median(second).as_secs_f64());
    format!(
        "second stage {second:.3} s, first {first:.3} s: {:.2}x (median of {WORKFLOWS}; slowest {slowest:.3} s)",
        second / first
    )
}
