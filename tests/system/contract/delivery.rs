//! Values reach the runner as they were written, and secrets reach nothing else.

use std::collections::BTreeMap;

use gha_dispatcher::sim::Report;
use serde_json::json;

use super::{Subject, Trial, is_running, marker, quoted};
use crate::support::{Api, Namespace, eventually};

/// What one backend or another would expand, strip or stumble over.
const AWKWARD: &str = "$(HOME) $$(HOME) ${x} $${x} ${HOME} $HOME %{if} {{ .x }} [[ y ]] \"double\" 'single' \\n \
                       # hash: é\n\tsecond line\n";

/// An awkward value, and a part of it that no escaping would change.
fn secret() -> (String, String) {
    let core = format!("secret{:016x}", fastrand::u64(..));
    (format!("{core} {AWKWARD}."), core)
}

fn report(trial: &Trial<impl Subject>) -> Report {
    trial.github.inspect(|state| state.reports()[0].clone())
}

pub async fn secrets_arrive_whole_and_show_nowhere_else(subject: impl Subject) {
    let ((one, one_core), (two, two_core)) = (secret(), secret());
    let trial = Trial::new(subject).await.env("SOURCE", &one).file("source", &two);
    let mut trial = trial.pool(r#"env = { ONE = { env = "SOURCE" }, TWO = { file = "source" } }"#).start();
    let job = trial.begin("build").await;
    let Report { env, .. } = report(&trial);
    assert_eq!((&env["ONE"], &env["TWO"]), (&one, &two));

    let ours = [trial.github.token()].into_iter().chain(
        trial.subject.env().into_iter().filter(|(name, _)| name.ends_with("TOKEN")).map(|(_, value)| value),
    );
    let ours: Vec<String> = ours.collect();
    assert!(!env.contains_key("SOURCE"));
    assert!(!env.values().any(|value| ours.iter().any(|credential| value.contains(credential))), "{env:?}");

    let description = trial.subject.description(job.runner_name.as_ref().unwrap()).await;
    assert!(description.contains("gha_dispatcher_pool"), "{description}");
    let secrets = [ours, vec![one_core, two_core, env["ACTIONS_RUNNER_INPUT_JITCONFIG"].clone()]].concat();
    assert!(!secrets.iter().any(|secret| is_running(secret)), "a secret is among a process's arguments");
    trial.finish(&job).await;
    trial.leaves_nothing().await;
    for (place, text) in [("the log", trial.dispatcher().log()), ("the backend's description", description)] {
        assert_eq!(secrets.iter().find(|secret| text.contains(*secret)), None, "in {place}");
    }
}

pub async fn a_sidecars_secret_is_not_the_runners(subject: impl Subject) {
    let ((value, core), seconds) = (secret(), marker());
    // The length stays out of the shell's own arguments, so only a sidecar with the secret shows it.
    let script = format!("trap exit TERM; sleep {seconds}${{#OWN}} & wait");
    let sidecar = format!(
        r#"sidecars = [{{ CONTAINER, name = "cache", command = {}, env = {{ OWN = {{ env = "SOURCE" }} }} }}]"#,
        quoted(["/bin/sh", "-c", &script]),
    );
    let value = value.replace('é', "e");
    let trial = Trial::new(subject).await.env("SOURCE", &value).pool(&sidecar).start();
    let job = trial.begin("build").await;
    eventually("the sidecar has its secret", async || is_running(&format!("{seconds}{}", value.len()))).await;
    assert!(!report(&trial).env.values().any(|value| value.contains(&core)));
    trial.finish(&job).await;
}

/// For the backends that quote a runner's last output.
pub async fn the_reason_for_a_failure_masks_secrets(subject: impl Subject) {
    let ((one, one_core), (two, two_core)) = (secret(), secret());
    let keys = r#"env = { ONE = { env = "ONE" } }
                  files = { "/home/runner/two" = { content = { env = "TWO" } } }"#;
    let trial = Trial::new(subject).await.env("ONE", &one).env("TWO", &two).pool(keys);
    let mut trial = trial
        .script(r#"{ printf %s "$ONE" | head -n 1; head -n 1 two; echo last words; } >&2; exit 1"#)
        .start();
    trial.fails_with("*** | *** | last words").await;
    let log = trial.dispatcher().log();
    assert!(!log.contains(&one_core) && !log.contains(&two_core));
}

pub async fn text_arrives_as_written(subject: impl Subject) {
    let script = r#"export COMMAND="$0" ARGUMENT="$1"; shift; exec "$@""#;
    let args = [vec![AWKWARD.to_owned()], subject.runner_command()].concat();
    let keys = format!(
        "command = {}\nargs = {}\nenv = {{ TEXT = {}, EMPTY = \"\", NO = \"no\", OCTAL = \"0644\" }}",
        quoted(["/bin/sh", "-c", script, AWKWARD]),
        quoted(args),
        quoted(AWKWARD),
    );
    let trial = Trial::new(subject).await.pool(&keys).start();
    trial.output("true").await;
    let Report { env, .. } = report(&trial);
    let arrived = ["COMMAND", "ARGUMENT", "TEXT", "EMPTY", "NO", "OCTAL"].map(|name| env[name].as_str());
    assert_eq!(arrived, [AWKWARD, AWKWARD, AWKWARD, "", "no", "0644"]);
}

pub async fn files_arrive_whole_with_their_modes(subject: impl Subject) {
    let (value, core) = secret();
    let files = format!(
        r#"files = {{ "/home/runner/new/plain" = {{ content = {}, mode = "0755" }}, {} }}"#,
        quoted(AWKWARD),
        r#""/home/runner/secret" = { content = { file = "source" }, mode = "0444" }"#,
    );
    let mut trial = Trial::new(subject).await.file("source", &value).pool(&files).start();
    let output = trial.output("cat new/plain secret; ls -lL new/plain secret | cut -c 1-10").await;
    assert_eq!(output, format!("{AWKWARD}{value}-rwxr-xr-x\n-r--r--r--\n"));
    trial.leaves_nothing().await;
    assert!(!trial.dispatcher().log().contains(&core));
}

pub async fn secrets_come_from_nomad_variables(subject: impl Subject) {
    let ((one, _), (two, _)) = (secret(), secret());
    let (own, trial) = (Namespace::new().await, Trial::new(subject).await);
    // A subject that is Nomad has a namespace already.
    let env = own.env().into_iter().chain(trial.subject.env()).collect::<BTreeMap<_, _>>();
    let mut admin = own.cluster.env("server");
    admin.insert("NOMAD_NAMESPACE".into(), env["NOMAD_NAMESPACE"].clone());
    for (path, items) in [("ci/npm", json!({ "token": one })), ("ci/common", json!({ "TWO": two }))] {
        Api::new(&admin).put(&format!("var/{path}"), json!({ "Items": items })).await;
    }
    let keys = r#"env = { ONE = { nomad_variable = "ci/npm", key = "token" } }
                  env_from = [{ nomad_variable = "ci/common" }]"#;
    let trial = env.iter().fold(trial, |trial, (name, value)| trial.env(name, value)).pool(keys).start();
    assert_eq!(trial.output(r#"printf %s "$ONE$TWO""#).await, format!("{one}{two}"));
    trial.leaves_nothing().await;
}

pub async fn init_containers_run_in_order_before_the_runner(subject: impl Subject) {
    // Processes share their directory. Containers need a volume.
    let (mounts, file) = match subject.container_keys().is_empty() {
        true => ("mounts = []", "order"),
        false => (r#"mounts = [{ shared = "work", path = "/work" }]"#, "/work/order"),
    };
    let init = [("one", 1), ("two", 0)].map(|(name, pause)| {
        let command = quoted(["/bin/sh", "-c", &format!("sleep {pause}; umask 0; echo {name} >>{file}")]);
        format!("{{ CONTAINER, name = {name:?}, command = {command}, {mounts} }}")
    });
    let trial = Trial::new(subject).await.pool(&format!("init = [{}]\n{mounts}", init.join(", "))).start();
    assert_eq!(trial.output(&format!("cat {file}")).await, "one\ntwo\n");
}
