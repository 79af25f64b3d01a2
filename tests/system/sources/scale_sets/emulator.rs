//! The real binary against the emulator of the `scaleset` crate, which shares no code with our simulator.

use std::{process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::{Setup, eventually, eventually_some, throughout};

struct Emulator {
    addresses: Value,
    _process: Child,
}

impl Emulator {
    async fn start() -> Self {
        let mut command = Command::new("scaleset-emulator");
        command.args(["--port", "0", "--pat", "a-token"]).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().expect("scaleset-emulator is on PATH");
        let first_line =
            BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        Self { addresses: serde_json::from_str(&first_line).unwrap(), _process: process }
    }

    /// A `POST` of `body`, or without one a `GET`.
    async fn control(&self, path: &str, body: Option<Value>) -> Value {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let url = format!("{}/{path}", self.addresses["control_url"].as_str().unwrap());
        let request = body.map_or(http.get(&url), |body| http.post(&url).json(&body));
        request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap_or_default()
    }

    async fn state(&self) -> Value {
        self.control("state", None).await
    }
}

/// The emulator has no runner program. So a shell stands in, and the test starts and ends the job on it.
#[tokio::test]
#[ignore = "needs the scale set emulator"]
async fn jobs_run_through_lost_tokens_and_sessions() {
    let emulator = Emulator::start().await;
    let script = r#"printf %s "$ACTIONS_RUNNER_INPUT_JITCONFIG" > "$TRAY/new"; mv "$TRAY/new" "$TRAY/jit"
        for _ in $(seq 900); do [ -e "$TRAY/jit" ] || exit 0; sleep 0.1; done"#;
    let tray = tempfile::tempdir().unwrap();
    let config = format!(
        "github.url = {}\n[process]\nuser = {}\ndirectory = 'runners'\n[pools.ci]\nlabels = ['ci', 'linux']\n\
         public = true\ncommand = {}\nenv.TRAY = {}",
        emulator.addresses["config_url"],
        nix::unistd::geteuid(),
        json!(["/bin/sh", "-c", script]),
        json!(tray.path()),
    );
    let mut dispatcher = Setup::new(&config).env("GITHUB_TOKEN", "a-token").start();
    let set = eventually_some("there is a session", async || {
        emulator.state().await["sessions"][0]["scaleSetId"].as_u64()
    })
    .await;

    let losses = [
        None,
        Some("admin-tokens".into()),
        Some(format!("queue-token/{set}")),
        Some(format!("session/{set}")),
    ];
    for loss in &losses {
        if let Some(loss) = loss {
            emulator.control(&format!("expire/{loss}"), Some(json!({}))).await;
        }
        let job = &emulator.control("jobs", Some(json!({ "scaleSetId": set, "labels": ["ci"] }))).await["runnerRequestId"];
        let jit = eventually_some("a runner has its JIT config", async || {
            std::fs::read(tray.path().join("jit")).ok()
        })
        .await;
        let jit: Value =
            serde_json::from_slice(&base64::Engine::decode(&base64::prelude::BASE64_STANDARD, jit).unwrap())
                .unwrap();
        let runner = jit["runnerName"].as_str().unwrap();

        emulator.control(&format!("jobs/{job}/start"), Some(json!({ "runnerName": runner }))).await;
        dispatcher.logs(&["a job has started", runner]).await;
        emulator.control(&format!("jobs/{job}/complete"), Some(json!({}))).await;
        std::fs::remove_file(tray.path().join("jit")).unwrap();
        dispatcher.logs(&["its job is over", runner]).await;
    }

    eventually("every message is acknowledged", async || {
        emulator.state().await["unacknowledged"] == json!({})
    })
    .await;
    throughout(Duration::from_secs(2), async || assert_eq!(emulator.state().await["runners"], json!([])))
        .await;
    assert_eq!(dispatcher.log().matches("launching a runner").count(), losses.len());
    assert!(dispatcher.terminate().await.success());
    assert_eq!(emulator.state().await["sessions"], json!([]));
}
