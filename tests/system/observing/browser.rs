//! A headless Chromium, driven over its DevTools pipe. It can resolve no name, and so reaches only loopback.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};

use crate::support::{PATIENCE, eventually};

pub struct Browser {
    _process: Child,
    _profile: tempfile::TempDir,
    commands: ChildStdin,
    messages: BufReader<ChildStdout>,
    session: Option<Value>,
    /// All that Chromium has said unasked.
    pub events: Vec<Value>,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        // The pipe is descriptors 3 and 4. Its sandbox does not work as root.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh"])
            .args(["--headless", "--remote-debugging-pipe", "--disable-gpu", "--no-proxy-server"])
            .args([
                "--disable-background-networking",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ])
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (commands, messages) =
            (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        let mut browser = Self {
            _process: process,
            _profile: profile,
            commands,
            messages,
            session: None,
            events: Vec::new(),
        };

        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" })).await;
        let attached = browser
            .call("Target.attachToTarget", json!({ "targetId": tab["targetId"], "flatten": true }))
            .await;
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({})).await;
        }
        browser.call("Page.navigate", json!({ "url": url })).await;
        browser
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut command = json!({ "id": 1, "method": method, "params": params });
        self.session.iter().for_each(|session| command["sessionId"] = session.clone());
        self.commands.write_all(format!("{command}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            timeout(PATIENCE, self.messages.read_until(0, &mut bytes))
                .await
                .expect("Chromium answers")
                .unwrap();
            let message: Value =
                serde_json::from_slice(bytes.strip_suffix(b"\0").expect("Chromium runs")).unwrap();
            if message["id"].is_null() {
                self.events.push(message);
            } else {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
        }
    }

    /// Null, if the expression throws.
    pub async fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        self.call("Runtime.evaluate", params).await["result"]["value"].clone()
    }

    /// Waits until the element that `selector` finds has `text` in it.
    pub async fn shows(&mut self, selector: &str, text: &str) {
        let test =
            format!("document.querySelector({}).textContent.includes({})", json!(selector), json!(text));
        eventually(&format!("{selector} shows {text:?}"), async || self.evaluate(&test).await == true).await;
    }

    /// `key` is a character, or a name such as `Tab`.
    pub async fn press(&mut self, key: &str) {
        let (text, code) = if key == "Tab" { ("", 9) } else { (key, 0) };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code });
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }
}
