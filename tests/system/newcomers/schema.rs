//! Holds the JSON Schema to the config's reader, and the examples to the schema.

use std::{collections::BTreeSet, fs};

use gha_dispatcher::config::{Config, Environment, schema};
use serde_json::{Value, json};

/// Like no key or value, so that the reader answers with all that it knows.
const STRANGER: &str = "0000";

/// What the reader says of a sound config with `value` put at `path`, where `[]` stands for a list.
fn complaint(path: &[&str], value: Value) -> String {
    let mut config = json!({
        "github": { "url": "https://github.com/o/r" },
        "nomad": {},
        "pools": { "a": { "labels": ["ci"] } },
    });
    if path.starts_with(&["tasks", "a", "git"]) {
        config["tasks"] = json!({ "a": { "git": { "url": "https://example.com/r" } } });
    }
    *path.iter().fold(&mut config, |place, key| match *key {
        "[]" => {
            *place = json!([null]);
            &mut place[0]
        }
        key => &mut place[key],
    }) = value;
    let outcome =
        Config::parse(&toml::to_string(&config).unwrap(), "ci.toml".as_ref(), Environment::default());
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}

/// Compares each table and each set of words under `node`, and returns how many there were.
fn compare<'a>(root: &'a Value, node: &'a Value, path: &[&'a str]) -> usize {
    let under = |key, node| compare(root, node, &[path, &[key]].concat());
    if let Some(target) = node["$ref"].as_str() {
        return compare(root, root.pointer(&target[1..]).unwrap(), path);
    } else if let Some(forms) = node["anyOf"].as_array().filter(|_| !path.is_empty()) {
        return forms.iter().map(|form| compare(root, form, path)).sum();
    } else if node["items"].is_object() {
        return under("[]", &node["items"]);
    } else if node["additionalProperties"].is_object() {
        return under("a", &node["additionalProperties"]);
    }
    let (ours, answer): (BTreeSet<&str>, _) = match (node["properties"].as_object(), node["enum"].as_array())
    {
        (Some(keys), _) => {
            (keys.keys().map(String::as_str).collect(), complaint(&[path, &[STRANGER]].concat(), 1.into()))
        }
        (_, Some(words)) => {
            (words.iter().filter_map(Value::as_str).collect(), complaint(path, STRANGER.into()))
        }
        _ => return 0,
    };
    let known: BTreeSet<&str> = answer.split_once("use one of ").expect(&answer).1.split(", ").collect();
    // A choice's `default` is read apart from the rest, and so is in no list.
    for key in ours.difference(&known) {
        assert_eq!(
            complaint(&[path, &[key]].concat(), true.into()),
            "",
            "{path:?}: the reader lacks `{key}`"
        );
    }
    // The reader knows these only to refuse them here with a better message.
    for key in known.difference(&ours) {
        let refusal = match *key {
            "kubernetes_secret" | "config_map" => complaint(path, json!({ *key: "a", "key": "a" })),
            _ => complaint(&[path, &[key]].concat(), "a".into()),
        };
        let reasons =
            ["a choice cannot set", "unknown key `name`", "say where to read", "the proxy's address"];
        assert!(reasons.iter().any(|reason| refusal.contains(reason)), "{path:?}: the schema lacks `{key}`");
    }
    1 + node["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, node)| under(key, node))
        .sum::<usize>()
}

#[test]
fn the_schema_has_exactly_the_keys_and_words_that_the_reader_takes() {
    let schema = schema();
    assert!(compare(&schema, &schema, &[]) > 100);
}

#[test]
fn every_example_is_valid() {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    assert!(!validator.is_valid(&json!({ "github": { "url": "a" }, "pools": { "a": { "labels": "a" } } })));
    for path in fs::read_dir("config").unwrap().map(|entry| entry.unwrap().path()) {
        let config: Value = toml::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        assert_eq!(validator.validate(&config).map_err(|error| error.to_string()), Ok(()), "{path:?}");
    }
}
