//! The Role, our credentials, and launches that are cut short or repeated.

use anyhow::Result;
use futures::{StreamExt, stream};
use gha_dispatcher::model::{BackendReport, Observed, Phase};
use serde_json::{Value, json};

use super::rig::{IDLE, Rig, running};
use crate::support::KubeNamespace;

/// Each resource and verb of the least Role.
fn grants() -> Vec<(String, String)> {
    let role = KubeNamespace::least_role();
    let texts = |list: &Value| serde_json::from_value::<Vec<String>>(list.clone()).unwrap();
    let of_rule = |rule: &Value| {
        let [resource] = texts(&rule["resources"]).try_into().unwrap();
        texts(&rule["verbs"]).into_iter().map(move |verb| (resource.clone(), verb))
    };
    role["rules"].as_array().unwrap().iter().flat_map(of_rule).collect()
}

pub async fn namespace_without(resource: &str, verbs: &[&str]) -> KubeNamespace {
    let mut role = KubeNamespace::least_role();
    for rule in
        role["rules"].as_array_mut().unwrap().iter_mut().filter(|rule| rule["resources"] == json!([resource]))
    {
        rule["verbs"].as_array_mut().unwrap().retain(|granted| !verbs.iter().any(|verb| granted == verb));
    }
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["verbs"] != json!([]));
    KubeNamespace::with_role(role).await
}

/// Launches a runner, sees it placed, stops it, and removes it under a watch.
async fn life(rig: &Rig) -> Result<()> {
    let runner = rig.new_runner();
    rig.try_launch(&runner).await?;
    let is_placed = |observed: &Observed| matches!(observed.phase, Phase::Starting { .. });
    rig.try_watch(|report| match report {
        BackendReport::Listing { all, .. } => all.iter().any(is_placed).then_some(()),
        BackendReport::Changed(observed) => is_placed(&observed).then_some(()),
        BackendReport::Gone(_) => None,
    })
    .await?;
    rig.backend.stop(&runner).await?;
    let remove = rig.once_watched(rig.backend.remove(&runner));
    let gone = rig.try_watch(|report| matches!(report, BackendReport::Gone(_)).then_some(()));
    tokio::try_join!(gone, remove).map(drop)
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn each_verb_of_the_role_is_needed() {
    // A pod that is placed and never runs costs nothing.
    const NOWHERE: &str = "template: { spec: { nodeName: nowhere } }";
    life(&Rig::build(KubeNamespace::new().await, "", NOWHERE).await).await.unwrap();
    let trials = grants().into_iter().map(async |(resource, verb)| {
        let rig = Rig::build(namespace_without(&resource, &[&verb]).await, "", NOWHERE).await;
        let error = life(&rig).await.expect_err(&format!("{verb} {resource} is not needed")).to_string();
        assert!(error.contains(&format!("cannot {verb} resource \"{resource}\"")), "{error}");
    });
    futures::future::join_all(trials).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_launch_that_is_cut_short_is_partial_and_runs_nothing() {
    for (resource, verb) in [("secrets", "create"), ("jobs", "patch")] {
        let rig = Rig::build(namespace_without(resource, &[verb]).await, "", "").await;
        let runner = rig.new_runner();
        rig.try_launch(&runner).await.unwrap_err();
        let found = rig.listing().await.remove(0);
        assert_eq!((found.phase, found.metadata.is_some()), (Phase::Partial, true));
        assert_eq!(rig.namespace.names("pods").await, [""; 0]);
        rig.backend.remove(&runner).await.unwrap();
        rig.is_left_empty().await;
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_launch_that_is_repeated_runs_once() {
    let rig = Rig::new(&running(IDLE)).await;
    let runner = rig.new_runner();
    tokio::try_join!(rig.try_launch(&runner), rig.try_launch(&runner)).unwrap();
    rig.reaches(&runner, Phase::Running).await;
    rig.try_launch(&runner).await.unwrap();
    assert_eq!(rig.namespace.contents().await.len(), 3);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn our_token_for_the_cluster_reaches_no_runner() {
    let namespace = KubeNamespace::new().await;
    let whole_file = format!("files.'/a'.content.file = {:?}", namespace.kubeconfig());
    for rig in [Rig::build(namespace, &whole_file, "").await, Rig::new("env.A.env = 'COPY_OF_TOKEN'").await] {
        let error = rig.try_launch(&rig.new_runner()).await.unwrap_err().to_string();
        assert!(error.contains("a credential of the dispatcher's own"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_listing_of_several_pages_is_whole() {
    // The Job controller, which all tests share, leaves these alone.
    let rig = Rig::build(KubeNamespace::new().await, "", "managedBy: example.com/nobody").await;
    stream::iter(0..210).map(|_| rig.launch()).buffer_unordered(10).count().await;
    assert_eq!(rig.listing().await.len(), 210);
}
