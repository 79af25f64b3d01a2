//! An operator's own jobspec need not repeat our plumbing, and cannot break it.

use gha_dispatcher::sim::Job;
use reqwest::{Method, StatusCode};
use serde_json::json;

use crate::support::{Api, Scene, Setup, pool};

/// Has none of the plumbing. Tests put their own lines in place of the comments.
const JOBSPEC: &str = r#"
job "ci" {
  # job
  group "builders" {
    # group
    task "agent" {
      driver = "raw_exec"
      config {
        command = {{verbatim program}}
        args    = {{verbatim arguments}}
      }
      # task
    }
  }
}"#;

fn jobspec(lines: &[(&str, &str)]) -> String {
    lines.iter().fold(JOBSPEC.into(), |text, (place, lines)| text.replace(&format!("# {place}"), lines))
}

fn with_jobspec(scene: &Scene, text: &str) -> Setup {
    scene.setup(&pool("jobspec = 'own.hbs'\nvars.site = 'yul1'\nenv.PLAIN = 'text'")).file("own.hbs", text)
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn runners_named_unlike_their_ids_each_read_their_own_variable_and_not_the_others() {
    let scene = Scene::new().await;
    let text = jobspec(&[("job", r#"name = "builder-{{vars.site}}""#), ("task", "identity { env = true }")]);
    let _dispatcher = with_jobspec(&scene, &text).start();
    scene.queue(Job::new("build", ["ci"]).endless().matrix(2));
    let reports = [scene.report("build (1)").await, scene.report("build (2)").await];

    for reader in &reports {
        assert_eq!(scene.nomad.job(&reader.runner_name).await["Name"], "builder-yul1");
        assert_eq!(reader.env["PLAIN"], "text");
        let mut env = scene.nomad.env();
        env.insert("NOMAD_TOKEN".into(), reader.env["NOMAD_TOKEN"].clone());
        for owner in &reports {
            let path = format!("var/nomad/jobs/{}", owner.runner_name);
            let (status, _) = Api::new(&env).try_call(Method::GET, &path, None).await.unwrap();
            let is_own = owner.runner_name == reader.runner_name;
            assert_eq!(status, if is_own { StatusCode::OK } else { StatusCode::FORBIDDEN });
        }
    }
    scene.finish("build (1)");
    scene.finish("build (2)");
    scene.ends_clean(2).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_jobspec_can_add_to_the_built_in_one() {
    let scene = Scene::new().await;
    let text = r#"{{#> built-in}}{{#*inline "in_task"}}
        template {
          destination = "local/env"
          env         = true
          data        = "SITE={{@root.vars.site}}-\{{ env \"NOMAD_DC\" }}"
        }
        {{/inline}}{{/built-in}}"#;
    let _dispatcher = with_jobspec(&scene, text).start();
    scene.queue(Job::new("build", ["ci"]));

    assert_eq!(scene.report("build").await.env["SITE"], "yul1-dc1");
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_jobspec_that_would_break_the_plumbing_is_refused_before_anything_starts() {
    let scene = Scene::new().await;
    scene.queue(Job::new("build", ["ci"]));
    for (place, lines, complaint) in [
        ("job", r#"id = "fixed""#, "`id`"),
        ("job", r#"type = "service""#, "`type`"),
        ("job", r#"namespace = "default""#, "`namespace`"),
        ("job", r#"region = "elsewhere""#, "`region`"),
        ("job", "parameterized {}", "`parameterized`"),
        ("job", r#"meta { gha_dispatcher_pool = "other" }"#, "gha_dispatcher_pool"),
        ("job", r#"meta = { "gha_dispatcher_pool" = "other" }"#, "gha_dispatcher_pool"),
        ("job", r#"group "second" {}"#, "one `group`"),
        ("group", "count = 2", "`count`"),
        ("group", "reschedule { attempts = 1 }", "`reschedule`"),
        ("group", "disconnect { replace = true }", "`disconnect`"),
        ("group", r#"task "second" {}"#, "no task named `runner`"),
        ("task", "restart { attempts = 2 }", "`restart`"),
        ("task", r#"env { ACTIONS_RUNNER_INPUT_JITCONFIG = "x" }"#, "ACTIONS_RUNNER_INPUT_JITCONFIG"),
        ("task", r#"template { change_mode = "restart" }"#, "`change_mode`"),
    ] {
        let mut dispatcher = with_jobspec(&scene, &jobspec(&[(place, lines)])).start();
        assert!(!dispatcher.exit().await.success(), "{lines}");
        assert!(dispatcher.log().contains("own.hbs") && dispatcher.log().contains(complaint), "{lines}");
    }
    assert_eq!((scene.counts().registered, scene.nomad.jobs().await.len()), (0, 0));
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn values_that_only_nomad_can_compute_do_not_break_the_plumbing_either() {
    let scene = Scene::new().await;
    let text = jobspec(&[
        ("job", "type = lower(\"SERVICE\")\nnamespace = lower(\"DEFAULT\")"),
        ("group", "count = 1 + 2\nreschedule { attempts = 1 + 1 }"),
        ("task", "restart { attempts = 1 + 1 }"),
    ]);
    let _dispatcher = with_jobspec(&scene, &text).start();
    scene.queue(Job::new("build", ["ci"]).endless());

    let job = scene.nomad.job(&scene.started("build").await).await;
    let group = &job["TaskGroups"][0];
    assert_eq!(
        json!([job["Type"], job["Meta"]["gha_dispatcher_pool"], group["Count"]]),
        json!(["batch", "ci", 1])
    );
    assert_eq!(group["ReschedulePolicy"]["Attempts"], 0);
    assert_eq!(group["Tasks"][0]["RestartPolicy"]["Attempts"], 0);
    scene.finish("build");
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn a_change_to_what_a_jobspecs_template_reads_does_not_restart_the_runner() {
    let scene = Scene::new().await;
    // Every job of a namespace may read this one.
    scene.nomad.put_variable("nomad/jobs", json!({ "site": "old" })).await;
    let template = r#"template {
        destination = "local/site"
        splay       = "1ms"
        data        = "\{{ with nomadVar \"nomad/jobs\" }}\{{ .site }}\{{ end }}"
    }"#;
    let _dispatcher = with_jobspec(&scene, &jobspec(&[("task", template)])).start();
    let script = "until grep new local/site; do sleep 0.1; done; sleep 2";
    scene.queue(Job::new("build", ["ci"]).script(script));
    scene.started("build").await;

    scene.nomad.put_variable("nomad/jobs", json!({ "site": "new" })).await;
    assert_eq!(scene.output("build").await, "new\n");
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn the_log_has_nomads_own_words_for_a_jobspec_that_it_rejects() {
    let scene = Scene::new().await;
    let dispatcher = with_jobspec(&scene, &jobspec(&[("group", "colour = 1")])).start();
    let run = scene.queue(Job::new("build", ["ci"]));

    dispatcher.logs(&["Unsupported argument", "colour"]).await;
    scene.github.cancel(run);
    scene.ends_clean(0).await;
}
