//! What an operator writes reaches the runner as written, past Handlebars, HCL, Nomad's client and its templates.

use base64::{Engine, prelude::BASE64_STANDARD};
use gha_dispatcher::sim::Job;
use serde_json::json;

use crate::support::{Driver, Scene};

pub const AWKWARD_TEXTS: [&str; 24] = [
    "$(VAR)",
    "$HOME",
    "${x}",
    "${X:-default}",
    "${NOMAD_JOB_ID}",
    "${node.unique.name}",
    "$${escaped} $$${more}",
    "${1+1}",
    "${unclosed",
    "${{ matrix.os }}",
    "%{ if true }yes%{ endif }",
    "%%{x} 100%",
    "{{ id }} {{",
    "[[ env \"HOME\" ]] [[",
    "say \"hi\", it's `me`",
    "back\\slash \\n \\u0041 \\",
    "two\nlines\n",
    "carriage\r\nreturn\tand tab",
    "before # after",
    "<a href='x'>&amp;</a>",
    "é 日本 🦀 \u{2028}",
    "\u{1b}[0m \u{8} \u{c}",
    "  padded  ",
    "",
];

async fn text_arrives_as_written(driver: Driver) {
    let scene = Scene::new().await;
    let script = format!(
        r#"export ARGUMENTS="$(printf '%s\0' "$@" | base64)"; exec '{}'"#,
        driver.runner().join("' '")
    );
    let command = json!([&["/bin/sh", "-c", &script, "sh"][..], &AWKWARD_TEXTS].concat());
    let mut pool = format!("[pools.ci]\nlabels = ['ci']\n{}\n", driver.keys());
    pool += &format!("command = {command}\nargs = {}\n", json!(AWKWARD_TEXTS));
    for (index, text) in AWKWARD_TEXTS.iter().enumerate() {
        // The second has to travel with the secrets, whatever the first does.
        pool +=
            &format!("env.A{index} = {}\nenv.B{index} = {}\n", json!(text), json!(format!("${{A0}}{text}")));
    }
    let _dispatcher = scene.setup(&pool).start();
    scene.queue(Job::new("build", ["ci"]));

    let env = scene.report("build").await.env;
    let arguments =
        String::from_utf8(BASE64_STANDARD.decode(env["ARGUMENTS"].replace('\n', "")).unwrap()).unwrap();
    assert_eq!(arguments.split_terminator('\0').collect::<Vec<_>>(), AWKWARD_TEXTS.repeat(2));
    let values = |prefix| {
        (0..AWKWARD_TEXTS.len()).map(|index| env[&format!("{prefix}{index}")].as_str()).collect::<Vec<_>>()
    };
    assert_eq!(values("A"), AWKWARD_TEXTS);
    assert_eq!(values("B"), AWKWARD_TEXTS.map(|text| format!("${{A0}}{text}")));
    scene.ends_clean(1).await;
}

#[tokio::test]
#[ignore = "needs Nomad"]
async fn commands_arguments_and_variables_arrive_as_written_on_raw_exec() {
    text_arrives_as_written(Driver::RawExec).await;
}

#[tokio::test]
#[ignore = "needs Nomad and Docker"]
async fn commands_arguments_and_variables_arrive_as_written_on_docker() {
    text_arrives_as_written(Driver::Docker).await;
}
