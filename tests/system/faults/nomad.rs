//! Nodes that are drained, lost or purged, garbage collection, and a watch that breaks.

use gha_dispatcher::sim::Conduct;
use serde_json::{Value, json};

use super::{ORPHANS_ARE_GONE, ends_clean, relay::Relay, timed, trial, trial_on};
use crate::{
    contract::{self, Process, Subject},
    support::{Cluster, Namespace, eventually, throughout},
};

type Nomad = contract::Nomad<Process>;
type Trial = contract::Trial<Nomad>;

/// On a cluster of its own, with the node `first`. A silent node is noticed in about 8 s.
async fn private_trial() -> (Cluster, Trial) {
    let settings = "server {\nmin_heartbeat_ttl = \"2s\"\nheartbeat_grace = \"5s\"\n}";
    let cluster = Cluster::private(settings).await;
    cluster.add_client("first", "").await;
    let nomad = Nomad { namespace: Namespace::on(&cluster).await, like: Process::new().await };
    (cluster, trial_on(nomad).await)
}

async fn first_node(cluster: &Cluster) -> String {
    let nodes = cluster.api().list("nodes").await;
    nodes.iter().find(|node| node["Name"] == "first").unwrap()["ID"].as_str().unwrap().into()
}

async fn collect_garbage(cluster: &Cluster) {
    cluster.api().put("system/gc", Value::Null).await;
}

async fn statuses(trial: &Trial, runner: &str) -> Vec<Value> {
    let allocations = trial.subject.namespace.allocations(runner).await;
    allocations.iter().map(|allocation| allocation["ClientStatus"].clone()).collect()
}

fn starts(trial: &Trial) -> Vec<String> {
    trial.github.inspect(|state| state.reports().iter().map(|report| report.runner_name.clone()).collect())
}

/// Queues a job, and returns once its runner runs. That one never connects, but those after it do.
async fn stall(trial: &Trial, job: &str) {
    let before = starts(trial).len();
    trial.github.configure(|settings| settings.runner = Conduct::NeverConnects.into());
    trial.queue(trial.job(job));
    eventually("its runner has started", async || starts(trial).len() > before).await;
    let runner = starts(trial).pop().unwrap();
    eventually("Nomad knows that", async || statuses(trial, &runner).await == ["running"]).await;
    trial.github.configure(|settings| settings.runner = Conduct::Works.into());
}

