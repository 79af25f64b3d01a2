//! Random input for the parsers that we wrote. Each case has a seed, and `FUZZ=100` runs 100 times as many.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use fastrand::Rng;
use gha_dispatcher::{
    config::Site,
    jobspec::{Format, render_plain},
    model::{self, Cpu, Label, LabelPattern, Memory, Metadata, Owner, Profile, RegistrationId, ShapeName},
};
use serde_json::{Value, json};

use super::{limits::check, setting};

/// Words with `|` between them.
pub const AWKWARD: &str = "a|Z|İ|ß|é|😀|0|9| |\t|\n|\r|\0|\u{7f}|\u{85}|\u{2028}|\u{feff}|\"|'|\\|$|%|{|}|${|%{|$$|{{|}}|(|[|#|*|,|.|..|/|-|:|=|~";
const BACKENDS: &str = "nomad|kubernetes|docker|process";

pub fn fuzz(cases: u64, case: impl Fn(&mut Rng)) {
    let failed = (0..cases * setting("FUZZ", 1))
        .filter(|seed| catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(*seed)))).is_err());
    assert_eq!(failed.take(5).collect::<Vec<_>>(), [0; 0], "these seeds fail");
}

pub fn one_of<'a>(random: &mut Rng, words: &'a str) -> &'a str {
    random.choice(words.split('|').collect::<Vec<_>>()).unwrap()
}

pub fn some_of(random: &mut Rng, words: &str, most: usize) -> String {
    (0..random.usize(..=most)).map(|_| one_of(random, words)).collect()
}

#[test]
fn escaped_text_is_read_back_as_it_was() {
    fuzz(1000, |random| {
        let text = some_of(random, AWKWARD, 8);
        let hcl = format!("a = \"{}\"", Format::NomadHcl.escape(&text));
        let body = hcl_edit::parser::parse_body(&hcl).unwrap();
        assert_eq!(body.get_attribute("a").unwrap().value.as_str(), Some(text.as_str()), "{hcl}");
        let value = json!({ text.clone(): [text, 1, true] });
        assert_eq!(serde_saphyr::from_str::<Value>(&Format::Yaml.literal(&value)).unwrap(), value);
    });
}

#[test]
fn a_quantity_is_refused_or_within_bounds() {
    let words = "0|1|7|99999999999|.|.5|-|+|e|e9| |inf|NaN|GiB|tb|Mi|MHz|ghz|ms|s|h|d|PT|:|é|İ";
    fuzz(5000, |random| {
        let text = json!(some_of(random, words, 5));
        if let Ok(Memory(bytes)) = serde_json::from_value(text.clone()) {
            assert!((1..1 << 60).contains(&bytes), "{text}");
        }
        if let Ok(cpu) = serde_json::from_value::<Cpu>(text.clone()) {
            assert!(cpu.megahertz(u32::MAX) > 0, "{text}");
        }
        assert!(model::duration(text).unwrap_or_default() <= Duration::from_secs(365 * 24 * 3600));
    });
}

#[test]
fn a_label_pattern_reads_as_it_prints_and_lets_only_plain_values_through() {
    fuzz(5000, |random| {
        let Ok(pattern) = LabelPattern::try_from(some_of(random, AWKWARD, 4) + one_of(random, "|*")) else {
            return;
        };
        assert_eq!(LabelPattern::try_from(pattern.to_string()), Ok(pattern.clone()));
        if let LabelPattern::Prefix(prefix) = &pattern {
            let value = some_of(random, AWKWARD, 3);
            let is_plain =
                !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            assert_eq!(pattern.accepts(&Label::from(format!("{prefix}{value}"))), is_plain, "{value:?}");
        }
    });
}

#[test]
fn an_address_has_one_spelling_and_no_empty_name() {
    let hosts = "https://github.com/|https://WWW.github.com:443/|http://ghe.example:8/|https://a.ghe.com/|https://[::1]/|";
    let words = "o|R|/|/|/|.|..|.git|orgs|enterprises|%2e|?|#|@| |\\|é";
    fuzz(5000, |random| {
        let text = one_of(random, hosts).to_owned() + &some_of(random, words, 6);
        let Ok(site) = Site::try_from(text.clone()) else { return };
        assert_eq!(Site::try_from(site.url.clone()).as_ref(), Ok(&site), "{text}");
        assert!(
            site.scope.api_path().split('/').skip(1).all(|part| !["", ".", ".."].contains(&part)),
            "{text}"
        );
    });
}

