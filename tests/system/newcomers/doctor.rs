//! `doctor`, against each real backend.

use gha_dispatcher::sim::{Failure, GitHub, Route, Settings, Visibility};
use serde_json::{Value, json};

use super::run;
use crate::support::{
    Driver, KubeNamespace, POLICY, REPOSITORY, Registry, Scene, Setup, docker, docker_env, pool, runner_image,
};

/// Each finding with this verdict, as JSON. Every failure must have a fix, and decide the exit code.
async fn found(setup: &Setup, verdict: &str) -> Vec<String> {
    let output = setup.output(&["doctor", "--json"]).await;
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let all = || report.as_object().unwrap().values().flat_map(|section| section.as_array().unwrap());
    let failures: Vec<_> = all().filter(|finding| finding["verdict"] == "failed").collect();
    assert!(failures.iter().all(|failure| failure["fix"].is_string()));
    assert_eq!(output.status.code(), Some(if failures.is_empty() { 0 } else { 3 }));
    all().filter(|finding| finding["verdict"] == verdict).map(Value::to_string).collect()
}

/// There is one failure for each of `causes`, in that order, and no other.
async fn fails(setup: &Setup, causes: &[&str]) {
    let failures = found(setup, "failed").await;
    let agree = failures.len() == causes.len()
        && failures.iter().zip(causes).all(|(text, cause)| text.contains(cause));
    assert!(agree, "expected {causes:?}, found {failures:#?}");
}

async fn github() -> GitHub {
    GitHub::start(Settings::default()).await.unwrap()
}

fn setup(github: &GitHub, rest: &str) -> Setup {
    Setup::new(&format!("[github]\nurl = '{}'\n{rest}", github.url(REPOSITORY)))
        .env("GITHUB_TOKEN", github.token())
}

fn processes(keys: &str) -> String {
    format!(
        "[process]\nuser = {}\ndirectory = 'runners'\n[pools.ci]\nlabels = ['ci']\n{keys}",
        nix::unistd::geteuid()
    )
}

#[tokio::test]
async fn each_of_githubs_permissions_is_tried_and_no_runner_is_registered() {
    let github = github().await;
    let setup = setup(&github, &processes("command = ['true']"));
    fails(&setup, &[]).await;
    for (route, fix) in [
        (Route::ListRuns, "Actions: read"),
        (Route::ListRunners, "Administration: read and write"),
        (Route::CreateRegistrationToken, "registering runners"),
    ] {
        github.fail(Failure::next(1).on(route).status(403));
        fails(&setup, &[fix]).await;
    }
    github.set_visibility(REPOSITORY, Visibility::Public);
    fails(&setup, &["add `public = true`"]).await;
    github.faults(|faults| faults.outage = true);
    fails(&setup, &["this host's way to GitHub"]).await;
    github.faults(|faults| faults.outage = false);
    github.rotate_token();
    fails(&setup, &["put a valid token in the environment variable GITHUB_TOKEN"]).await;
    assert_eq!(github.traffic().calls(Route::GenerateJitConfig), 0);
}

#[tokio::test]
async fn the_service_behind_scale_sets_is_tried() {
    for (route, status) in [(Route::ConnectToService, 403), (Route::ListScaleSets, 404)] {
        let github = github().await;
        let setup = setup(&github, &format!("watch = 'scale-set'\n{}", processes("command = ['true']")));
        fails(&setup, &[]).await;
        github.fail(Failure::next(9).on(route).status(status));
        fails(&setup, &["the scale set service"]).await;
    }
}

#[tokio::test]
async fn an_organization_is_examined_whatever_the_source() {
    let github = github().await;
    github.set_visibility(REPOSITORY, Visibility::Private);
    let webhook = "webhook = { listen = '127.0.0.1:0', secret.env = 'HOOK' }";
    for (keys, causes) in
        [("", &[][..]), (webhook, &["HOOK is not set"]), ("runner_group = 'lab'", &["no runner group"])]
    {
        let setup = setup(&github, &format!("{keys}\n{}", processes("command = ['true']")));
        fails(&setup.env("GHA_DISPATCHER__GITHUB__URL", github.url("acme")), causes).await;
    }
    assert_eq!((github.traffic().calls(Route::ListRuns), github.scale_sets().len()), (1, 0));
}

