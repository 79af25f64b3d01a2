//! The ways in which the dispatcher reaches Nomad, and what it may do there.

use gha_dispatcher::sim::Job;
use reqwest::{Method, StatusCode};
use serde_json::json;

use crate::support::{Api, BINARY, Cluster, Namespace, POLICY, Scene, eventually, pool};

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

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_token_that_lacks_a_capability_is_reported_and_works_once_it_has_it() {
    let scene = Scene::new().await;
    scene.nomad.set_policy(&POLICY.replace(r#", "submit-job""#, "")).await;
    let dispatcher = scene.setup(&pool("")).start();
    scene.queue(Job::new("build", ["ci"]));

    dispatcher.logs(&["403", "Permission denied"]).await;
    scene.nomad.set_policy(POLICY).await;
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn mutual_tls_takes_a_client_certificate_and_the_right_server_name() {
    let cluster = Cluster::private_with_tls().await;
    cluster.add_client("client", "").await;
    let scene = Scene::on(&cluster).await;
    scene.queue(Job::new("build", ["ci"]));
    let named = |name| scene.setup(&pool("")).env("NOMAD_TLS_SERVER_NAME", name);

    named("server.other.nomad").start().logs(&["not valid for name", "server.other.nomad"]).await;
    let anonymous = named("server.global.nomad").env("NOMAD_CLIENT_CERT", "").env("NOMAD_CLIENT_KEY", "");
    anonymous.start().logs(&["cannot reach Nomad"]).await;
    assert_eq!(scene.counts().registered, 0);

    let _dispatcher = named("server.global.nomad").start();
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn runners_start_in_the_configured_region_through_another_regions_server() {
    // Not `global`: in a job's registration, Nomad takes that name for the region of the agent asked.
    let cluster = Cluster::private(r#"region = "core""#).await;
    cluster.add_client("client", r#"region = "core""#).await;
    let scene = Scene::on(&cluster).await;
    let admin = cluster.env("server");
    let http_port: u16 = admin["NOMAD_ADDR"].rsplit(':').next().unwrap().parse().unwrap();
    let edge = format!(
        r#"region = "edge"
           acl {{ replication_token = "{}" }}
           server {{
             enabled              = true
             bootstrap_expect     = 1
             authoritative_region = "core"
             server_join {{ retry_join = ["127.0.0.1:{}"] }}
           }}"#,
        admin["NOMAD_TOKEN"],
        http_port + 2
    );
    cluster.add_agent("edge", &edge).await;
    let mut env = scene.nomad.env();
    env.insert("NOMAD_ADDR".into(), cluster.env("edge")["NOMAD_ADDR"].clone());
    let knows_us = async || Api::new(&env).try_call(Method::GET, "jobs", None).await.unwrap().0.is_success();
    eventually("the other region has the token and its policy", knows_us).await;

    let dispatcher = scene.setup(&format!("region = 'core'\n{}", pool(""))).envs(env).start();
    scene.queue(Job::new("build", ["ci"]));
    assert_eq!(scene.report("build").await.env["NOMAD_REGION"], "core");
    scene.ends_clean(1).await;
    assert!(!dispatcher.log().contains("WARN"));
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn as_a_nomad_job_it_works_through_the_task_api_with_its_workload_identity() {
    let (scene, home) = (Scene::new().await, Namespace::new().await);
    let setup = scene.setup(&format!("namespace = '{}'\n{}", scene.nomad.name, pool("")));
    let path = format!("acl/policy/{}", scene.nomad.name);
    let mut policy = home.api.get(&path).await;
    policy["JobACL"] = json!({ "Namespace": home.name, "JobID": "dispatcher" });
    home.api.put(&path, policy).await;
    // It is given neither an address nor a token for Nomad.
    let job = format!(
        r#"job "dispatcher" {{
             task "daemon" {{
               driver = "raw_exec"
               identity {{ env = true }}
               env = {{ GITHUB_TOKEN = "{}", GHA_DISPATCHER__LISTEN = "127.0.0.1:0" }}
               config {{
                 command = "{BINARY}"
                 args    = ["run", "--config", "{}"]
               }}
             }}
           }}"#,
        scene.github.token(),
        setup.config_path().display()
    );
    home.run_job(&job).await;

    scene.queue(Job::new("build", ["ci"]).matrix(2));
    scene.ends_clean(2).await;
}