#[test]
fn metadata_is_read_back_whole_and_damage_to_it_is_survived() {
    fuzz(1000, |random| {
        let size = model::Size([1, random.u64(..), random.u64(..), random.u64(..)]);
        let mut text = || some_of(random, AWKWARD, 5);
        let shape = ShapeName { pool: text().into(), picks: [text()].iter().collect() };
        let profile =
            Profile { shape, revision: text().into(), labels: [text(), text()].iter().collect(), size };
        let metadata =
            Metadata { dispatcher: text().into(), profile, registration: RegistrationId(random.u64(..)) };
        let mut stored = metadata.to_map();
        assert_eq!(Metadata::read(|key| stored.get(key)), Some(metadata));
        *random.choice(stored.values_mut()).unwrap() = some_of(random, AWKWARD, 5);
        Metadata::read(|key| stored.get(key));

        let owner = Owner::new(&some_of(random, AWKWARD, 3), "url", "namespace");
        let (runner, more) = (owner.new_runner(), some_of(random, AWKWARD, 2));
        assert_eq!(owner.claim(&format!("{runner}{more}")).is_some(), more.is_empty());
    });
}

#[test]
fn no_template_causes_a_panic() {
    let openings =
        "{{|{{|{{{|{{#if |{{#each |{{#with |{{> |{{#> |{{*|{{lookup |{{len |{{eq |{{#*inline |{{else ";
    let words =
        "a|a|b|this|.|..|../|/|@|@root.|@key|[|]|(|)| | |0|-1|1E999|\"a\"|'|=|as \u{7c}|~|é|@partial-block";
    let closings = "}}|}}|}}}|~}}|}}{{/if}}|}}{{/each}}|}}{{/with}}|}}{{/inline}}|}}{{/}}|}}\n  |}}\\";
    fuzz(2000, |random| {
        let count = random.usize(1..=2);
        let mut tag =
            || [one_of(random, openings), &some_of(random, words, 3), one_of(random, closings)].concat();
        let body: String = (0..count).map(|_| tag()).collect();
        let data = json!({ "a": [{ "b": 1 }], "b": { "..": "x", "": null } });
        for template in [format!("{{{{#each a as |b|}}}}{body}{{{{/each}}}}"), body] {
            let outcome = catch_unwind(|| render_plain(&template, &data));
            assert!(outcome.is_ok(), "{template}");
        }
    });
}

fn toml_value(random: &mut Rng, depth: usize) -> String {
    let plain =
        "0|1|-1|0.5|nan|9223372036854775807|true|2020-01-01|'a'|'/a'|'1s'|'8 GiB'|'ci'|'raw_exec'|[]|{}";
    let keys =
        "name|image|path|env|file|content|mode|host|shared|volume|probe|tcp|default|cpu|\"..\"|\"\"|\"/a\"|A";
    match random.usize(..if depth == 0 { 3 } else { 6 }) {
        0 | 1 => one_of(random, plain).into(),
        2 => toml::Value::from(some_of(random, AWKWARD, 4)).to_string(),
        3 => format!("[{}]", toml_value(random, depth - 1)),
        _ => format!("{{ {} = {} }}", one_of(random, keys), toml_value(random, depth - 1)),
    }
}

#[test]
fn no_config_or_override_causes_a_panic() {
    let keys = "max|require|start_timeout|vars|image|command|args|cpu|memory|env|env_from|files|mounts|checks|user|group|\
        working_dir|init|sidecars|sysctls|constraints|class|architecture|gpus|docker|driver|choices|warm|fallback|jobspec";
    fuzz(600, |random| {
        let (backend, key, value) = (one_of(random, BACKENDS), one_of(random, keys), toml_value(random, 3));
        let name =
            format!("GHA_DISPATCHER__POOLS__CI__{}{}", key.to_uppercase(), some_of(random, "__|A|.|0", 2));
        let _ = match random.bool() {
            true => check(backend, &format!("{key} = {value}"), "", &[]),
            false => check(backend, "command = ['run']", "", &[(&name, &value)]),
        };
    });
}

#[test]
fn no_amendment_of_a_jobspec_causes_a_panic() {
    let pod = "spec: { template: { spec: @ } }";
    let places = [
        ("kubernetes", "@", "metadata|spec|kind"),
        ("kubernetes", "spec: @", "template|suspend|backoffLimit|selector"),
        ("kubernetes", pod, "containers|initContainers|volumes|tolerations|securityContext|restartPolicy"),
        (
            "kubernetes",
            &pod.replace('@', "{ containers: [@] }"),
            "name: runner, env|name: runner, volumeMounts|name",
        ),
        ("docker", "containers: { runner: @ }", "Env|HostConfig|Labels|Healthcheck|Image"),
        ("process", "processes: { runner: @ }", "env|command|working_dir"),
    ];
    let values = "null|1|x|[]|{}|[1]|[[]]|[null]|[{}]|[{ name: 1 }]|{ name: [] }|{ labels: 1 }|{ Mounts: [1] }|{ 1: 2 }|.nan";
    fuzz(60, |random| {
        let (backend, place, keys) = random.choice(places).unwrap();
        let amendment =
            place.replace('@', &format!("{{ {}: {} }}", one_of(random, keys), one_of(random, values)));
        let _ = check(
            backend,
            "command = ['run']\njobspec = 'own'",
            &format!("{{{{> built-in}}}}\n---\n{amendment}"),
            &[],
        );
    });
}
