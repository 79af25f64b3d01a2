//! The simulated runner: a process that takes one job from the simulated GitHub.
//!
//! Its protocol is plain enough for `wget`. Each call is `POST <server>/_runner/<credential>/<verb>`:
//!
//! | Verb | Sends | Answered |
//! |---|---|---|
//! | `live` | A [`Report`] | When it is time to exit, with `<code> <last words>`. Hanging up is dying |
//! | `job` | | When there is a job, with its name, a newline and its script |
//! | `result` | The script's `<code> <base64 output>` | At once |
//! | `cancel` | | At once. The job fails |

use std::collections::BTreeMap;
use std::env;
use std::future::pending;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::{Registration, State};

/// The same runner for an image that has only BusyBox.
pub const SCRIPT: &str = include_str!("runner.sh");

const JIT_CONFIG: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";

/// What a runner process was started with.
#[derive(Clone, Debug)]
pub struct Report {
    pub runner_name: String,
    pub uid: u32,
    pub directory: PathBuf,
    /// The program comes first.
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
}

impl Report {
    /// Four words: the uid, then in base64 the directory, the arguments and the environment. A NUL ends each
    /// item of the last two.
    fn of_this_process() -> String {
        let directory = env::current_dir().unwrap_or_default().into_os_string().into_vec();
        let arguments = env::args_os().flat_map(|argument| [argument.into_vec(), vec![0]]);
        let env =
            env::vars_os().flat_map(|(name, value)| [name.into_vec(), vec![b'='], value.into_vec(), vec![0]]);
        let words = [directory, arguments.flatten().collect(), env.flatten().collect()];
        format!("{} {}", nix::unistd::getuid(), words.map(|word| BASE64.encode(word)).join(" "))
    }

    pub(super) fn decode(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let uid = words.next()?.parse().ok()?;
        let mut next = || Some(String::from_utf8_lossy(&BASE64.decode(words.next()?).ok()?).into_owned());
        let (directory, arguments, env) = (next()?, next()?, next()?);
        let env = env.split('\0').filter_map(|entry| entry.split_once('='));
        Some(Self {
            runner_name: String::new(),
            uid,
            directory: directory.into(),
            arguments: arguments.split_terminator('\0').map(Into::into).collect(),
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        })
    }
}

/// In GitHub's format and at its size: base64 of a JSON object of base64 files.
pub(super) fn jit_config(state: &State, runner: &Registration) -> String {
    let server = &state.origin;
    let settings = json!({
        "AgentId": runner.id.to_string(), "AgentName": runner.name, "PoolId": runner.group.to_string(),
        "PoolName": null, "Ephemeral": "True", "DisableUpdate": "True", "ServerUrl": server,
        "ServerUrlV2": server, "UseV2Flow": "True", "GitHubUrl": state.origin, "WorkFolder": "_work",
    });
    let credentials = json!({
        "Scheme": "OAuth",
        "Data": { "ClientId": runner.credential, "AuthorizationUrl": format!("{server}/_apis/oauth2/token") },
    });
    // Filler in the shape of a key, which brings the whole above 4,096 bytes, as GitHub's is.
    let number = |bytes| BASE64.encode(Vec::from_iter(runner.credential.bytes().cycle().take(bytes)));
    let key = json!({
        "exponent": "AQAB", "modulus": number(384), "d": number(384), "p": number(128), "q": number(128),
        "dp": number(128), "dq": number(128), "inverseQ": number(128),
    });
    let files = [(".runner", settings), (".credentials", credentials), (".credentials_rsaparams", key)];
    BASE64.encode(
        Value::from_iter(files.map(|(name, file)| (name, BASE64.encode(file.to_string())))).to_string(),
    )
}

/// What a runner needs of its JIT config.
pub(super) struct Config {
    server: String,
    pub credential: String,
}

impl Config {
    pub fn decode(jit_config: &str) -> Option<Self> {
        let unpack = |text: &str| serde_json::from_slice::<Value>(&BASE64.decode(text).ok()?).ok();
        let files = unpack(jit_config)?;
        let field =
            |file, pointer| Some(unpack(files.get(file)?.as_str()?)?.pointer(pointer)?.as_str()?.into());
        Some(Self {
            server: field(".runner", "/ServerUrl")?,
            credential: field(".credentials", "/Data/ClientId")?,
        })
    }

    /// Speaks HTTP/1.0 itself, because a real client would spend the runner's first moments setting up TLS.
    async fn call(&self, verb: &str, body: &str) -> Result<String> {
        let (host, length) = (self.server.trim_start_matches("http://"), body.len());
        let mut stream =
            TcpStream::connect(host).await.with_context(|| format!("cannot connect to {host}"))?;
        let path = format!("/_runner/{}/{verb}", self.credential);
        let request =
            format!("POST {path} HTTP/1.0\r\nHost: {host}\r\nContent-Length: {length}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        let accepted = reply.split_once("\r\n\r\n").filter(|(head, _)| head.split(' ').nth(1) == Some("200"));
        Ok(accepted.with_context(|| format!("{host} did not answer `{verb}`"))?.1.into())
    }
}

/// Runs this process as a runner, with the JIT config in its environment.
pub async fn run() -> ExitCode {
    match listen().await {
        Ok(code) => code.into(),
        Err(error) => {
            eprintln!("The runner failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn listen() -> Result<u8> {
    let config = env::var(JIT_CONFIG).ok().and_then(|config| Config::decode(&config));
    let config = config.with_context(|| format!("{JIT_CONFIG} does not hold a JIT config"))?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let report = Report::of_this_process();
    // Pinned out here so that the connection outlasts `cancel`.
    let mut life = std::pin::pin!(config.call("live", &report));
    let work = async {
        // The reply to `live` says why, if there is no job to be had.
        let _ = take_job(&config).await;
        pending::<()>().await;
    };
    say("Listening for Jobs");
    tokio::select! {
        reply = &mut life => {
            let reply = reply?;
            let (code, last_words) = reply.split_once(' ').context("the reply has no exit code")?;
            say(last_words);
            return Ok(code.parse()?);
        }
        () = work => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    // Refused if there is no job to cancel.
    let _ = config.call("cancel", "").await;
    Ok(0)
}

async fn take_job(config: &Config) -> Result<()> {
    let job = config.call("job", "").await?;
    let (name, script) = job.split_once('\n').unwrap_or((&job, ""));
    say(&format!("Running job: {name}"));
    if !script.is_empty() {
        let (code, output) = run_script(script).await;
        say(String::from_utf8_lossy(&output).trim_end());
        config.call("result", &format!("{code} {}", BASE64.encode(output))).await?;
    }
    Ok(())
}

async fn run_script(script: &str) -> (i32, Vec<u8>) {
    let mut shell = Command::new("/bin/sh");
    // The real runner hides its config from steps too.
    shell.arg("-c").arg(format!("exec 2>&1\n{script}")).env_remove(JIT_CONFIG);
    match shell.stdin(Stdio::null()).kill_on_drop(true).output().await {
        Ok(output) => (output.status.code().unwrap_or(-1), output.stdout),
        Err(error) => (127, format!("cannot start /bin/sh: {error}").into()),
    }
}

/// Unlike `println!`, survives the death of whoever reads our output.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
