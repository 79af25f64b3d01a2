//! Pools that would serve what workflows ask for, as TOML for a person to edit.

use std::collections::{BTreeMap, BTreeSet};

use super::{Demand, Survey, docker};
use crate::model::{Architecture, Finding, LabelPattern};

/// One pool's labels, and its choices by key.
type Pools = BTreeMap<BTreeSet<String>, BTreeMap<String, BTreeSet<String>>>;

/// The tables, and the jobs that they leave out or that need Docker. With no job to go by, one pool serves
/// `self-hosted`.
pub fn draft_pools(survey: &Survey) -> (String, Vec<Finding>) {
    let wanted = || survey.demands.iter().filter(|demand| !demand.is_occasional && !demand.looks_hosted());
    let fixed = wanted().flat_map(|demand| &demand.labels).filter(|label| label.prefix().is_none());
    let known: BTreeSet<&str> = fixed.map(|label| label.0.as_str()).collect();
    let (mut sets, mut findings) = (BTreeSet::new(), survey.findings.clone());
    for demand in wanted() {
        match patterns(demand, &known) {
            Ok(set) => {
                sets.insert(set);
                findings.extend(demand.needs_docker.then(|| docker::reminder().at(&demand.place)));
            }
            Err(why) => findings
                .push(Finding::note(format!("no pool for {}", demand.written()), why).at(&demand.place)),
        }
    }
    if sets.is_empty() {
        sets.insert(["self-hosted".into(), "linux".into()].into());
    }
    let pools = arrange(&sets);
    let common = pools.keys().cloned().reduce(|common, labels| &common & &labels).unwrap_or_default();
    let (mut names, mut namesakes) = (BTreeSet::new(), BTreeMap::new());
    let tables = pools.iter().enumerate().map(|(index, (labels, choices))| {
        let stem = name(labels.difference(&common));
        let counts = namesakes.entry(stem.clone()).or_insert(1..);
        let mut candidates =
            counts.map(|count| if count == 1 { stem.clone() } else { format!("{stem}-{count}") });
        let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
        table(&name, labels, choices, index == 0)
    });
    (tables.collect::<Vec<_>>().join("\n"), Finding::merge(findings))
}

/// The labels that a pool needs for `demand`, or why there can be none.
fn patterns(demand: &Demand, known: &BTreeSet<&str>) -> Result<BTreeSet<String>, String> {
    if demand.needs_another_system() {
        return Err("the dispatcher starts Linux runners".into());
    }
    let mut set = BTreeSet::new();
    for label in &demand.labels {
        let pattern = match label.prefix() {
            None => label.0.clone(),
            Some("") => return Err(format!("`{label}` needs some fixed text before its expression")),
            // Other jobs show what an unresolved value may be.
            Some(prefix)
                if label.sample().is_none()
                    && let Some(like) =
                        known.range(prefix..).next().filter(|next| next.starts_with(prefix)) =>
            {
                like.to_string()
            }
            Some(prefix) => format!("{prefix}*"),
        };
        let pattern = LabelPattern::try_from(pattern)?;
        if label.sample().is_some_and(|sample| !pattern.accepts(&sample)) {
            return Err(format!(
                "a `*` stands only for letters, digits, dots, dashes and underscores, so no pool can offer `{label}`"
            ));
        }
        set.insert(pattern.to_string());
    }
    if set.is_empty() { Err("it asks for no label".into()) } else { Ok(set) }
}

/// The `os` of `os=debian12` or `os:debian12`, and its value.
fn split(label: &str) -> Option<(&str, &str)> {
    label.rsplit_once(['=', ':']).filter(|_| !label.ends_with('*'))
}

/// A key that has several values, one at a time, becomes a group of choices. Sets that differ in nothing
/// else share a pool.
fn arrange(sets: &BTreeSet<BTreeSet<String>>) -> Pools {
    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    let mut repeated = BTreeSet::new();
    for set in sets {
        let mut keys = BTreeSet::new();
        for (key, value) in set.iter().filter_map(|label| split(label)) {
            values.entry(key).or_default().insert(value);
            repeated.extend((!keys.insert(key)).then_some(key));
        }
    }
    let key = |label: &str| {
        let (key, _) = split(label)?;
        (values[key].len() > 1 && !repeated.contains(key)).then(|| key.to_owned())
    };
    let mut pools = Pools::new();
    for set in sets {
        let fixed: BTreeSet<_> = set.iter().filter(|label| key(label).is_none()).cloned().collect();
        // A pool needs a label of its own.
        let choices =
            pools.entry(if fixed.is_empty() { ["self-hosted".into()].into() } else { fixed }).or_default();
        for (key, label) in set.iter().filter_map(|label| Some((key(label)?, label))) {
            choices.entry(key).or_default().insert(label.clone());
        }
    }
    pools
}

/// After the labels that tell it from the other pools.
fn name<'a>(own: impl Iterator<Item = &'a String>) -> String {
    let words = own.flat_map(|label| {
        split(label)
            .map_or(label.as_str(), |(_, value)| value)
            .split(|next: char| !next.is_ascii_alphanumeric())
    });
    let is_telling = |word: &&str| word.contains(char::is_alphabetic) && !["true", "false"].contains(word);
    let name: String =
        words.filter(is_telling).take(4).collect::<Vec<_>>().join("-").chars().take(50).collect();
    if name.is_empty() { "default".into() } else { name }
}

/// The key that keeps a runner with this label on machines of the architecture that it names.
fn architecture(label: &str) -> Option<String> {
    let word = split(label).map_or(label, |(_, value)| value);
    let architecture: Architecture = serde_json::from_value(word.into()).ok()?;
    Some(format!("architecture = {}", serde_json::json!(architecture)))
}

fn table(
    name: &str,
    labels: &BTreeSet<String>,
    choices: &BTreeMap<String, BTreeSet<String>>,
    explains: bool,
) -> String {
    // A JSON string is also one of TOML, and unlike some of its own can be a key.
    let quote = |text: &str| serde_json::json!(text).to_string();
    let list = labels.iter().map(|label| quote(label)).collect::<Vec<_>>().join(", ");
    let mut lines = vec![format!("[pools.{name}]"), format!("labels = [{list}]")];
    lines.extend(labels.iter().find_map(|label| architecture(label)));
    lines.extend(["cpu = 2", r#"memory = "4 GiB""#, "max = 10"].map(String::from));
    if explains {
        lines.extend(
            [
                r#"# image = "example/runner:1"          # the default is GitHub's own runner image"#,
                r#"# command = ["/home/runner/run.sh"]"#,
                r#"# env = { NPM_TOKEN = { env = "NPM_TOKEN" } }"#,
                "# docker = true                       # a Docker daemon for each runner",
            ]
            .map(String::from),
        );
    }
    // Two groups must not set one key.
    let placing = choices.iter().find(|(_, labels)| labels.iter().any(|label| architecture(label).is_some()));
    for (index, (key, labels)) in choices.iter().enumerate() {
        lines.push(String::new());
        if index == 0 {
            lines.push(r#"# A job picks one label from each group. Say what each changes, as in { cpu = 8, image = "…" }."#.into());
        }
        let is_bare =
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        lines.push(format!("[pools.{name}.choices.{}]", if is_bare { key.clone() } else { quote(key) }));
        for label in labels {
            let keys = architecture(label).filter(|_| placing.is_some_and(|(placing, _)| placing == key));
            lines.push(format!(
                "{} = {}",
                quote(label),
                keys.map_or("{}".into(), |keys| format!("{{ {keys} }}"))
            ));
        }
    }
    lines.join("\n") + "\n"
}
