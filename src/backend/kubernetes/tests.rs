//! What shows without a cluster. `tests/system/kubernetes` has the rest.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    api::Change,
    status::Warning,
    watch::{News, Picture},
    *,
};
use crate::{
    backend::{Blueprints, yaml},
    model::{BackendReport, Phase},
};

/// The Job that a pool with `keys` would get, or why the config is refused.
fn job(keys: &str, jobspec: Option<&str>) -> Result<Value, String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("own.hbs"), jobspec.unwrap_or_default()).unwrap();
    let own = if jobspec.is_some() { "jobspec = 'own.hbs'" } else { "" };
    let head = "[github]\nurl = 'https://github.com/o/r'\n[kubernetes]\nnamespace = 'ci'";
    let text = format!("{head}\n[pools.a]\nlabels = ['a']\n{own}\n{keys}");
    let config = Config::parse(&text, &directory.path().join("ci.toml"), Default::default()).unwrap();
    let blueprints = Blueprints::new(&config).map_err(|error| format!("{error:#}"))?;
    let runner = &config.owner.new_runner();
    let order = blueprints.order(runner, &config.pools.fit(&["a"].iter().collect()).unwrap()).unwrap();
    let identity = plumbing::Identity { owner: &config.owner, namespace: "ci", name: runner.as_str() };
    let document = yaml::parse(&order.jobspec).unwrap();
    Ok(plumbing::install(document, &identity, &order.workload, BTreeMap::new(), &[]).unwrap().0)
}

fn pod(keys: &str) -> Value {
    job(keys, None).unwrap()["spec"]["template"]["spec"].take()
}

fn amended(keys: &str, amendment: &str) -> Result<Value, String> {
    job(keys, Some(&format!("{{{{> built-in}}}}\n---\n{amendment}")))
}

#[test]
fn the_defaults_suit_the_official_image() {
    let pod = pod("");
    let runner = &pod["containers"][0];
    assert_eq!(runner["image"], "ghcr.io/actions/actions-runner:latest");
    assert_eq!(runner["command"], json!(["/home/runner/run.sh"]));
    assert_eq!(
        runner["resources"],
        json!({ "requests": { "cpu": "1000m", "memory": "2048Mi" }, "limits": { "memory": "2048Mi" } })
    );
    // Its user has a name and no number, it writes to its own directory, and it has sudo.
    assert_eq!([&runner["securityContext"], &pod["securityContext"]], [&Value::Null; 2]);
    assert_eq!(pod["terminationGracePeriodSeconds"], 30);
}

