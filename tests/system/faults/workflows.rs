//! Random workflows for `lint` and `init`.

use std::path::Path;

use fastrand::Rng;
use gha_dispatcher::{
    config::Config,
    daemon::Setup,
    model::Verdict,
    workflows::{self, Survey},
};
use serde_json::{Value, json};

use super::fuzz::{AWKWARD, fuzz, one_of, some_of};

const LABELS: &str = "self-hosted|Linux|ubuntu-latest|windows|arm64|x64|arch=arm64|arch=x64|os=a|os:b|os=|=|size=big|\
    size=small|run=1|run=*|a,b|İ|os=ẞ";

fn expression(random: &mut Rng, depth: usize) -> String {
    let terms = "matrix|matrix.a|matrix.B|matrix.a.a|matrix['include']|inputs|inputs.a|github.event.inputs.b|\
        github.run_id|vars.A|''|'x64'|'it''s'|'[\"a\", \"b\"]'|'{\"a\": [1, 2]}'|'{0}-{1}'|'{'|'${{'|0|-1.5|1e999|null|true";
    if depth == 0 || random.u8(..3) == 0 {
        return one_of(random, terms).into();
    }
    let forms = "@ || @|@ && @|@ == @|@ < @|!@|(@)|@[@]|@.*|format(@, @, @)|fromJSON(@)|toJSON(@)|contains(@, @)|join(@)|@ @";
    // The first form has the separator in it.
    let form = one_of(random, &forms.replace("||", "or")).replace(" or ", " || ");
    form.split('@')
        .map(String::from)
        .reduce(|all, next| all + &expression(random, depth - 1) + &next)
        .unwrap()
}

fn text(random: &mut Rng) -> String {
    match random.u8(..8) {
        0 => some_of(random, AWKWARD, 3),
        1..4 => format!("{}${{{{ {} }}}}", one_of(random, "||run=|os=|é"), expression(random, 3)),
        _ => one_of(random, LABELS).into(),
    }
}

fn list(random: &mut Rng, item: impl Fn(&mut Rng) -> Value) -> Value {
    (0..random.usize(..4)).map(|_| item(random)).collect()
}

fn table(random: &mut Rng, keys: &str, item: impl Fn(&mut Rng) -> Value) -> Value {
    (0..random.usize(..4)).map(|_| (one_of(random, keys), item(random))).collect()
}

fn anything(random: &mut Rng) -> Value {
    match random.u8(..12) {
        0 => list(random, anything),
        1 => table(random, "a|A|labels|group", anything),
        2 => random.choice([Value::Null, true.into(), 3.5.into()]).unwrap(),
        _ => text(random).into(),
    }
}

/// Now and then, something else stands in the place of what is `proper`.
fn mostly(random: &mut Rng, proper: impl Fn(&mut Rng) -> Value) -> Value {
    if random.u8(..6) == 0 { anything(random) } else { proper(random) }
}

fn job(random: &mut Rng) -> Value {
    let entry = |random: &mut Rng| table(random, "a|b|c", anything);
    let mut matrix = table(random, "a|b", |random| mostly(random, |random| list(random, anything)));
    matrix[one_of(random, "include|exclude")] =
        mostly(random, |random| list(random, |random| mostly(random, entry)));
    let strategy = mostly(random, |random| json!({ "matrix": mostly(random, |_| matrix.clone()) }));
    if random.u8(..5) == 0 {
        let callee = format!("./.github/workflows/{}", one_of(random, "b.yml|b.yml|..|c.yml"));
        return json!({ "strategy": strategy, "uses": callee, "with": mostly(random, entry) });
    }
    json!({ "strategy": strategy, "runs-on": mostly(random, |random| list(random, anything)) })
}

fn workflow(random: &mut Rng) -> String {
    let input = |random: &mut Rng| table(random, "default|options|type|required", anything);
    let event = |random: &mut Rng| json!({ "inputs": mostly(random, |random| table(random, "a|B", input)) });
    let on = mostly(random, |random| table(random, "push|workflow_call|workflow_dispatch", event));
    let mut text = json!({ "on": on, "jobs": table(random, "x|y|z", job) }).to_string();
    if random.u8(..10) == 0 {
        text.insert_str(text.floor_char_boundary(random.usize(..text.len())), one_of(random, AWKWARD));
    }
    text
}

#[test]
fn whatever_the_workflows_a_draft_passes_check_and_serves_each_job_that_it_does_not_leave_out() {
    let directory = tempfile::tempdir().unwrap();
    fuzz(100, |random| {
        let texts = ["a.yml", "b.yml"].map(|name| (name, workflow(random)));
        texts.iter().for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
        let survey = match Survey::of(&workflows::find(directory.path()).unwrap()) {
            Ok(survey) => survey,
            Err(error) => return assert!(error.to_string().contains("past the limit"), "{error}"),
        };
        let (pools, left_out) = workflows::draft_pools(&survey);
        let text = format!("github.url = 'https://github.com/o/r'\n[docker]\n{pools}");
        let config =
            Config::parse(&text, Path::new("ci.toml"), Default::default()).map_err(anyhow::Error::from);
        let config = config.and_then(Setup::new).unwrap_or_else(|error| panic!("{error:#}\n{pools}")).config;
        for finding in workflows::lint(&survey, &config).iter().filter(|it| it.verdict == Verdict::Failed) {
            let is_told = left_out.iter().any(|told| told.subject.ends_with(&finding.subject));
            assert!(is_told, "{finding:?}\n{pools}");
        }
    });
}
