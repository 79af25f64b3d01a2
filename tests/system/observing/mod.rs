//! `why`, `status`, the page and the metrics, from the real binary.

mod ahead;
mod browser;
mod commands;
mod listeners;
mod page;
mod prometheus;
mod reasons;

use gha_dispatcher::{
    report::{Answer, Explanation, Report},
    sim::Webhook,
};

use crate::{
    contract::{Process, Subject, Trial},
    support::{Setup, eventually_some},
};

/// What a workflow's author could call a job, to get at a browser or a terminal.
const HOSTILE: &str =
    "<img src=x onerror=\"document.title='taken'\"></a><script>1</script> &amp; \x1b[2J\u{202e}";

async fn on_host() -> Trial<Process> {
    Trial::new(Process::new().await).await
}

/// Asks nothing of a proxy.
fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

async fn get(url: &str) -> String {
    http().get(url).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

impl<S: Subject> Trial<S> {
    /// Starts it with `more` at the end of its config.
    fn start_beside(self, more: &str) -> Self {
        self.start_with(|setup: Setup| {
            let config = std::fs::read_to_string(setup.config_path()).unwrap();
            setup.file("gha-dispatcher.toml", &format!("{config}\n{more}")).env("RUST_LOG", "info").start()
        })
    }

    /// GitHub's `ping` is the one delivery.
    async fn start_with_a_wrong_webhook_secret(self) -> Self {
        let webhook = "[github.webhook]\nlisten = '127.0.0.1:0'\nsecret.env = 'HOOK'";
        let mut trial = self.env("HOOK", "the right secret").start_beside(webhook);
        let url = trial.url("github.webhook.listen").await + "/webhook";
        trial.github.webhook("acme", Webhook::new(url, "another secret")).unwrap();
        trial
    }

    /// Where the listener of this config key is.
    async fn url(&mut self, key: &str) -> String {
        format!("http://{}", self.dispatcher().address(key).await)
    }

    /// A command's exit code, and all that it printed.
    async fn command(&mut self, arguments: &[&str]) -> (i32, String) {
        let output = self.dispatcher().setup.output(arguments).await;
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    /// The first report of which `holds` is true.
    async fn reports(&mut self, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
        let url = self.url("listen").await + "/api/status";
        let read = async || http().get(&url).send().await.ok()?.json().await.ok().filter(&holds);
        eventually_some(what, read).await
    }

    fn id_of(&self, job: &str) -> String {
        self.github.job(job).unwrap().id.to_string()
    }

    /// Waits until `why` gives `job` a reason with this code and these words, and checks its line and exit code.
    async fn explains(&mut self, job: &str, code: &str, words: &str, exit: i32) -> Explanation {
        let (id, is_it) =
            (self.id_of(job), |reason: &Explanation| reason.code == code && reason.text.contains(words));
        self.reports(&format!("the reason is {code}"), |report| {
            report.queue.rows.iter().any(|row| is_it(&row.reason))
        })
        .await;
        eventually_some(&format!("`why` says {code}"), async || {
            let (exited, output) = self.command(&["why", &id, "--json"]).await;
            let answer: Answer = serde_json::from_str(&output).ok()?;
            let reason = answer.reason.filter(is_it)?;
            assert!(answer.summary.ends_with(&format!("{}. Advice: {}", reason.text, reason.advice)));
            assert!(include_str!("../../../docs/observing.md").contains(&format!("| `{code}` |")));
            assert_eq!(exited, exit);
            Some(reason)
        })
        .await
    }
}
