use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::http::{HeaderMap, StatusCode, Uri, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    Chores, Host, Ran,
    git::{Repository, host_mounts},
    once::lasting,
};
use crate::{
    contract::{Docker, Nomad, Process, Subject, quoted},
    support::{Cluster, Namespace, POLICY, Scene, Setup, eventually, eventually_some, pool, runner_image},
};

impl<Like: Subject> Host for Nomad<Like> {
    const OFTEN: &str = "*/3 * * * * * *";

    async fn secret_holders(&self, prefix: &str) -> Vec<String> {
        self.namespace.job_variables().await.into_iter().filter(|path| path.contains(prefix)).collect()
    }
}

/// Runs one of the examples in `config/`, with some of its keys replaced.
fn example(text: &str, namespace: &Namespace, task: &str, keys: &[(&str, String)]) -> Setup {
    let variable = |key: &str| format!("GHA_DISPATCHER__TASKS__{task}__{key}").to_uppercase();
    let setup =
        Setup::new(text).envs(namespace.env()).env("GHA_DISPATCHER__NOMAD__NAMESPACE", &namespace.name);
    setup
        .env(&variable("image"), runner_image())
        .envs(keys.iter().map(|(key, value)| (variable(key), value.clone())))
}

mod raw_exec {
    use super::*;

    type Bare = Chores<Nomad<Process>>;