#[test]
fn the_least_jobspec_gets_all_the_plumbing() {
    let least = "spec: { template: { spec: { containers: [{ name: mine, image: i }] } } }";
    let job = job("env.PRICE = '$5'", Some(least)).unwrap();
    let (pod, annotations) =
        (&job["spec"]["template"]["spec"], &job["spec"]["template"]["metadata"]["annotations"]);
    assert_eq!((&job["kind"], &job["spec"]["backoffLimit"]), (&json!("Job"), &json!(0)));
    assert_eq!(
        (&pod["restartPolicy"], &pod["automountServiceAccountToken"]),
        (&json!("Never"), &json!(false))
    );
    assert_eq!([&job["spec"]["activeDeadlineSeconds"], &pod["activeDeadlineSeconds"]], [&Value::Null; 2]);
    assert_eq!(annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
    assert_eq!(annotations[objects::RUNNER_ANNOTATION], "mine");
    assert_eq!(pod["tolerations"][1]["tolerationSeconds"], 7 * 24 * 3600);
    assert!(
        pod["containers"][0]["env"].as_array().unwrap().contains(&json!({ "name": "PRICE", "value": "$$5" }))
    );
}

#[test]
fn a_jobspec_that_would_break_a_runner_is_refused_by_name() {
    let in_pod = |fields: &str| format!("spec: {{ template: {{ spec: {{ {fields} }} }} }}");
    for (amendment, complaint) in [
        ("kind: Pod".into(), "`kind` is \"Pod\""),
        ("metadata: { name: fixed }".into(), "names each Job"),
        ("metadata: { namespace: other }".into(), "`namespace` is \"other\""),
        ("metadata: { labels: { gha_dispatcher_owner: x } }".into(), "remove `gha_dispatcher_owner`"),
        ("metadata: { labels: { ci: true } }".into(), "metadata.labels.ci"),
        ("metadata: [1]".into(), "this is not a Job: metadata"),
        ("spec: { backoffLimit: 6 }".into(), "`backoffLimit` is 6"),
        ("spec: { parallelism: 2 }".into(), "`parallelism` is 2"),
        ("spec: { suspend: false }".into(), "remove `suspend`"),
        ("spec: { podFailurePolicy: { rules: [] } }".into(), "remove `podFailurePolicy`"),
        ("spec: { activeDeadlineSeconds: 3600 }".into(), "could end a running job"),
        ("spec: [".into(), "this is not YAML"),
        (in_pod("activeDeadlineSeconds: 518399"), "could end a running job"),
        (in_pod("restartPolicy: OnFailure"), "`restartPolicy` is \"OnFailure\""),
        (
            in_pod("containers: [{ name: runner, restartPolicy: Always }]"),
            "restart policy of container `runner`",
        ),
        (in_pod("containers: []"), "none named `runner`"),
        (in_pod("initContainers: null"), "no container named `cache`"),
        (in_pod("containers: [{ name: runner, env: [{ name: TOKEN, value: x }] }]"), "remove `TOKEN`"),
    ] {
        let keys = "env.TOKEN.env = 'T'\nsidecars = [{ name = 'cache', image = 'i' }]";
        let error = amended(keys, &amendment).unwrap_err();
        assert!(error.contains(complaint) && error.contains("own.hbs"), "{amendment}: {error}");
    }
}

#[test]
fn a_second_document_amends_the_first() {
    let amendment = "
spec:
  template:
    spec:
      enableServiceLinks: null
      tolerations: [{ key: added }]
      volumes: [{ name: added, secret: { secretName: no, defaultMode: 0440 } }]
      containers:
        - name: runner
          args: [new]
          resources: { limits: { cpu: 2 } }
          volumeMounts: [{ name: runner-scratch-0, mountPath: /again }]";
    let job =
        amended("args = ['a', 'b']\nmounts = [{ path = '/a' }]\ntolerations = [{ key = 'own' }]", amendment);
    let pod = &job.unwrap()["spec"]["template"]["spec"];
    let runner = &pod["containers"][0];
    assert_eq!(pod.get("enableServiceLinks"), None);
    assert_eq!(
        pod["tolerations"].as_array().unwrap()[..2],
        [json!({ "key": "own" }), json!({ "key": "added" })]
    );
    assert_eq!(pod["volumes"][1]["secret"], json!({ "secretName": "no", "defaultMode": 0o440 }));
    assert_eq!(runner["args"], json!(["new"]));
    assert_eq!(runner["resources"]["limits"], json!({ "cpu": 2, "memory": "2048Mi" }));
    assert_eq!([0, 1].map(|at| &runner["volumeMounts"][at]["mountPath"]), ["/a", "/again"]);
}

#[test]
fn what_kubernetes_cannot_do_is_refused_by_name() {
    let tcp = "{ probe.tcp = 1 }";
    for (keys, key) in [
        ("datacenters = ['a']".into(), "`datacenters`"),
        ("node_pool = 'a'".into(), "`node_pool`"),
        ("class = 'a'".into(), "`class`"),
        ("constraints = [{ attribute = 'a' }]".into(), "`constraints`"),
        ("driver = 'exec'\ncommand = ['a']".into(), "`driver`"),
        ("architecture = 'arm64'\nnode_selector.'kubernetes.io/arch' = 'amd64'".into(), "`architecture`"),
        ("cpu = '500 MHz'".into(), "`cpu`"),
        ("user = 'runner'".into(), "`user`"),
        ("group = 'docker'".into(), "`group`"),
        ("env_from = [{ nomad_variable = 'a' }, { config_map = 'b' }]".into(), "`env_from`"),
        ("user = 1\nfiles.'/a' = { content = '', mode = '0600' }".into(), "`files`"),
        ("checks = [{ probe.tcp = 1, interval = '1500ms' }]".into(), "`checks`"),
        (format!("checks = [{tcp}, {tcp}]"), "`checks`"),
        (format!("init = [{{ name = 'a', image = 'i', checks = [{tcp}] }}]"), "`checks` of container `a`"),
    ] {
        let error = job(&keys, None).unwrap_err();
        assert!(error.contains(&format!("the kubernetes backend cannot honour {key}")), "{keys}: {error}");
    }
}

#[test]
fn root_and_gpus_and_architecture_reach_the_pod() {
    let pod = pod("user = 0\nfs_group = 0\ngpus = 2\ngpu_vendor = 'amd'\narchitecture = 'aarch64'");
    assert_eq!(pod["containers"][0]["securityContext"], json!({ "runAsUser": 0 }));
    assert_eq!(pod["securityContext"], json!({ "fsGroup": 0 }));
    assert_eq!(pod["containers"][0]["resources"]["limits"]["amd.com/gpu"], 2);
    assert_eq!(pod["nodeSelector"], json!({ "kubernetes.io/arch": "arm64" }));
}

#[test]
fn a_claim_that_is_mounted_twice_is_listed_once() {
    let pod = pod("mounts = [{ path = '/a', volume = 'v' }, { path = '/b', volume = 'v', sub_path = 'b' }]");
    assert_eq!(
        pod["volumes"],
        json!([{ "name": "volume-0", "persistentVolumeClaim": { "claimName": "v" } }])
    );
}

#[test]
fn credentials_are_filed_under_the_images_full_name() {
    for (image, name) in [
        ("alpine:3", "docker.io/library/alpine"),
        ("index.docker.io/team/app", "docker.io/team/app"),
        ("team/app:1@sha256:00", "docker.io/team/app"),
        ("localhost/app", "localhost/app"),
        ("registry.example:5000/team/app", "registry.example:5000/team/app"),
    ] {
        assert_eq!(delivery::repository(image), name);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn any_text_stays_text(text in r#"([$(){}"'\\#:\-\n\t ]|\PC){0,24}"#) {
        let quoted = toml::Value::from(text.as_str());
        let pod = pod(&format!("args = [{quoted}]\nworking_dir = {quoted}\nnode_selector.a = {quoted}"));
        prop_assert_eq!(&pod["containers"][0]["args"][0], &text.replace('$', "$$"));
        prop_assert_eq!(pod["containers"][0]["workingDir"].as_str().unwrap_or_default(), &text);
        prop_assert_eq!(&pod["nodeSelector"]["a"], &text);
    }
}

/// One runner's objects, fed to a picture by hand.
struct Story<'a> {
    picture: Picture<'a>,
    name: String,
}

impl Story<'_> {
    fn tell(test: impl FnOnce(Story)) {
        let owner = Owner::new("a", "b", "c");
        test(Story { picture: Picture::new(&owner), name: owner.new_runner().to_string() });
    }

    fn job(&mut self, change: fn(Job) -> Change<Job>, status: Value) -> Option<BackendReport> {
        let job = serde_json::from_value(json!({ "metadata": { "name": self.name }, "status": status }));
        self.picture.apply(News::Job(change(job.unwrap())))
    }

    fn pod(&mut self, change: fn(Pod) -> Change<Pod>, mut meta: Value, status: Value) -> Option<Phase> {
        meta["labels"] = json!({ JOB_NAME_LABEL: self.name });
        meta["annotations"] = json!({ objects::RUNNER_ANNOTATION: "runner" });
        let pod = serde_json::from_value(
            json!({ "metadata": meta, "spec": { "nodeName": "a" }, "status": status }),
        );
        match self.picture.apply(News::Pod(change(pod.unwrap())))? {
            BackendReport::Changed(observed) => Some(observed.phase),
            _ => None,
        }
    }
}

