//! The configs and jobspecs of the pages load, and render.

use std::{fs, path::Path};

use anyhow::{Result, anyhow};
use gha_dispatcher::{
    config::{Config, Environment, schema},
    daemon::Setup,
};
use toml::{Table, toml};

use super::{Block, Shell, assert_none, commands::Script, example, pages::blocks};

/// What `check` does.
fn load(text: &str, directory: &Path, environment: Environment) -> Result<Setup> {
    Setup::new(Config::parse(text, &directory.join("example.toml"), environment)?)
}

/// That which the block's heading names, or else Nomad.
fn backend(block: &Block) -> &'static str {
    let heading = block.heading.to_lowercase();
    ["kubernetes", "docker"].into_iter().find(|backend| heading.contains(backend)).unwrap_or("nomad")
}

/// A page may show a part of a config. This adds the least that it lacks.
fn completed(text: &str, backend: &str) -> Result<String> {
    let mut config: Table = text.parse()?;
    let lacks = |tables: &[&str]| !tables.iter().any(|table| config.contains_key(*table));
    let (lacks_backend, lacks_work) =
        (lacks(&["nomad", "kubernetes", "docker", "process"]), lacks(&["pools", "tasks"]));
    if lacks_backend {
        config.insert(backend.into(), Table::new().into());
    }
    if lacks_work {
        config.extend(toml! { pools.default.labels = ["self-hosted"] });
    }
    if config.contains_key("pools")
        && let Some(github) = config.entry("github").or_insert(Table::new().into()).as_table_mut()
    {
        github.entry("url").or_insert("https://github.com/acme/app".into());
    }
    Ok(config.to_string())
}

/// What a shell writes to a file must be whole.
fn configs(block: &Block) -> Vec<Result<String>> {
    match block.language.as_str() {
        "toml" => vec![completed(&block.text, backend(block))],
        _ if block.is_shell() => Script::of(block).configs.into_iter().map(Ok).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn each_config_loads_renders_and_keeps_to_the_schema() {
    let schema = jsonschema::validator_for(&schema()).unwrap();
    let check = |text: Result<String>| {
        let text = text?;
        load(&text, Path::new("config"), Environment::default())?;
        schema.validate(&toml::from_str(&text)?).map_err(|error| anyhow!("against the schema: {error}"))
    };
    assert!(blocks().any(|block| block.is_shell() && !configs(block).is_empty()));
    assert_none(blocks().flat_map(|block| {
        let faults = configs(block).into_iter().filter_map(|text| check(text).err());
        faults.map(move |error| format!("{block}: {error:#}"))
    }));
}

fn render(jobspec: &str, backend: &str) -> Result<String> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("own.hbs"), jobspec)?;
    let text = completed("pools.a = { labels = ['a'], jobspec = 'own.hbs', vars.shm_bytes = 64 }", backend)?;
    let Setup { config, blueprints } = load(&text, directory.path(), Environment::default())?;
    let fit = config.pools.fit(&["a"].into_iter().collect())?;
    Ok(blueprints.order(&config.owner.sample_runner(), &fit)?.jobspec)
}

#[test]
fn each_jobspec_renders_and_passes_its_backends_checks() {
    let fault = |block: &Block| Some(format!("{block}: {:#}", render(&block.text, backend(block)).err()?));
    assert_none(blocks().filter(|block| block.is_jobspec()).filter_map(fault));
    assert!(render(example("jobspecs", "shm_size"), "nomad").unwrap().contains("shm_size = 64"));
    assert!(render(example("jobspecs", "hostname"), "nomad").unwrap().contains("${node.unique.name}"));
}

#[tokio::test]
async fn the_overrides_set_their_keys() {
    let (shell, overrides) = (Shell::new(), example("configuration", "GHA_DISPATCHER__"));
    shell.write("gha-dispatcher.toml", &completed(example("configuration", "choices.os"), "nomad").unwrap());
    let report = shell.run(&format!("set -a\n{overrides}gha-dispatcher check"), &[]).await;
    for words in ["up to 10 runners", "self-hosted, linux", "github.com/owner/name"] {
        assert!(report.to_lowercase().contains(words), "{report}");
    }
}