    once_contract!(Nomad<Process>, #[ignore = "needs Nomad"]);
    schedule_contract!(Nomad<Process>, #[ignore = "needs Nomad"]);
    task_cases!(
        Nomad<Process>,
        #[ignore = "needs Nomad"]
        [once::much_output_arrives_whole]
    );

    #[tokio::test]
    #[ignore = "needs Nomad"]
    async fn a_run_that_has_no_place_says_why() {
        let mut chores = Bare::new().await;
        let mut attached = chores.task("huge", "true", "memory = '100 TiB'").spawn("task run huge");
        attached.logs(&["waiting: memory is exhausted on 1 node"]).await;
        assert!(chores.run("task list").await.exits(0).contains("waiting: memory is exhausted"));
        attached.signal(Signal::SIGTERM);
        assert_eq!(attached.exit().await.code(), Some(130));
        assert_eq!(chores.host.namespace.live_jobs().await, [""; 0]);
    }

    #[tokio::test]
    #[ignore = "needs Nomad"]
    async fn output_that_is_rotated_away_or_forbidden_is_reported_as_lost() {
        let mut chores = Bare::new().await;
        let jobspec = tempfile::NamedTempFile::new().unwrap();
        let logs = "logs {\n max_files = 2\n max_file_size = 1\n}\n";
        fs::write(
            &jobspec,
            format!(
                "{{{{#> built-in}}}}{{{{#*inline \"in_task\"}}}}\n{logs}{{{{/inline}}}}{{{{/built-in}}}}"
            ),
        )
        .unwrap();
        chores.task("much", "seq 900000; sleep 1", &format!("jobspec = {:?}", jobspec.path()));
        chores.run("task run much --detach").await.exits(0);
        chores.has_runs("much", 1, "ended").await;
        let ran = chores.run("task logs much").await;
        ran.complains(1, "output is lost: Nomad has rotated away");
        assert!(ran.stdout.ends_with("\n900000\n") && !ran.stdout.starts_with("1\n"));

        chores.host.namespace.set_policy(&POLICY.replace(r#""read-fs", "#, "")).await;
        chores
            .task("brief", "echo unread; exit 6", "")
            .run("task run brief")
            .await
            .complains(6, "lost: it takes `read-fs`");
        chores.run("task logs brief").await.complains(1, "`read-fs`");
        let succeeded = chores.task("brief", "echo unread", "").run("task run brief").await;
        succeeded.complains(1, "has succeeded: the output is incomplete");
        chores.run("task logs brief --run 9").await.complains(1, "only the runs 2, 1 of `brief`");
    }

    #[tokio::test]
    #[ignore = "needs Nomad"]
    async fn a_run_by_hand_of_a_scheduled_task_is_one_that_its_schedule_sees() {
        let mut chores = Bare::new().await;
        let yearly = "schedule = '0 0 29 2 *'";
        let early = chores.task("apply", &lasting("600"), yearly).run("task run apply --detach").await;
        let mut daemon = chores.spawn("run");
        daemon.logs(&["waits for the end of", early.exits(0).trim()]).await;
        chores.run("task stop apply").await.exits(0);
        chores.reload(&mut daemon);
        daemon.logs(&["a schedule is up to date"]).await;

        let all = join_all((0..4).map(|_| chores.run("task run apply --detach"))).await;
        let started: Vec<_> = all.iter().filter(|ran| ran.code == 0).collect();
        assert_eq!(started.len(), 1, "{all:#?}");
        let (namespace, parent) = (&chores.host.namespace, format!("{}apply--cron", chores.prefix()));
        assert_eq!(namespace.job(started[0].stdout.trim()).await["ParentID"], *parent);
        assert_eq!(namespace.job(&parent).await["Periodic"]["ProhibitOverlap"], true);
        assert_eq!(namespace.job_variables().await, [format!("nomad/jobs/{parent}")]);

        chores.run("task stop apply").await.exits(0);
        chores
            .task("apply", "echo changed", yearly)
            .run("task run apply")
            .await
            .complains(1, "reload the daemon");
        chores.reload(&mut daemon);
        eventually("the schedule is current", async || {
            chores.listed("apply").await["schedule_state"] == "active"
        })
        .await;
        for _ in 0..2 {
            assert_eq!(chores.run("task run apply").await.exits(0), "changed\n");
        }
        assert_eq!(chores.runs("apply", "ended").await.len(), 4);
    }

    #[tokio::test]
    #[ignore = "needs Nomad"]
    async fn a_daemon_removes_the_secrets_of_a_detached_run_and_only_a_leader_keeps_schedules() {
        let mut chores = Bare::new().await;
        chores.env("SOURCE", "a secret").task("brief", "echo $SECRET", "env.SECRET.env = 'SOURCE'");
        let detached: Value =
            serde_json::from_str(chores.run("task run brief --detach --json").await.exits(0)).unwrap();
        assert_eq!(chores.run("task logs brief --follow").await.exits(0), "a secret\n");
        let variable = format!("nomad/jobs/{}", detached["id"].as_str().unwrap());
        assert_eq!(chores.host.namespace.job_variables().await, [variable]);

        let mut leader = chores.env("GHA_DISPATCHER__STANDBY__LOCK", "nomad").spawn("run");
        eventually("its variable is gone", async || chores.host.namespace.job_variables().await.is_empty())
            .await;
        assert_eq!(chores.run("task logs brief").await.exits(0), "a secret\n");
        let standby = chores.task("later", "true", "schedule = '@yearly'").spawn("run");
        standby.logs(&["standing by"]).await;
        assert_eq!(chores.listed("later").await["schedule_state"], "missing");
        leader.terminate().await;
        standby.logs(&["a schedule is up to date"]).await;
    }

    #[tokio::test]
    #[ignore = "needs Nomad"]
    async fn our_credentials_reach_no_run_and_no_schedule() {
        let mut chores = Bare::new().await;
        chores.host.namespace.put_variable("ci/all", json!({ "COPY": chores.host.namespace.token })).await;
        chores.task("greedy", "true", "schedule = '@daily'\nenv_from = [{ nomad_variable = 'ci/all' }]");
        let refusal = "item COPY of the Nomad variable ci/all holds a credential of the dispatcher's own";
        chores.run("task run greedy").await.complains(1, refusal);
        chores.spawn("run").logs(&["cannot schedule `greedy`", refusal]).await;
        assert!(chores.run("doctor").await.exits(3).contains(refusal));
        chores.leaves_nothing().await;

        chores.host.namespace.set_policy(&POLICY.replace("ght-*", "other-*")).await;
        let found = chores.task("greedy", "true", "").run("doctor").await;
        assert!(found.exits(3).contains("FAILED  `write` on the variables nomad/jobs/ght-*"), "{found:#?}");
    }

    #[tokio::test]
    #[ignore = "needs Nomad"]
    async fn no_runner_can_read_the_secrets_of_a_schedule() {
        let scene = Scene::new().await;
        let task = "[tasks.tick]\ndriver = 'raw_exec'\ncommand = ['true']\nschedule = '@yearly'\nenv.SECRET.env = 'SOURCE'";
        let jobspec =
            "{{#> built-in}}{{#*inline \"in_task\"}}\nidentity {\n env = true\n}\n{{/inline}}{{/built-in}}";
        let setup = scene.setup(&format!("{}\n{task}", pool("jobspec = 'own.hbs'"))).file("own.hbs", jobspec);
        let daemon = setup.env("SOURCE", "for the schedule").start();
        daemon.logs(&["a schedule is up to date"]).await;
        let schedule = scene.nomad.job_variables().await.remove(0);

        let (address, namespace) = (&scene.nomad.env()["NOMAD_ADDR"], &scene.nomad.name);
        let get = format!("nomad var get -address={address} -namespace={namespace}");
        let script =
            format!("{get} nomad/jobs/$NOMAD_JOB_ID >/dev/null && echo own; {get} {schedule} 2>&1; true");
        scene.queue(gha_dispatcher::sim::Job::new("curious", ["ci"]).script(&script));
        let result = eventually_some("the job ends", async || scene.github.job("curious")?.script_result);
        let output = result.await.output;
        assert!(output.starts_with("own\n") && output.contains("Permission denied"), "{output}");
    }

    #[tokio::test]
    #[ignore = "needs Nomad"]
    async fn a_private_repository_is_fetched_with_a_token_that_the_task_never_sees() {
        const TOKEN: &str = "open $sesame %s\\n";
        let repository = Arc::new(Repository::new());
        repository.commit("file", "private\n");
        let (served, logins) = (repository.clone(), Arc::new(Mutex::new(0)));
        let counted = logins.clone();
        let serve = async move |uri: Uri, headers: HeaderMap, body: bytes::Bytes| {
            let login = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}")));
            if headers.get(header::AUTHORIZATION).is_none_or(|given| *given != *login) {
                return (
                    StatusCode::UNAUTHORIZED,
                    [(header::WWW_AUTHENTICATE, "Basic".to_owned())],
                    Vec::new(),
                );
            }
            *counted.lock().unwrap() += 1;
            let (kind, reply) = served.upload_pack(uri.path().ends_with("/info/refs"), &body);
            (StatusCode::OK, [(header::CONTENT_TYPE, format!("application/x-git-upload-pack-{kind}"))], reply)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let keys =
            format!("git = {{ url = 'http://{}/r', token.env = 'TOKEN' }}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());

        let mut chores = Bare::new().await;
        let ran = chores
            .env("TOKEN", TOKEN)
            .task("read", "cat file .git/config .git/FETCH_HEAD; env", &keys)
            .run("task run read")
            .await;
        assert!(ran.exits(0).starts_with("private\n") && *logins.lock().unwrap() > 0, "{ran:#?}");
        let shown = chores.host.description(&format!("{}read--1", chores.prefix())).await;
        assert!(!format!("{ran:?}{shown}").contains("sesame"));
        chores.env("TOKEN", "wrong").run("task run read").await.complains(128, "Authentication failed");
    }
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn an_attached_run_outlasts_an_outage_and_repeats_no_output() {
    let cluster = Cluster::private("").await;
    cluster.add_client("client", "").await;
    let mut chores =
        Chores::on(Nomad { namespace: Namespace::on(&cluster).await, like: Process::new().await });
    let gate = cluster.directory().join("gate");
    let script = format!("echo before; until [ -e {gate:?} ]; do sleep 0.1; done; echo meanwhile; exit 4");
    let mut attached = chores.task("patient", &script, "").spawn("task run patient");
    attached.logs(&["before"]).await;
    cluster.kill("server").await;
    attached.logs(&["cannot see the run for now"]).await;
    fs::write(gate, "").unwrap();
    cluster.restart("server").await;
    assert_eq!(attached.exit().await.code(), Some(4), "{}", attached.log());
    let log = attached.log();
    assert_eq!(
        Vec::from_iter(log.lines().filter(|line| !line.starts_with("gha-dispatcher: "))),
        ["before", "meanwhile"]
    );
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn a_failed_completion_is_named() {
    async fn check<H: Host>() {
        let mut chores = Chores::<H>::new().await;
        chores
            .task("parts", "exit $TASK_INDEX", "completions = 2")
            .run("task run parts")
            .await
            .complains(1, "completion 1: ");
    }
    tokio::join!(check::<Nomad<Process>>(), check::<Docker>());
}

#[tokio::test]
#[ignore = "needs Nomad and root"]
async fn the_exec_driver_runs_a_task_from_a_checkout_with_its_secrets() {
    let repository = Repository::new();
    repository.commit("file", "checked out\n");
    // The driver's tasks run as nobody, in a copy of these files alone.
    let root = tempfile::tempdir().unwrap();
    let copy = r#"programs='/bin/sh /bin/cat /bin/mkdir /usr/bin/git /usr/lib/git-core/git'
        cp -RL --parents /etc/passwd "$2" $programs $(ldd $programs | grep -o '/[^ ]*\.so[^ ]*' | sort -u) "$1"
        chmod -R a+rX "$1""#;
    let mut command = std::process::Command::new("sh");
    assert!(
        command
            .args(["-ec", copy, "copy"])
            .args([root.path(), repository.path()])
            .status()
            .unwrap()
            .success()
    );
    let chroot = format!("{:?} = \"/\"\n", root.path());
    let cluster = Cluster::private("").await;
    let options =
        include_str!("../../testbed/client.hcl").lines().find(|line| line.contains("denylist")).unwrap();
    let options = format!("options = {{\n{options}\n\"driver.allowlist\" = \"exec,raw_exec\"\n}}");
    cluster.add_client("client", &format!("client {{\n{options}\nchroot_env {{\n{chroot}}}\n}}")).await;

    let mut chores =
        Chores::on(Nomad { namespace: Namespace::on(&cluster).await, like: Process::new().await });
    let keys = format!(
        "driver = 'exec'\nenv.SECRET.env = 'SOURCE'\ngit = {}",
        repository.table(&chores.host, "main")
    );
    let ran = chores
        .env("SOURCE", "a secret")
        .task("read", "cat file; echo $SECRET; exit 9", &keys)
        .run("task run read")
        .await;
    assert_eq!(ran.exits(9), "checked out\na secret\n");
}

mod with_docker {
    use super::*;

    once_contract!(Nomad<Docker>, #[ignore = "needs Nomad and Docker"]);
    task_cases!(
        Nomad<Docker>,
        #[ignore = "needs Nomad and Docker"]
        [
            once::much_output_arrives_whole,
            once::a_sidecar_ends_with_the_task,
            schedule::a_suspended_schedule_starts_nothing,
        ]
    );

    #[tokio::test]
    #[ignore = "needs Nomad and Docker"]
    async fn a_shell_loses_no_output_whoever_runs_it_and_another_command_says_that_it_may() {
        let mut chores = Chores::<Nomad<Docker>>::new().await;
        // It leaves a process behind that holds both streams open.
        let script = "sleep 600 & echo one; echo two >/dev/stdout; echo three >/dev/stderr; [ -e /local/mark ] || ! touch /local/mark";
        for user in ["0", "1001"] {
            let keys = format!("user = {user}\nretries = 1\nretry = 'in-place'");
            let ran = chores.task("shell", script, &keys).run("task run shell").await;
            assert_eq!(
                (ran.exits(0), ran.stderr.matches("three\n").count()),
                ("one\ntwo\none\ntwo\n", 2),
                "{ran:#?}"
            );
            assert!(!ran.stderr.contains("dropped"), "{ran:#?}");
        }
        chores
            .task("bare", "", "command = ['true']")
            .run("task run bare")
            .await
            .complains(0, "may have dropped the last lines");
    }

    #[tokio::test]
    #[ignore = "needs Nomad and Docker"]
    async fn a_brief_task_succeeds_though_its_sidecar_comes_too_late() {
        let mut chores = Chores::<Nomad<Docker>>::new().await;
        let sidecar = "{ name = 'late', CONTAINER, cpu = 0.1, command = ['sleep', '1'] }";
        chores.task(
            "brief",
            "echo done",
            &format!("host_network = false\noverlap = 'allow'\nsidecars = [{sidecar}]"),
        );
        for ran in join_all((0..4).map(|_| chores.run("task run brief"))).await {
            assert_eq!(ran.exits(0), "done\n");
        }
        let killed = chores.task("killed", "sleep 1; kill -KILL $$", "").run("task run killed").await;
        assert!(
            killed.code == 137 && killed.stderr.lines().all(|line| line.starts_with("gha-")),
            "{killed:#?}"
        );
    }

    #[tokio::test]
    #[ignore = "needs Nomad and Docker"]
    async fn the_example_prunes_a_cache() {
        let namespace = Namespace::new().await;
        let cache = namespace.cluster.directory().join("cache");
        let [old, new] = ["old", "new"].map(|age| cache.join(format!("{}-{age}", namespace.name)));
        fs::File::create(&old).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::write(&new, "").unwrap();
        let setup = example(
            include_str!("../../../config/prune-cache.toml"),
            &namespace,
            "prune",
            &[("user", "0".into())],
        );
        let ran = Ran::from(setup.output(&["task", "run", "prune"]).await);
        assert!(ran.exits(0).ends_with("-old\n") && !old.exists() && new.exists(), "{ran:#?}");
    }

    #[tokio::test]
    #[ignore = "needs Nomad and Docker"]
    async fn the_example_pulls_on_a_client_for_each_completion() {
        let namespace = Namespace::new().await;
        let keys = [("pull", "if-missing".into())];
        let mut attached =
            example(include_str!("../../../config/pull-images.toml"), &namespace, "pull", &keys)
                .start_with(&["task", "run", "pull"]);
        let job = eventually_some("it is there", async || namespace.jobs().await.pop()).await;
        let is_held_back = async || {
            let evaluations = namespace.api.get(&format!("job/{job}/evaluations")).await.to_string();
            evaluations.contains("distinct_property: ${node.unique.id}")
        };
        eventually("the one client takes only one at a time", is_held_back).await;
        assert!(attached.exit().await.success());
    }

    #[tokio::test]
    #[ignore = "needs Nomad, Docker and OpenTofu"]
    async fn the_example_plans_and_applies_with_real_opentofu() {
        const MODULE: &str = r#"
            variable "database_password" { sensitive = true }
            resource "terraform_data" "database" { input = sha1(var.database_password) }
            output "digest" { value = nonsensitive(terraform_data.database.input) }"#;
        let (host, repository) = (Nomad::<Docker>::new().await, Repository::new());
        repository.commit("main.tf", MODULE);
        let path = std::env::var_os("PATH").unwrap();
        let tofu =
            std::env::split_paths(&path).map(|place| place.join("tofu")).find(|file| file.exists()).unwrap();
        let tofu = format!(
            "{{ host = {}, path = '/bin/tofu', read_only = true }}",
            quoted(tofu.canonicalize().unwrap())
        );
        let keys = [
            ("mounts", format!("[{{ volume = 'cache', path = '/state' }}, {tofu}, {}]", host_mounts(&[]))),
            ("git", repository.table(&host, "main")),
        ];
        let setup = example(include_str!("../../../config/terraform.toml"), &host.namespace, "infra", &keys);
        let setup = setup.env("DATABASE_PASSWORD", "abc");
        let run = async |words: &[&str]| {
            Ran::from(setup.output(&[&["task", "run", "infra"], words].concat()).await)
        };

        assert!(run(&[]).await.exits(0).contains("Plan: 1 to add"));
        let applied = run(&["--", "apply"]).await;
        let digest = r#"digest = "a9993e364706816aba3e25717850c26c9cd0d89d""#;
        assert!(
            applied.exits(0).contains("Resources: 1 added") && applied.stdout.contains(digest),
            "{applied:#?}"
        );
        assert!(run(&["--", "apply"]).await.exits(0).contains("No changes."));
        repository.commit("main.tf", &MODULE.replace("sha1", "no_such_function"));
        run(&["--", "apply"]).await.complains(1, r#"There is no function named "no_such_function""#);
    }
}
