//! What shows without a cluster. `tests/system/tasks/kubernetes.rs` has the rest.

use serde_json::{Value, json};

use super::{Objects, run::Run};
use crate::{
    backend::{
        Blueprints,
        kubernetes::{api::Change, plumbing::Identity, watch::News},
    },
    config::Config,
    model::RunState,
};

/// What a run of a task with `keys` becomes, and its schedule. `amendment` is to the Job's spec.
fn objects(name: &str, keys: &str, amendment: &str) -> Result<Vec<Objects>, String> {
    let directory = tempfile::tempdir().unwrap();
    let jobspec = format!("{{{{> built-in}}}}\n---\nspec: {{ {amendment} }}");
    std::fs::write(directory.path().join("own.hbs"), jobspec).unwrap();
    let text =
        format!("kubernetes.namespace = 'ci'\n[tasks.{name}]\nimage = 'i'\njobspec = 'own.hbs'\n{keys}");
    let config = Config::parse(&text, &directory.path().join("ci.toml"), Default::default()).unwrap();
    let blueprints = Blueprints::new(&config).map_err(|error| format!("{error:#}"))?;
    let orders = blueprints.sample_orders(&config.tasks[0]).unwrap();
    let identity = |name| Identity { owner: &config.owner, namespace: "ci", name };
    Ok(orders.iter().map(|order| Objects::new(order, &identity(&order.name), &[]).unwrap()).collect())
}

#[test]
fn what_the_tasks_keys_decide_or_kubernetes_cannot_do_is_refused_by_name() {
    for (keys, amendment, complaint) in [
        ("schedule = '* * * * * * *'", "", "cannot honour `schedule`"),
        ("retry = 'in-place'\nretries = 1\ncompletions = 2", "", "cannot honour `retry`"),
        ("completions = 2\nenv.TASK_PEERS = ''", "", "remove \"TASK_PEERS\""),
        ("", "backoffLimit: 6", "`backoffLimit` is 6"),
        ("", "activeDeadlineSeconds: 6", "remove `activeDeadlineSeconds`"),
        ("", "suspend: false", "remove `suspend`"),
        ("", "template: { spec: { restartPolicy: OnFailure } }", "`restartPolicy` is \"OnFailure\""),
    ] {
        let error = objects("a", keys, amendment).err().unwrap();
        assert!(error.contains(complaint), "{keys}{amendment}: {error}");
    }
}

#[test]
fn no_time_is_cut_short() {
    let job = &objects("a", "timeout = '1500ms'\nkeep = '0s'", "").unwrap()[0].head["spec"];
    assert_eq!(json!([job["activeDeadlineSeconds"], job["ttlSecondsAfterFinished"]]), json!([2, 60]));
}

#[test]
fn the_longest_name_fits_a_host_name_in_the_last_completion_of_a_schedule() {
    let all = objects(&"n".repeat(30), "schedule = '@daily'\ncompletions = 100", "").unwrap();
    let name = all[1].head["metadata"]["name"].as_str().unwrap();
    // A scheduled Job is named for its minute since 1970.
    assert!(name.len() <= 52 && format!("{name}-99999999-99").len() <= 63, "{name}");
}

#[test]
fn a_secrets_layout_changes_with_its_files_and_not_with_their_content() {
    let layout = |keys| objects("a", keys, "").unwrap()[0].secret.layout();
    assert_eq!(layout("files.'/a'.content = '1'"), layout("files.'/a'.content = '2'"));
    assert_ne!(layout("files.'/a'.content = '1'"), layout("files.'/b'.content = '1'"));
}

/// Each pod is its index, phase and exit code, the oldest first.
fn state(job: Value, pods: &[(u32, &str, i64)]) -> RunState {
    let mut run = Run::default();
    run.apply(News::Job(Change::Written(serde_json::from_value(job).unwrap())));
    for (at, (index, phase, code)) in pods.iter().enumerate() {
        let annotations = json!({ super::plumbing::INDEX_ANNOTATION: index.to_string(), "gha_dispatcher_container": "runner" });
        let main = json!({ "name": "runner", "state": { "terminated": { "exitCode": code } } });
        let pod = json!({
            "metadata": { "uid": at.to_string(), "annotations": annotations },
            "spec": { "nodeName": "a" },
            "status": { "phase": phase, "containerStatuses": [main] },
        });
        run.apply(News::Pod(Change::Written(serde_json::from_value(pod).unwrap())));
    }
    run.state()
}

#[test]
fn the_exit_code_is_that_of_a_completion_that_failed_for_good() {
    let failed = json!({ "status": { "conditions": [{ "type": "Failed", "status": "True" }] } });
    let code = |pods| state(failed.clone(), pods).ending().map(|ending| ending.exit_code);
    assert_eq!(code(&[(0, "Failed", 3), (1, "Failed", 4), (1, "Succeeded", 0)]), Some(Some(3)));
    // As after an eviction.
    assert_eq!(code(&[(0, "Failed", 0)]), Some(None));
    // Before 1.31, a Job fails while its pods wind up.
    assert_eq!(code(&[(0, "Running", 0)]), None);
}

#[test]
fn a_start_that_was_cut_short_ends_after_a_while() {
    let has_ended = |minutes, generation| {
        let created = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes);
        let metadata = json!({ "creationTimestamp": created, "generation": generation });
        state(json!({ "metadata": metadata, "spec": { "suspend": true } }), &[]).ending().is_some()
    };
    // The last one has run, and someone has suspended it since.
    assert_eq!([has_ended(0, 1), has_ended(4, 1), has_ended(4, 3)], [false, true, false]);
}
