use std::path::Path;

use super::*;
use crate::config::Config;

const WEBHOOK: &str = "webhook = { listen = '127.0.0.1:9471', secret.env = 'HOOK' }";
const APP: &str = "app = { id = 7, private_key.file = 'app.pem' }";

fn config(scope: &str, keys: &str) -> Result<Config, String> {
    let text =
        format!("[github]\nurl = 'https://github.com/{scope}'\n{keys}\n[nomad]\n[pools.a]\nlabels = ['a']");
    Config::parse(&text, Path::new("ci.toml"), Default::default()).map_err(|error| error.to_string())
}

#[test]
fn each_scope_has_a_source_that_works_by_default() {
    for (scope, keys, watch, seconds) in [
        ("o/r", "", Watch::Poll, 2),
        ("o/r", WEBHOOK, Watch::Poll, 15),
        ("o", "", Watch::ScaleSet, 2),
        ("o", WEBHOOK, Watch::Poll, 15),
        ("enterprises/e", "", Watch::ScaleSet, 2),
    ] {
        let github = config(scope, keys).unwrap().github;
        assert_eq!((github.watch, github.poll_interval.as_secs()), (watch, seconds), "{scope} {keys}");
    }
}

#[test]
fn keys_that_cannot_work_are_refused_with_the_reason() {
    for (scope, keys, words) in [
        ("o", "watch = 'poll'".into(), "add a [github.webhook]"),
        ("o/r", "watch = 'webhook'".into(), "add the table [github.webhook]"),
        ("enterprises/e", APP.into(), "no App"),
        ("o/r", format!("token.env = 'T'\n{APP}"), "keep one"),
        ("o/r", format!("{WEBHOOK}\nwatch = 'scale-set'"), "no use for a webhook"),
        ("o/r", "webhook.listen = '127.0.0.1:1'".into(), "missing key `secret`"),
        ("o/r", "app = { id = 1.5, private_key.env = 'K' }".into(), "Client ID"),
        ("o/r", "app = { id = 1, privatekey.env = 'K' }".into(), "did you mean `private_key`?"),
        ("o/r", "runner_group = 'big'".into(), "no runner groups"),
        ("o/r", "skip_repositories = ['r']".into(), "already names one"),
        ("o", "repositories = ['r']".into(), "cannot turn down"),
        ("o", format!("repositories = []\n{WEBHOOK}"), "is empty"),
        ("o", format!("repositories = ['other/r']\n{WEBHOOK}"), "a repository of o"),
        ("o", format!("skip_repositories = ['*-old']\n{WEBHOOK}"), "and then `*`"),
        ("enterprises/e", format!("repositories = ['r']\n{WEBHOOK}"), "OWNER/NAME"),
        ("o/r", "proxy = 'proxy:3128'".into(), "as in http://"),
        ("o/r", "proxy = 'http://me:hunter2@proxy'".into(), "make it a secret"),
    ] {
        let error = config(scope, &keys).unwrap_err();
        assert!(error.starts_with("ci.toml:3: ") && error.contains(words), "{keys}\n{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn skipping_wins_over_serving_and_case_does_not_count() {
    let keys = format!("{WEBHOOK}\nrepositories = ['Web', 'ACME/lib-*']\nskip_repositories = ['lib-old']");
    let repositories = config("Acme", &keys).unwrap().github.repositories;
    let names = ["acme/WEB", "acme/lib-new", "acme/lib-old", "acme/web2", "other/web"];
    assert_eq!(names.map(|name| repositories.include(name)), [true, true, false, false, false]);
}

#[test]
fn every_secret_counts_as_a_credential() {
    let config = config("o/r", &format!("{APP}\n{WEBHOOK}\nproxy.env = 'PROXY'")).unwrap();
    let expected = [
        SecretSource::File("app.pem".into()),
        SecretSource::Env("HOOK".into()),
        SecretSource::Env("PROXY".into()),
    ];
    assert_eq!(config.github.credentials().collect::<Vec<_>>(), expected);
    assert!(expected.iter().all(|secret| config.credentials().any(|known| known == *secret)));
}