fn running(conditions: Value) -> Value {
    let runner = json!({ "name": "runner", "state": { "running": {} } });
    json!({ "phase": "Running", "conditions": conditions, "containerStatuses": [runner] })
}

#[test]
fn a_pod_that_still_runs_has_not_ended_whatever_its_job_says() {
    Story::tell(|mut story| {
        story.job(Change::Written, json!({}));
        assert_eq!(story.pod(Change::Written, json!({}), running(json!([]))), Some(Phase::Running));
        assert_eq!(
            story.pod(Change::Written, json!({ "deletionTimestamp": "now" }), running(json!([]))),
            None
        );
        let failed = json!({ "conditions": [{ "type": "Failed", "status": "True" }] });
        assert!(story.job(Change::Written, failed).is_none());
        assert!(matches!(
            story.pod(Change::Deleted, json!({}), running(json!([]))),
            Some(Phase::Ended { .. })
        ));
        assert!(matches!(story.job(Change::Deleted, json!({})), Some(BackendReport::Gone(_))));
    });
}

#[test]
fn the_end_of_an_earlier_pod_does_not_end_a_later_one() {
    Story::tell(|mut story| {
        story.job(Change::Written, json!({}));
        story.pod(Change::Written, json!({ "uid": "earlier" }), running(json!([])));
        story.pod(Change::Written, json!({ "uid": "later" }), running(json!([])));
        assert_eq!(story.pod(Change::Deleted, json!({ "uid": "earlier" }), running(json!([]))), None);
    });
}

