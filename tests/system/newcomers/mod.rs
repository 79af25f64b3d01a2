//! `init`, `lint`, `doctor`, `run --dry-run`, the schema, and help.

mod doctor;
mod dry_run;
mod schema;

use std::fs;

use serde_json::Value;

use crate::support::Setup;

const WORKFLOW: &str = "on: push
jobs:
  test:
    runs-on: [self-hosted, 'os=${{ matrix.os }}', 'run=${{ github.run_id }}']
    strategy: { matrix: { os: [noble, trixie] } }
";

/// The exit code, and all that was printed.
async fn run(setup: &Setup, command: &str) -> (i32, String) {
    let output = setup.output(&command.split(' ').collect::<Vec<_>>()).await;
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn checkout() -> Setup {
    let setup = Setup::new("# Mine.");
    fs::create_dir_all(setup.directory().join(".github/workflows")).unwrap();
    setup.file(".github/workflows/ci.yml", WORKFLOW)
}

#[tokio::test]
async fn init_replaces_a_file_only_when_told_to() {
    let setup = checkout();
    let (code, text) = run(&setup, "init").await;
    assert!(code == 1 && text.contains("--force"), "{text}");
    assert_eq!(run(&setup, "init --force --repo a/b/c").await.0, 1);
    assert_eq!(fs::read_to_string(setup.config_path()).unwrap(), "# Mine.");
    assert_eq!(run(&setup, "init --force").await.0, 0);
    assert!(fs::read_to_string(setup.config_path()).unwrap().contains(r#""run=*""#));
}

#[tokio::test]
async fn what_init_writes_passes_check_and_lint_on_each_backend() {
    for backend in ["nomad", "kubernetes", "docker"] {
        let setup = checkout();
        for command in [&format!("init --force --repo acme/app --backend {backend}"), "check", "lint"] {
            let (code, text) = run(&setup, command).await;
            assert_eq!(code, 0, "{command}: {text}");
        }
    }
}

#[tokio::test]
async fn lint_names_the_line_of_an_unserved_job_and_exits_with_3() {
    let setup = checkout();
    run(&setup, "init --force").await;
    let setup = setup.file(".github/workflows/ci.yml", &WORKFLOW.replace("trixie", r#""\e[2J""#));
    let (code, text) = run(&setup, "lint").await;
    assert!(
        code == 3 && text.contains("at .github/workflows/ci.yml:4 (test)") && !text.contains('\x1b'),
        "{text}"
    );
    let report: Value = serde_json::from_str(&run(&setup, "lint --json").await.1).unwrap();
    assert_eq!(report["findings"][1]["verdict"], "failed");
    assert_eq!([run(&setup, "lint absent").await.0, run(&setup, "lint --absent").await.0], [1, 2]);
}

#[tokio::test]
async fn a_config_and_its_jobspec_read_the_same_however_they_were_saved() {
    let config = "[github]\nurl = 'https://github.com/o/r'\n[docker]\n[pools.a]\nlabels = ['ci']\njobspec = 'own.hbs'\n";
    let jobspec = "containers:\n  runner:\n    Image: busybox\n";
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let plain = run(&Setup::new(config).file("own.hbs", jobspec), "render ci").await;
    let respelt = saved(&config.replace("'ci'", "' CI '").replace(" = ", "\t="));
    assert_eq!(plain.0, 0, "{}", plain.1);
    assert_eq!(run(&Setup::new(&respelt).file("own.hbs", &saved(jobspec)), "render ci").await, plain);
}

#[tokio::test]
async fn a_no_break_space_is_named_as_the_cause() {
    let (code, text) = run(&Setup::new("[github]\nurl =\u{a0}'a'"), "check").await;
    assert!(code == 1 && text.contains("line 2 has a no-break space"), "{text}");
}

#[tokio::test]
async fn each_command_has_an_example_a_completion_and_a_line_in_the_manual() {
    let setup = Setup::new("");
    let (help, script) = (run(&setup, "--help").await.1, run(&setup, "completions bash").await.1);
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> =
        listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.contains(&"doctor"), "{help}");
    for command in commands {
        let help = run(&setup, &format!("{command} --help")).await.1;
        assert!(help.contains("Example"), "{help}");
        assert!(script.contains(&format!(",{command})")), "{command}");
        assert!(include_str!("../../../docs/commands.md").contains(&format!("| `{command}")), "{command}");
    }
}
