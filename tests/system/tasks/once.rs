//! Runs by hand.

use std::process::Stdio;

use futures::future::join_all;
use nix::sys::signal::Signal;

use super::{Chores, Host, Ran, git::Repository};
use crate::{
    contract::{is_running, marker, quoted},
    support::eventually,
};

/// Runs until it is told to stop, and then exits with 0. [`is_running`] finds it by `marker`.
pub fn lasting(marker: &str) -> String {
    format!("trap 'echo winding up; kill $!; exit 0' INT TERM; sleep {marker} & echo begun; wait")
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

pub async fn output_and_exit_code_come_back_and_can_be_read_again<H: Host>(mut chores: Chores<H>) {
    chores.task(
        "Say_it",
        r#"echo trouble >&2; sleep 1; printf '%s é\n\n%s' "$TASK_NAME $TASK_INDEX" "$0"; exit $1"#,
        "",
    );
    let said = |word| format!("{}Say_it 0 é\n\n{word}", if H::HAS_STDERR { "" } else { "trouble\n" });
    let failed = chores.run("task run Say_it -- ${one}$(x) 7").await;
    assert_eq!(failed.exits(7), said("${one}$(x)"));
    failed.complains(7, &H::exit_words(7));

    let passed = chores.run("task run Say_it -- two 0").await;
    assert_eq!((passed.exits(0), passed.stderr.contains("trouble\n")), (&*said("two"), H::HAS_STDERR));
    assert_eq!(chores.run("task logs Say_it").await.exits(0), said("two"));
    let listed = chores.listed("Say_it").await;
    assert_eq!([&listed["runs"][0]["exit_code"], &listed["runs"][1]["exit_code"]], [0, 7], "{listed}");
    let first = format!("task logs Say_it --run {}", listed["runs"][1]["id"].as_str().unwrap());
    assert_eq!(chores.run(&first).await.exits(0), failed.stdout);
    assert!(chores.run("task list").await.exits(0).contains("succeeded"));

    assert!(chores.run("cleanup").await.exits(0).contains(&format!("removed {}say-it--2", chores.prefix())));
    chores.leaves_nothing().await;
    chores.run("task logs Say_it").await.complains(1, "no run");
}

pub async fn secrets_arrive_and_nothing_is_left<H: Host>(mut chores: Chores<H>) {
    let (secret, script) = ("# \"two\"\nlines ${x} \\ é\n", r#"printf %s "$SECRET""#);
    chores.env("SOURCE", secret).task("brief", script, "env.SECRET.env = 'SOURCE'\nkeep = '0s'");
    assert_eq!(chores.run("task run brief").await.exits(0), secret);
    chores.leaves_nothing().await;

    chores.task("usual", script, "env.SECRET.env = 'SOURCE'");
    assert_eq!(chores.run("task run usual").await.exits(0), secret);
    assert_eq!(chores.host.secret_holders(&chores.prefix()).await, [""; 0]);
    chores.run("doctor").await.exits(0);
}

pub async fn a_program_that_cannot_start_is_a_failure_with_its_name<H: Host>(mut chores: Chores<H>) {
    let ran = chores.task("absent", "", "command = ['/no/such/program']").run("task run absent").await;
    assert!(ran.code != 0 && ran.stderr.contains("/no/such/program"), "{ran:#?}");
    assert_eq!(chores.runs("absent", "ended").await.len(), 1);
}

pub async fn a_timeout_ends_the_run<H: Host>(mut chores: Chores<H>) {
    let marker = marker();
    chores.task("slow", &lasting(&marker), "timeout = '5s'\nretries = 1");
    chores.run("task run slow").await.complains(124, "`slow` has");
    assert!(!is_running(&marker));
    let listed = chores.listed("slow").await;
    assert!(listed["runs"][0]["state"] == "ended" && listed["runs"][0]["exit_code"] != 0, "{listed}");
}

pub async fn ctrl_c_stops_the_run_and_a_closed_pipe_does_not<H: Host>(mut chores: Chores<H>) {
    let marker = marker();
    let mut attached = chores.task("long", &lasting(&marker), "").spawn("task run long");
    attached.logs(&["begun"]).await;
    attached.signal(Signal::SIGINT);
    assert_eq!(attached.exit().await.code(), Some(130));
    assert!(attached.log().contains("winding up") && !is_running(&marker), "{}", attached.log());

    let setup = chores.task("talks", "echo one; sleep 1; echo two; exit 5", "").setup();
    let mut command = tokio::process::Command::from(setup.command(&["task", "run", "talks"]));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take();
    Ran::from(child.wait_with_output().await.unwrap()).complains(5, &H::exit_words(5));
}

pub async fn retries_are_afresh_or_in_place<H: Host>(mut chores: Chores<H>) {
    // It succeeds only if it finds what an earlier attempt has left in its scratch space.
    let linger = H::LINGER;
    let script = &format!(
        r#"cd "${{NOMAD_TASK_DIR:-/scratch}}"; echo attempt{linger}; [ -e mark ] || {{ touch mark; exit 3; }}"#
    );
    let scratch =
        if chores.host.container_keys().is_empty() { "" } else { "mounts = [{ path = '/scratch' }]" };
    chores.task("afresh", script, &format!("retries = 1\n{scratch}"));
    chores.task("in-place", script, &format!("retries = 2\nretry = 'in-place'\n{scratch}"));
    let (afresh, in_place) = tokio::join!(chores.run("task run afresh"), chores.run("task run in-place"));
    assert_eq!([afresh.exits(3), in_place.exits(0)], ["attempt\nattempt\n"; 2]);
}

pub async fn each_completion_has_its_index<H: Host>(mut chores: Chores<H>) {
    chores.task(
        "parts",
        r#"echo "$TASK_INDEX of $TASK_COMPLETIONS"; [ $TASK_INDEX != $0 ] || { sleep 2; exit 4; }"#,
        "completions = 3",
    );
    let lines = ["[0] 0 of 3", "[1] 1 of 3", "[2] 2 of 3"];
    assert_eq!(sorted(chores.run("task run parts -- none").await.exits(0)), lines);
    assert_eq!(sorted(chores.run("task run parts -- 1").await.exits(4)), lines);
}

pub async fn of_several_who_start_a_run_at_once_one_succeeds<H: Host>(mut chores: Chores<H>) {
    let marker = marker();
    chores.task("apply", &lasting(&marker), "");
    let all = join_all((0..6).map(|_| chores.run("task run apply --detach"))).await;
    let (started, refused): (Vec<_>, Vec<_>) = all.iter().partition(|ran| ran.code == 0);
    assert_eq!(started.len(), 1, "{all:#?}");
    refused.iter().for_each(|ran| ran.complains(1, "has not ended"));
    let run = started[0].stdout.trim();

    let mut follower = chores.spawn("task logs apply --follow");
    follower.logs(&["begun"]).await;
    assert_eq!(chores.runs("apply", "running").await, [run]);
    assert!(chores.run("cleanup").await.exits(0).contains(&format!("kept {run}")) && is_running(&marker));
    assert_eq!(chores.run("task stop apply").await.exits(0), format!("stopped {run}\n"));
    assert!(!is_running(&marker) && follower.exit().await.success());
    assert!(follower.log().contains("winding up"), "{}", follower.log());
}

pub async fn a_run_can_replace_another_or_run_beside_it<H: Host>(mut chores: Chores<H>) {
    let marker = marker();
    let mut first = chores.task("job", &lasting(&marker), "").spawn("task run job");
    first.logs(&["begun"]).await;
    assert_eq!(
        chores.task("job", "echo beside", "overlap = 'allow'").run("task run job").await.exits(0),
        "beside\n"
    );
    assert!(is_running(&marker));
    assert_eq!(
        chores.task("job", "echo instead", "overlap = 'replace'").run("task run job").await.exits(0),
        "instead\n"
    );
    eventually("the first run has ended", async || !is_running(&marker)).await;
    // Its script has exited with 0, but not because its work was done.
    assert!(!first.exit().await.success(), "{}", first.log());
}

pub async fn a_repository_is_checked_out_at_its_ref<H: Host>(mut chores: Chores<H>) {
    let repository = Repository::new();
    let first = repository.commit("a module/file", "first\n");
    repository.commit("a module/file", "second\n");
    // A valid name, which a shell would read otherwise.
    repository.git("tag $(false);'\"${x}");
    repository.commit("a module/file", "third\n");
    for (name, reference) in [("commit", &*first), ("tag", "$(false);'\"${x}"), ("absent", "absent")] {
        let keys = format!("working_dir = 'a module'\ngit = {}", repository.table(&chores.host, reference));
        chores.task(name, "cat file && touch new file", &keys);
    }
    let (commit, tag, absent) = tokio::join!(
        chores.run("task run commit"),
        chores.run("task run tag"),
        chores.run("task run absent")
    );
    assert_eq!([commit.exits(0), tag.exits(0), absent.exits(128)], ["first\n", "second\n", ""]);
    commit.complains(0, &format!("[git] checked out {first}"));
    absent.complains(128, "[git] fatal: couldn't find remote ref absent");
}

/// More than one of Nomad's files holds, in bytes that are not text, and in lines around the size of Docker's pieces.
pub async fn much_output_arrives_whole<H: Host>(mut chores: Chores<H>) {
    let script = r"for size in 16383 16384 16385 32768 12000000; do head -c $size /dev/zero | tr '\0' '\377'; echo; done; seq 20000";
    let output = chores
        .task("much", &format!("{script}{}", H::LINGER), "")
        .setup()
        .output(&["task", "run", "much"])
        .await;
    let long =
        [16_383, 16_384, 16_385, 32_768, 12_000_000].map(|size| [vec![0xff; size], vec![b'\n']].concat());
    let short = (1..=20_000).map(|number| format!("{number}\n").into_bytes());
    let expected: Vec<u8> = long.into_iter().chain(short).flatten().collect();
    let (count, stderr) = (output.stdout.len(), String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success() && output.stdout == expected,
        "{count} of {} bytes; {stderr}",
        expected.len()
    );
}

pub async fn a_sidecar_ends_with_the_task<H: Host>(mut chores: Chores<H>) {
    let (marker, shared) = (marker(), "mounts = [{ path = '/shared', shared = 'both' }]");
    let command = quoted(["/bin/sh", "-c", &lasting(&marker).replace("begun", "begun; touch /shared/up")]);
    let sidecar = format!("{{ name = 'beside', CONTAINER, {shared}, cpu = 0.1, command = {command} }}");
    let script = "until [ -e /shared/up ]; do sleep 0.1; done; echo done";
    let ran =
        chores.task("pair", script, &format!("{shared}\nsidecars = [{sidecar}]")).run("task run pair").await;
    assert!(
        ran.exits(0) == "done\n" && ran.stderr.contains("[beside] begun") && !is_running(&marker),
        "{ran:#?}"
    );
}