/// The latest failure stays for its logs, stopped, until `cleanup`. Nomad may not collect it: a silent node
/// can leave an evaluation that keeps its job pending for days.
async fn ends_clean_but_for_a_failure(trial: &mut Trial, jobs: usize) {
    let nomad = &trial.subject.namespace;
    eventually("Nomad has at most one stopped job of ours", async || {
        let is_stopped = nomad.live_jobs().await.is_empty() && nomad.job_variables().await.is_empty();
        trial.github.counts().finished == jobs && is_stopped && nomad.jobs().await.len() <= 1
    })
    .await;
    trial.dispatcher().terminate().await;
    let cleanup = trial.dispatcher().setup.output(&["cleanup"]).await;
    assert!(cleanup.status.success(), "{cleanup:?}");
    ends_clean(trial, jobs).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_drained_runner_does_not_loop_on_its_credential_and_its_job_runs_elsewhere() {
    let (cluster, trial) = private_trial().await;
    let mut trial = trial.start();
    trial.github.faults(|faults| faults.hold_assignment = true);
    trial.queue(trial.job("waiting"));
    let is_online = async || trial.github.registrations().iter().any(|runner| runner.online);
    eventually("a runner idles", is_online).await;
    cluster.add_client("second", "").await;

    let (api, node) = (cluster.api(), first_node(&cluster).await);
    api.put(&format!("node/{node}/drain"), json!({ "DrainSpec": { "Deadline": 1_000_000_000 } })).await;
    let drained = async {
        eventually("the node is empty", async || {
            let allocations = api.list(&format!("node/{node}/allocations")).await;
            allocations.iter().all(|allocation| allocation["ClientStatus"] != "running")
        })
        .await;
        collect_garbage(&cluster).await;
        trial.github.faults(|faults| faults.hold_assignment = false);
        trial.succeeds("waiting").await
    };
    timed("the job of a drained runner ran", drained).await;
    trial.queue(trial.job("later"));
    ends_clean_but_for_a_failure(&mut trial, 2).await;
    // Before 1.11, Nomad itself starts a drained job once more.
    let starts = starts(&trial);
    assert!(
        starts.iter().all(|runner| starts.iter().filter(|other| *other == runner).count() <= 2),
        "{starts:?}"
    );
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn on_a_silent_node_a_busy_runner_is_left_alone_and_one_that_starts_is_replaced() {
    let (cluster, trial) = private_trial().await;
    let mut trial = trial.start();
    let long = trial.begin("long").await;
    let runner = long.runner_name.clone().unwrap();
    stall(&trial, "next").await;
    cluster.add_client("second", "").await;

    cluster.kill("first").await;
    timed("the job of a runner on a silent node ran", trial.succeeds("next")).await;
    collect_garbage(&cluster).await;
    trial.dispatcher().restart();
    throughout(ORPHANS_ARE_GONE, async || assert_eq!(statuses(&trial, &runner).await, ["unknown"])).await;

    cluster.restart("first").await;
    eventually("the node is back", async || statuses(&trial, &runner).await == ["running"]).await;
    trial.finish(&long).await;
    ends_clean_but_for_a_failure(&mut trial, 2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_job_of_a_runner_that_is_lost_with_its_node_runs_elsewhere() {
    let (cluster, trial) = private_trial().await;
    let mut trial = trial.start();
    stall(&trial, "build").await;
    cluster.kill("first").await;
    cluster.api().put(&format!("node/{}/purge", first_node(&cluster).await), Value::Null).await;
    cluster.add_client("second", "").await;
    timed("the job of a lost runner ran", trial.succeeds("build")).await;
    // Only its agent can end the task that still runs there.
    cluster.restart("first").await;
    ends_clean_but_for_a_failure(&mut trial, 1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn forced_collection_runs_no_runner_twice_and_leaves_no_variable() {
    let (cluster, trial) = private_trial().await;
    let mut trial = trial.start();
    let (long, unseen) = (trial.begin("long").await, trial.begin("unseen").await);
    trial.dispatcher().kill();
    trial.finish(&unseen).await;
    eventually("only the variable is left of a runner", async || {
        collect_garbage(&cluster).await;
        trial.subject.namespace.jobs().await.len() == 1
    })
    .await;
    assert_eq!(trial.subject.namespace.job_variables().await.len(), 2);

    trial.dispatcher().restart();
    let swept = eventually("it has gone", async || trial.subject.namespace.job_variables().await.len() == 1);
    timed("the variable of a collected job went", swept).await;
    trial.queue(trial.job("short").matrix(4));
    eventually("the short jobs have run", async || {
        collect_garbage(&cluster).await;
        trial.github.counts().finished == 5
    })
    .await;
    trial.finish(&long).await;
    ends_clean(&mut trial, 6).await;
    assert_eq!(starts(&trial).len(), 6);
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_waiting_runner_that_someone_purges_is_replaced() {
    let constraint = "constraints = [{ attribute = '${node.unique.name}', value = 'nowhere' }]";
    let mut trial = trial::<Nomad>().await.pool(constraint).start();
    trial.queue(trial.job("build"));
    trial.dispatcher().logs(&["rules out"]).await;
    let nomad = &trial.subject.namespace;
    let purged = nomad.jobs().await.remove(0);
    nomad.api.delete(&format!("job/{purged}?purge=true")).await;
    let replaced = eventually("another runner waits, alone", async || {
        let variables = nomad.job_variables().await;
        nomad.live_jobs().await.len() == 1 && variables.len() == 1 && !variables[0].ends_with(&purged)
    });
    timed("a purged runner was replaced", replaced).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_watch_that_is_cut_or_falls_silent_loses_nothing() {
    let trial = trial::<Nomad>().await;
    let relay = Relay::to(&trial.subject.namespace.env()["NOMAD_ADDR"]).await;
    let mut trial = trial.pool("max = 1").env("NOMAD_ADDR", &relay.url).start();

    let first = trial.begin("first").await;
    trial.queue(trial.job("second").endless());
    relay.cut();
    trial.finish(&first).await;
    let second = trial.reaches("second", |job| job.runner_name.is_some());
    let second = timed("a full pool moved on after a cut", second).await;

    trial.queue(trial.job("third"));
    relay.mute_streams();
    trial.finish(&second).await;
    timed("a full pool moved on after a silence", trial.succeeds("third")).await;
    ends_clean(&mut trial, 3).await;
}
