//! The workload model, as a container on Kubernetes finds it.

use aws_lc_rs::digest::{SHA256, digest};
use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use gha_dispatcher::model::Phase;
use serde_json::json;

use super::rig::{IDLE, Rig, SECRET, running};
use crate::support::{KubeNamespace, eventually};

const IMAGE: &str = KubeNamespace::IMAGE;

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn text_and_secrets_arrive_as_written_and_only_the_secret_holds_them() {
    let text = "$(HIDDEN) $$(A) $$ ${x} {{y}} \"q\" 'r' \\ #\nno";
    let quoted = toml::Value::from(text);
    let rig = Rig::new(&format!(
        r#"command = ["sh", "-c", 'printf "%s|" "$0" "$A" "$HIDDEN" "$(cat /a)" "$(cat /b)" $(stat -c %a /a /b)']
        args = [{quoted}]
        env = {{ A = {quoted}, HIDDEN.env = "SECRET" }}
        files."/a".content = {quoted}
        files."/b" = {{ content.env = "SECRET", mode = "0555" }}"#
    ))
    .await;
    assert_eq!(rig.output().await, format!("{text}|{text}|{SECRET}|{text}|{SECRET}|644|555|"));

    let (job, secret) =
        (rig.namespace.list("jobs").await.remove(0), rig.namespace.list("secrets").await.remove(0));
    assert!(!job.to_string().contains("s3cret") && !job.to_string().contains("jit-config"));
    assert_eq!(secret["immutable"], true);
    assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], job["metadata"]["uid"]);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_runner_has_the_images_user_and_no_token() {
    let script =
        "id -u; pwd; touch written; ls /var/run/secrets 2>/dev/null; echo $ACTIONS_RUNNER_INPUT_JITCONFIG";
    assert_eq!(Rig::new(&running(script)).await.output().await, "1001\n/home/runner\njit-config\n");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn identity_and_kernel_settings_hold() {
    let script = "id -u; id -g; pwd; stat -c %g /a; cat /key /proc/sys/net/ipv4/ip_unprivileged_port_start
        touch /tmp/a 2>/dev/null || echo read-only";
    let keys = "user = 7\ngroup = 8\nfs_group = 9\nworking_dir = '/etc'\nread_only_root = true
        sysctls.'net.ipv4.ip_unprivileged_port_start' = '81'
        files.'/key' = { content = 'private ', mode = '0400' }
        mounts = [{ path = '/a' }]";
    let rig = Rig::new(&format!("{keys}\n{}", running(script))).await;
    assert_eq!(rig.output().await, "7\n8\n/etc\n9\nprivate 81\nread-only\n");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn existing_secrets_config_maps_and_volumes_are_used() {
    let host = tempfile::tempdir().unwrap();
    std::fs::create_dir(host.path().join("part")).unwrap();
    std::fs::write(host.path().join("part/file"), "on-host").unwrap();
    let script =
        "echo $A $B $S $C $(for f in /fs /fc /ds/S /dc/C /host/file /claim/file; do cat $f; echo; done)
        touch /claim/new 2>/dev/null || echo read-only";
    let rig = Rig::new(&format!(
        "{}\nuser = 0
        env = {{ A = {{ kubernetes_secret = 's', key = 'S' }}, B = {{ config_map = 'c', key = 'C' }} }}
        env_from = [{{ kubernetes_secret = 's' }}, {{ config_map = 'c' }}]
        files.'/fs'.content = {{ kubernetes_secret = 's', key = 'S' }}
        files.'/fc'.content = {{ config_map = 'c', key = 'C' }}
        mounts = [
            {{ path = '/ds', kubernetes_secret = 's' }},
            {{ path = '/dc', config_map = 'c' }},
            {{ path = '/host', host = {:?}, sub_path = 'part' }},
            {{ path = '/claim', volume = 'claim', read_only = true }},
        ]",
        running(script),
        host.path()
    ))
    .await;
    let namespace = &rig.namespace;
    namespace.create("secrets", json!({ "metadata": { "name": "s" }, "stringData": { "S": "s" } })).await;
    namespace.create("configmaps", json!({ "metadata": { "name": "c" }, "data": { "C": "c" } })).await;
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({ "storage": "1Mi" }));
    let volume =
        json!({ "accessModes": modes, "capacity": size, "hostPath": { "path": host.path().join("part") } });
    namespace
        .create(
            "/api/v1/persistentvolumes",
            json!({ "metadata": { "name": namespace.name }, "spec": volume }),
        )
        .await;
    let claim =
        json!({ "accessModes": modes, "resources": { "requests": size }, "volumeName": namespace.name });
    namespace
        .create("persistentvolumeclaims", json!({ "metadata": { "name": "claim" }, "spec": claim }))
        .await;
    assert_eq!(rig.output().await, "s c s c s c s c on-host on-host\nread-only\n");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn containers_start_in_order_keep_their_secrets_apart_and_end_together() {
    let common = format!("image = '{IMAGE}'\ncpu = 0.01\nmounts = [{{ path = '/s', shared = 's' }}]");
    let rig = Rig::new(&format!(
        "{}\n{common}
        [[init]]\nname = 'first'\n{common}\n{}
        [[init]]\nname = 'second'\n{common}\n{}
        [[sidecars]]\nname = 'side'\n{common}\n{}\nenv.OWN.env = 'SECRET'
        checks = [{{ probe.exec = ['grep', 'side', '/s/log'], delay = '1s', interval = '1s', timeout = '20s', retries = 60, teardown = true }}]",
        running("cat /s/log; echo runner ${#OWN}"),
        running("sleep 1; echo first >/s/log"),
        running("echo second >>/s/log"),
        running(&format!("sleep 2; echo side ${{OWN%% *}} ${{#ACTIONS_RUNNER_INPUT_JITCONFIG}} >>/s/log; {IDLE}")),
    ))
    .await;
    assert_eq!(rig.output().await, "first\nsecond\nside s3cret 0\nrunner 0\n");
    eventually("the sidecar has ended", async || rig.pod().await["status"]["phase"] == "Succeeded").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn each_kind_of_check_reaches_its_target() {
    // With no pod network, the kubelet's probes arrive at the cluster's own loopback.
    let (sender, mut requests) = tokio::sync::mpsc::unbounded_channel();
    let port = serve(Router::new().fallback(move |uri: Uri, headers: HeaderMap| async move {
        let _ = sender.send(format!("{uri} {:?}", headers["x-check"]));
    }))
    .await;
    let probes = [
        r#"exec = ["sh", "-c", '[ "$0" = "$(printf "\44(A)\44\44")" ]', "$(A)$$"]"#.into(),
        format!("tcp = {port}"),
        format!("http = {{ port = {port}, path = '/up', headers.x-check = '$(A)' }}"),
        "https = { port = 6443, path = '/livez' }".into(),
    ];
    let checks = probes.map(async |probe| {
        let check = format!("{{ probe.{probe}, interval = '1s', timeout = '20s' }}");
        let rig = Rig::new(&format!("env.A = 'a'\nchecks = [{check}]\n{}", running(IDLE))).await;
        rig.reaches(&rig.launch().await, Phase::Running).await;
        eventually(&format!("{probe} passes"), async || {
            rig.pod().await["status"]["containerStatuses"][0]["ready"] == true
        })
        .await;
    });
    futures::future::join_all(checks).await;
    assert_eq!(requests.recv().await.unwrap(), "/up \"$(A)\"");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn selectors_and_tolerations_decide_the_node() {
    let rig = Rig::new("architecture = 's390x'").await;
    rig.is_pending_for(&rig.launch().await, "didn't match Pod's node affinity/selector").await;
    let rig = Rig::new("gpus = 1").await;
    rig.is_pending_for(&rig.launch().await, "Insufficient nvidia.com/gpu").await;

    let keys = "node_selector.'kubernetes.io/hostname' = 'localhost'\ntolerations = [{ key = 'ci', operator = 'Exists' }]";
    let rig = Rig::new(&format!("{keys}\n{}", running("echo placed"))).await;
    assert_eq!(rig.output().await, "placed\n");
    assert_eq!(rig.pod().await["spec"]["tolerations"][0], json!({ "key": "ci", "operator": "Exists" }));
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_misspelt_field_fails_the_launch_by_name() {
    let rig = Rig::with_pod("", "nodeSelecter: { a: b }").await;
    let error = rig.try_launch(&rig.new_runner()).await.unwrap_err().to_string();
    assert!(error.contains("unknown field \"spec.template.spec.nodeSelecter\""), "{error}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_private_image_is_pulled_with_credentials_that_the_runner_never_sees() {
    let port = serve(Router::new().fallback(registry)).await;
    let keys = format!(
        "image = 'localhost:{port}/team/private:1'\npull = 'always'\n{}",
        running("env | grep s3cret; echo pulled")
    );
    let rig = Rig::new(&keys).await;
    rig.is_stuck_on(&rig.launch().await, "ErrImagePull").await;
    let rig =
        Rig::new(&format!("{keys}\nregistry_auth = {{ username = 'ci', password.env = 'SECRET' }}")).await;
    assert_eq!(rig.output().await, "pulled\n");
}

async fn serve(router: Router) -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(axum::serve(listener, router).into_future());
    port
}

/// Serves the test image under any name, to the user `ci`.
async fn registry(uri: Uri, headers: HeaderMap) -> Response {
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("ci:{SECRET}")));
    if headers.get(header::AUTHORIZATION).is_none_or(|given| *given != login) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"test\"")])
            .into_response();
    }
    let hash = |bytes: &[u8]| format!("sha256:{}", hex::encode(digest(&SHA256, bytes)));
    let media = |kind: &str| format!("application/vnd.oci.image.{kind}");
    let describe =
        |kind, bytes: &[u8]| json!({ "mediaType": media(kind), "digest": hash(bytes), "size": bytes.len() });
    let read = |name| std::fs::read(KubeNamespace::testbed().join("image").join(name)).unwrap();
    let (config, layer) = (read("config.json"), read("layer.tar"));
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media("manifest.v1+json"),
        "config": describe("config.v1+json", &config),
        "layers": [describe("layer.v1.tar", &layer)],
    });
    match [config, layer].into_iter().find(|blob| uri.path().ends_with(&hash(blob))) {
        Some(blob) => blob.into_response(),
        None => ([(header::CONTENT_TYPE, media("manifest.v1+json"))], manifest.to_string()).into_response(),
    }
}
