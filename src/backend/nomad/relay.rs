//! Gets all of a container's output to its client's files.
//!
//! Nomad's docker driver copies a container's log from the side, and stops the moment that the container
//! exits. It loses the last lines, and of a brief command often all. So a shell writes past the driver.

use serde_json::{Value, json};

/// In a run's metadata, if its main container's output goes through the driver.
pub const LOSSY_KEY: &str = "gha_dispatcher_lossy";

const SHELLS: [&str; 4] = ["sh", "ash", "bash", "dash"];

/// Root can write to the client's own pipes, and the client then rotates the files. Another user appends
/// to the next file in the client's series, through pipes, since `>/dev/stdout` would empty a file. The
/// shell then stays to pass on a stop, and waits only a little for what the command has left running.
/// Its own remarks, such as "Killed", are no part of the output.
const SCRIPT: &str = r#"
gha_log=$NOMAD_ALLOC_DIR/logs/$NOMAD_TASK_NAME gha_pipe=$NOMAD_ALLOC_DIR/logs/.$NOMAD_TASK_NAME
[ ! -w "$gha_pipe.stdout.fifo" ] || exec "$@" >"$gha_pipe.stdout.fifo" 2>"$gha_pipe.stderr.fifo"
rm -f "$gha_pipe.1" "$gha_pipe.2" && mkfifo "$gha_pipe.1" "$gha_pipe.2" || exit
cat "$gha_pipe.1" >>"$gha_log.stdout.1" & gha_out=$!
cat "$gha_pipe.2" >>"$gha_log.stderr.1" & gha_err=$!
"$@" >"$gha_pipe.1" 2>"$gha_pipe.2" & gha_main=$!
exec 2>/dev/null
trap 'kill $gha_main' INT TERM
while wait $gha_main; gha_code=$?; kill -0 $gha_main 2>/dev/null; do :; done
{ sleep 2; kill $gha_out $gha_err; } &
wait $gha_out $gha_err
exit $gha_code
"#;

/// Tells whether all output of `task` will arrive. An image is known to have a shell only if its command is one.
pub fn install(task: &mut Value) -> bool {
    if task["Driver"] != "docker" {
        return true;
    }
    let Some(words) = task["Config"].get_mut("entrypoint").and_then(Value::as_array_mut) else {
        return false;
    };
    let is_shell = |word: &&str| word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
    let Some(shell) = words.first().and_then(Value::as_str).filter(is_shell).map(String::from) else {
        return false;
    };
    words.splice(..0, [&shell, "-c", SCRIPT, "relay"].map(|word| json!(word)));
    true
}
