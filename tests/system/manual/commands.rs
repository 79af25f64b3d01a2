//! What can be known of the pages' commands without running them.

use std::{env, path::Path, process::Command, sync::LazyLock};

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser};
use gha_dispatcher::cli::Cli;

use super::{
    Block, assert_none,
    pages::{blocks, read},
};

/// A shell's text, as far as the pages use its grammar.
#[derive(Default)]
pub struct Script {
    /// The words of each command, from its program on.
    commands: Vec<Vec<String>>,
    /// Each here-document that is written to a TOML file.
    pub configs: Vec<String>,
}

impl Script {
    pub fn of(block: &Block) -> Self {
        Self::parse(&typed(block))
    }

    fn parse(text: &str) -> Self {
        let (mut script, text) = (Self::default(), text.replace("\\\n", " "));
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            script.commands.extend(split(line));
            if let Some((command, end)) = line.split_once("<<") {
                let body = lines.by_ref().take_while(|line| *line != end.trim_matches('\''));
                let body = body.collect::<Vec<_>>().join("\n");
                script.configs.extend(command.contains(".toml").then_some(body));
            }
        }
        script
    }
}

/// The block without its prompts, and what the commands print.
fn typed(block: &Block) -> String {
    match block.language.as_str() {
        "console" => block.text.split_inclusive('\n').filter_map(|line| line.strip_prefix("$ ")).collect(),
        _ => block.text.clone(),
    }
}

/// The commands of a line, without their variables and redirections.
fn split(line: &str) -> Vec<Vec<String>> {
    let (mut commands, mut quote) = (vec![vec![String::new()]], None);
    for next in line.chars() {
        let words = commands.last_mut().unwrap();
        let word = words.last_mut().unwrap();
        match (quote, next) {
            (Some(open), _) if next == open => quote = None,
            (None, '"' | '\'') => quote = Some(next),
            (None, '#') if word.is_empty() => break,
            (None, ' ') => words.push(String::new()),
            (None, '|' | ';' | '&' | '(' | ')') if !word.ends_with('>') => commands.push(vec![String::new()]),
            _ => word.push(next),
        }
    }
    let bare = |words: Vec<String>| {
        let words = words.into_iter().filter(|word| !word.is_empty()).skip_while(|word| word.contains('='));
        words.take_while(|word| !word.trim_start_matches('2').starts_with(['<', '>'])).collect::<Vec<_>>()
    };
    commands.into_iter().map(bare).filter(|words| !words.is_empty()).collect()
}

/// Checks a command. Another's tool can only be checked by running it, so its block must be one that `is_run`.
fn check(words: &[&str], is_run: bool) -> Result<()> {
    match words {
        ["gha-dispatcher", arguments @ ..] | ["cargo", "run", "--release", "--", arguments @ ..] => {
            Cli::try_parse_from(["gha-dispatcher"].iter().chain(arguments))?;
        }
        ["cargo", "test", arguments @ ..] => {
            let mut arguments = arguments.iter();
            while let Some(&argument) = arguments.next() {
                match argument {
                    "--test" => ensure!(arguments.next() == Some(&"system"), "there is no such test target"),
                    "--profile" => {
                        let table = format!("[profile.{}]", arguments.next().unwrap_or(&""));
                        ensure!(read("Cargo.toml").contains(&table), "there is no {table}");
                    }
                    filter if !filter.starts_with('-') => picks_a_test(filter)?,
                    _ => {}
                }
            }
        }
        ["scripts/test", suite, filter @ ..] => {
            ensure!(Path::new("scripts/suites").join(suite).is_file(), "there is no such suite");
            filter.iter().try_for_each(|filter| picks_a_test(filter))?;
        }
        ["tests/testbed/kubernetes", "exec", inner @ ..] if inner.starts_with(&["cargo"]) => {
            check(inner, is_run)?
        }
        [script @ ("scripts/testbed" | "tests/testbed/kubernetes"), verb, ..] => {
            ensure!(read(script).contains(&format!("\n  {verb} ")), "its usage has no `{verb}`");
        }
        [script, ..] if script.starts_with("scripts/") => {
            ensure!(Path::new(script).is_file(), "no such script")
        }
        ["export" | "source" | "eval", ..] => {}
        _ => ensure!(is_run || NOT_RUN.contains(&words.join(" ").as_str()), "no test runs this"),
    }
    Ok(())
}

/// The first takes a release build, and `scripts/check-install` stands in for it. The second pulls two images,
/// so the `deploy` suite builds the `prebuilt` target. The third only looks into a testbed.
const NOT_RUN: [&str; 3] = [
    "cargo install --locked --path .",
    "docker build --tag gha-dispatcher:local .",
    "nomad job status -namespace *",
];

fn picks_a_test(filter: &str) -> Result<()> {
    static NAMES: LazyLock<String> = LazyLock::new(|| {
        let list = Command::new(env::current_exe().unwrap()).args(["--list", "--format=terse"]).output();
        String::from_utf8(list.unwrap().stdout).unwrap()
    });
    ensure!(NAMES.contains(filter), "no test's name has `{filter}`");
    Ok(())
}

fn faults(place: impl std::fmt::Display, commands: Vec<Vec<String>>, is_run: bool) -> Vec<String> {
    let fault = |words: Vec<String>| {
        let error = check(&words.iter().map(String::as_str).collect::<Vec<_>>(), is_run).err()?;
        Some(format!("{place}: `{}`: {error}", words.join(" ")))
    };
    commands.into_iter().filter_map(fault).collect()
}

#[test]
fn each_block_is_sound_shell_and_each_command_is_run_or_checked() {
    assert_none(blocks().filter(|block| block.is_shell()).flat_map(|block| {
        let syntax = Command::new("bash").args(["-n", "-c", &typed(block)]).output().unwrap().stderr;
        let mut faults = faults(block, Script::of(block).commands, block.is_taken_by_a_test());
        faults.extend(String::from_utf8_lossy(&syntax).lines().map(|line| format!("{block}: {line}")));
        faults
    }));
}

#[test]
fn the_examples_of_help_parse() {
    assert_none(Cli::command().get_subcommands().flat_map(|command| {
        let mut ours =
            Script::parse(&command.get_after_help().cloned().unwrap_or_default().to_string()).commands;
        ours.retain(|words| words[0] == "gha-dispatcher");
        faults(format!("{} --help", command.get_name()), ours, false)
    }));
}

#[test]
fn a_wrong_command_is_found_wherever_it_stands() {
    for line in [
        "A=b gha-dispatcher run --dry # a comment",
        "source <(gha-dispatcher completions dos)",
        "gha-dispatcher check && gha-dispatcher \\\n why >file",
        "cargo run --release -- demos",
        "cargo test --test system no::such::test",
        "scripts/test no-such-suite",
        "scripts/testbed sideways",
        "gha-dispatcher render 'a | b' | nomad job validate -",
    ] {
        assert_eq!(faults("here", Script::parse(line).commands, false).len(), 1, "{line}");
    }
}