#[test]
fn a_readiness_gate_is_no_silent_node() {
    for (reason, phase) in [("", Phase::Unreachable), ("ReadinessGatesNotReady", Phase::Running)] {
        let conditions = json!([
            { "type": "ContainersReady", "status": "True" },
            { "type": "Ready", "status": "False", "reason": reason },
        ]);
        Story::tell(|mut story| {
            assert_eq!(story.pod(Change::Written, json!({}), running(conditions)), Some(phase))
        });
    }
}

#[test]
fn a_deadline_is_named_before_and_since_1_31() {
    for kind in ["Failed", "FailureTarget"] {
        let conditions = json!([{ "type": kind, "status": "True", "reason": "DeadlineExceeded" }]);
        let job: Job = serde_json::from_value(json!({ "status": { "conditions": conditions } })).unwrap();
        assert_eq!(job.verdict(), Some(Warning::Doomed("DeadlineExceeded".into())), "{kind}");
    }
}

#[test]
fn combined_events_read_as_single_ones() {
    for (message, warning) in [
        ("Readiness probe failed: output", None),
        ("Liveness probe failed: output", Some(Warning::Unhealthy("liveness probe failed".into()))),
    ] {
        let event = json!({
            "involvedObject": { "kind": "Pod", "name": "job-abcde" },
            "reason": "Unhealthy",
            "message": format!("(combined from similar events): {message}"),
        });
        let event: objects::Event = serde_json::from_value(event).unwrap();
        assert_eq!(event.warning().map(|(_, warning)| warning), warning);
    }
}

#[test]
fn only_a_toleration_of_eviction_replaces_ours() {
    const KEY: &str = "key = 'node.kubernetes.io/not-ready'";
    for (own, added) in [
        (format!("{KEY}, effect = 'NoSchedule'"), 2),
        (format!("{KEY}, effect = 'NoExecute'"), 1),
        (KEY.into(), 1),
        ("operator = 'Exists'".into(), 0),
    ] {
        let pod = pod(&format!("tolerations = [{{ {own} }}]"));
        assert_eq!(pod["tolerations"].as_array().unwrap().len(), 1 + added, "{own}");
    }
}

/// Deletes a Job at a server that gives `replies` in turn.
async fn delete_against(replies: Vec<(u16, String)>) -> anyhow::Result<()> {
    let mut replies = replies.into_iter();
    let server = tower::service_fn(move |_| {
        let (code, body) = replies.next().expect("there was one call too many");
        std::future::ready(http::Response::builder().status(code).body(body))
    });
    Api::new(&kube::Client::new(server, "ci"), "apis/batch/v1", "jobs").delete("a").await
}

#[tokio::test(start_paused = true)]
async fn a_call_is_repeated_when_the_server_cannot_reach_etcd() {
    let refusal = |reason| (500, json!({ "code": 500, "reason": reason }).to_string());
    delete_against(vec![refusal("ServerTimeout"), (200, "{}".into())]).await.unwrap();
    delete_against(vec![refusal("InternalError")]).await.unwrap_err();
}

#[tokio::test]
async fn a_proxys_error_page_is_cut_short() {
    let error = delete_against(vec![(502, "<p>".repeat(100_000))]).await.unwrap_err().to_string();
    assert!(error.contains("answered 502: <p>") && error.len() < 2100, "{}", error.len());
}

#[test]
fn the_manual_shows_a_jobspec_that_works() {
    let (_, section) = include_str!("../../../docs/jobspecs.md").split_once("## Kubernetes").unwrap();
    let jobspec = section.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    let template = &job("", Some(jobspec)).unwrap()["spec"]["template"];
    assert_eq!(template["metadata"]["labels"]["example.com/pool"], "a");
    assert_eq!(template["spec"]["containers"][0]["resources"]["limits"]["ephemeral-storage"], "50Gi");
}