#[tokio::test]
async fn every_bad_secret_and_missing_program_is_named_and_no_value_is_shown() {
    let github = github().await;
    let keys = "command = ['./absent']\nenv = { A.env = 'UNSET', B.file = 'lost', C.env = 'COPY' }";
    let setup = setup(&github, &processes(keys)).env("COPY", github.token());
    fails(&setup, &["the program ./absent", "UNSET is not set", "the file lost", "dispatcher's own"]).await;
    let text = run(&setup, "doctor").await.1;
    assert!(text.contains("4 failures") && !text.contains(&github.token()), "{text}");
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn each_missing_rule_of_nomads_policy_is_named_and_nothing_is_made() {
    let scene = Scene::new().await;
    scene.nomad.put_variable("ci/npm", json!({ "TOKEN": "s3cret" })).await;
    let keys = "mounts = [{ volume = 'cache', path = '/cache' }]\nenv_from = [{ nomad_variable = 'ci/npm' }]";
    let pool = format!("[pools.ci]\nlabels = ['ci']\ncpu = 0.1\nmemory = '64 MiB'\n{keys}\n[standby]");
    let setup = scene.setup(&pool);
    fails(&setup, &[]).await;
    for (rule, lesser, causes) in [
        (r#""list-jobs", "#, "", &["`list-jobs`"][..]),
        (r#""read-job", "#, "", &["`read-job`", "the event stream"]),
        (r#", "submit-job""#, "", &["`submit-job`", "the jobspec"]),
        (r#""write", "list""#, r#""list""#, &["`write` on the variables nomad/jobs/gh-*"]),
        (r#""list", "destroy""#, r#""list""#, &["`destroy` on the variables nomad/jobs/gh-*"]),
        (r#""write", "read""#, r#""read""#, &["`write` on the variables gha-dispatcher/lock/*"]),
        (r#"path "ci/*""#, r#"path "other/*""#, &["the Nomad variable ci/npm"]),
        (r#"host_volume "cache""#, r#"host_volume "other""#, &["`host_volume`"]),
    ] {
        scene.nomad.set_policy(&POLICY.replace(rule, lesser)).await;
        fails(&setup, causes).await;
    }
    assert_eq!((scene.nomad.jobs().await.len(), scene.nomad.api.list("vars").await.len()), (0, 1));
    fails(
        &scene.setup(&crate::support::pool("")).env("NOMAD_TOKEN", "00000000-0000-0000-0000-000000000000"),
        &["a valid token"],
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn nomad_judges_each_shapes_jobspec_and_placement() {
    let scene = Scene::new().await;
    let choices =
        "cpu = 0.1\nmemory = '64 MiB'\n[pools.ci.choices.kind]\nfar.class = 'far'\nlost.node_pool = 'absent'";
    let setup = scene.setup(&Driver::RawExec.pool("ci", &["ci"], choices));
    fails(&setup, &["nonexistent node pool"]).await;
    let warnings = found(&setup, "warning").await;
    assert!(
        warnings.len() == 1 && warnings[0].contains("ci (far)") && warnings[0].contains("rules out"),
        "{warnings:?}"
    );
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn credentials_in_the_variable_that_every_job_reads_are_spotted() {
    let scene = Scene::new().await;
    let setup = scene.setup(&pool(""));
    scene
        .nomad
        .put_variable("nomad/jobs", json!({ "SITE": "yul1", "OURS": scene.nomad.token, "OLD": "ghp_old" }))
        .await;
    assert!(found(&setup, "note").await.concat().contains("a token that may read it"));
    scene.nomad.set_policy(&POLICY.replace(r#"path "ci/*""#, r#"path "nomad/jobs""#)).await;
    fails(&setup, &["it holds credentials: OLD, OURS\""]).await;
    scene.nomad.put_variable("nomad/jobs", json!({ "SITE": "yul1" })).await;
    fails(&setup, &[]).await;
    assert!(found(&setup, "warning").await.concat().contains("it has the items SITE"));
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn what_a_docker_host_lacks_is_named_and_nothing_is_made() {
    let github = github().await;
    let with = |table: &str, keys: &str| {
        setup(&github, &format!("[docker]\n{table}\n[pools.ci]\nlabels = ['ci']\npull = 'never'\n{keys}"))
            .envs(docker_env())
    };
    let image = format!("image = '{}'", runner_image());
    let sound = with("", &image);
    fails(&sound, &[]).await;
    let checked: Value = serde_json::from_str(&run(&sound, "check --json").await.1).unwrap();
    assert!(!docker(&["ps", "--all"]).contains(checked["runner_prefix"].as_str().unwrap()));

    let lacking = with(
        "network = 'gha-absent'",
        "image = 'gha-absent:1'\nmounts = [{ volume = 'gha-absent', path = '/a' }]",
    );
    fails(&lacking, &["docker network create", "docker volume create", "the host lacks it"]).await;
    let nowhere = format!("unix://{}/absent.sock", sound.directory().display());
    fails(&sound.env("DOCKER_HOST", nowhere), &["cannot reach Docker"]).await;
}

#[tokio::test]
#[ignore = "needs Docker and a registry"]
async fn an_image_is_looked_up_with_its_login_and_not_pulled() {
    let (github, registry) = (github().await, Registry::start().await);
    let image = registry.publish("doctor:1", "first");
    let login = format!("registry_auth = {{ username = '{}', password.env = 'PASSWORD' }}", Registry::USER);
    let config = format!("[docker]\n[pools.ci]\nlabels = ['ci']\nimage = '{image}'\n{login}");
    for (password, causes) in [(Registry::PASSWORD, &[][..]), ("wrong", &["it cannot be pulled"])] {
        fails(&setup(&github, &config).envs(docker_env()).env("PASSWORD", password), causes).await;
    }
    assert_eq!(docker(&["images", "--quiet", &image]).trim(), "");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn kubernetes_judges_each_verb_and_each_job_and_stores_nothing() {
    let github = github().await;
    let with = |namespace: &KubeNamespace, keys: &str| {
        setup(&github, &format!("[kubernetes]\n[pools.ci]\nlabels = ['ci']\n{keys}")).envs(namespace.env())
    };
    let namespace = KubeNamespace::new().await;
    fails(&with(&namespace, ""), &[]).await;
    fails(&with(&namespace, "[standby]"), &["it may not create, get, update, delete"]).await;
    fails(&with(&namespace, "choices.kind.odd.node_selector.'no key' = 'a'"), &["ci (odd)"]).await;
    assert_eq!(namespace.contents().await, [""; 0]);

    let mut role = KubeNamespace::least_role();
    role["rules"][1]["verbs"] = json!(["create"]);
    fails(&with(&KubeNamespace::with_role(role).await, ""), &["it may not delete"]).await;
}
