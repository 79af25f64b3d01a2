//! The ways in which the dispatcher reaches Nomad, and what it may do there.

use reqwest::{Method, StatusCode};
use serde_json::json;

use crate::support::{Api, Namespace};

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_documented_policy_reads_no_runners_secret_and_no_other_namespace() {
    let (ours, theirs) = (Namespace::new().await, Namespace::new().await);
    ours.put_variable("nomad/jobs/gh-0123456789-abcdefghij", json!({ "key": "value" })).await;
    let mut env = ours.env();
    let status = async |env: &_, path| Api::new(env).try_call(Method::GET, path, None).await.unwrap().0;
    assert_eq!(status(&env, "jobs").await, StatusCode::OK);
    assert_eq!(status(&env, "var/nomad/jobs/gh-0123456789-abcdefghij").await, StatusCode::FORBIDDEN);
    assert_eq!(status(&env, "nodes").await, StatusCode::FORBIDDEN);
    env.insert("NOMAD_NAMESPACE".into(), theirs.name.clone());
    assert_eq!(status(&env, "jobs").await, StatusCode::FORBIDDEN);
}
