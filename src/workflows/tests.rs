use std::{cell::Cell, fs};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;

use super::{expression::Scope, *};
use crate::{
    config::{Config, Environment},
    daemon::Setup,
    model::{OwnJobspec, Verdict},
};

fn try_survey(files: &[(&str, &str)]) -> Result<Survey> {
    let checkout = tempfile::tempdir().unwrap();
    fs::create_dir_all(checkout.path().join(DIRECTORY)).unwrap();
    for (name, text) in files {
        fs::write(checkout.path().join(DIRECTORY).join(name), text).unwrap();
    }
    Survey::of(&find(checkout.path())?)
}

fn survey(text: &str) -> Survey {
    try_survey(&[("ci.yml", text)]).unwrap()
}

/// Each set of labels, with a `?` if it is occasional.
fn sets(survey: &Survey) -> Vec<String> {
    let shown =
        survey.demands.iter().map(|demand| demand.written() + if demand.is_occasional { "?" } else { "" });
    shown.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Those of a job with these keys.
fn sets_of(keys: &str) -> Vec<String> {
    let survey = survey(&format!("on: push\njobs:\n  build:\n    {}", keys.replace('\n', "\n    ")));
    assert_eq!(survey.findings, []);
    sets(&survey)
}

fn config(pools: &str) -> Config {
    let text = format!("github.url = 'https://github.com/o/r'\n[nomad]\n{pools}");
    Setup::new(Config::parse(&text, "ci.toml".as_ref(), Environment::default()).unwrap()).unwrap().config
}

fn problems(survey: &Survey, pools: &str) -> Vec<(Verdict, String)> {
    let findings = lint(survey, &config(pools)).into_iter();
    findings
        .filter_map(|finding| Some((finding.verdict, format!("{}: {}", finding.subject, finding.detail?))))
        .collect()
}

#[test]
fn every_form_of_runs_on_is_read() {
    for (runs_on, expected) in [
        ("Big", &["[big]"][..]),
        ("[b, A, no, 3.0]", &["[3, a, b, no]"]),
        ("{ group: g, labels: [a, b] }", &["[a, b]"]),
        ("{ labels: a }", &["[a]"]),
        ("[a, 'run=${{github.run_id}}']", &["[a, run=${{ github.run_id }}]"]),
        (r#"${{ fromJSON('["a", "b"]') }}"#, &["[a, b]"]),
        ("${{ format('{{{0}}}-{1}', 'it''s', github.sha) }}", &["[{it's}-${{ github.sha }}]"]),
        ("${{ github.ref == 'main' && 'a' || 'b' }}", &["[a]", "[b]"]),
        ("${{ 'X' == 'x' && !(1 != '1') && startsWith('ab', 'A') && 'a' || 'b' }}", &["[a]"]),
        ("${{ true == 'true' && 'a' || 'b' }}", &["[b]"]),
        ("${{ vars.RUNNER || 'a' }}", &["[${{ vars.runner }}]", "[a]"]),
        ("${{ join(needs.*.result) }}", &["[${{ join(needs.*.result) }}]"]),
    ] {
        assert_eq!(sets_of(&format!("runs-on: {runs_on}")), expected, "{runs_on}");
    }
}

#[test]
fn include_extends_the_legs_that_it_agrees_with_and_adds_the_rest() {
    let keys = "runs-on: ['${{ matrix.os }}', '${{ matrix.arch }}', '${{ matrix.size }}']
strategy:
  matrix:
    os: [noble, trixie]
    arch: [x64, arm64]
    exclude: [{ os: trixie, arch: arm64 }]
    include: [{ size: small }, { os: noble, arch: x64, size: big }, { os: alpine }, { os: alpine, arch: s390x }]";
    let legs =
        ["[alpine, s390x]", "[alpine]", "[arm64, noble, small]", "[big, noble, x64]", "[small, trixie, x64]"];
    assert_eq!(sets_of(keys), legs);
}

#[test]
fn a_matrix_can_hold_lists_tables_and_expressions() {
    for (runs_on, matrix, expected) in [
        (
            "matrix.on",
            "{ on: [[a, 'r${{ github.run_id }}'], b] }",
            &["[a, r${{ github.run_id }}]", "[b]"][..],
        ),
        ("Matrix.T['On']", "{ t: [{ on: a }] }", &["[a]"]),
        ("matrix.on", "{ include: [{ on: a }, { on: b }] }", &["[a]", "[b]"]),
        ("matrix.on", "${{ fromJSON(needs.a.outputs.b) }}", &["[${{ matrix.on }}]"]),
        ("matrix.on", "{ on: '${{ fromJSON(vars.ALL) }}' }", &["[${{ fromjson(vars.all) }}]"]),
        ("matrix.on", "{ on: [a], include: '${{ fromJSON(vars.MORE) }}' }", &["[${{ matrix.on }}]", "[a]"]),
        ("matrix.on", "{ on: ['${{ matrix.on }}'] }", &["[${{ matrix.on }}]"]),
    ] {
        assert_eq!(
            sets_of(&format!("runs-on: ${{{{ {runs_on} }}}}\nstrategy:\n  matrix: {matrix}")),
            expected,
            "{matrix}"
        );
    }
}

const DISPATCHED: &str = "on:
  workflow_dispatch:
    inputs:
      SITE: { type: choice, options: [test, prod], default: prod }
jobs:
  build:
    runs-on:
      - self-hosted
      - site=${{ inputs.site }}
      - in-${{ github.event.inputs.SITE }}
";

#[test]
fn an_input_has_one_value_at_a_time_and_its_default_is_the_usual_one() {
    let expected = ["[in-prod, self-hosted, site=prod]", "[in-test, self-hosted, site=test]?"];
    assert_eq!(sets(&survey(DISPATCHED)), expected);
}

#[test]
fn labels_that_no_input_changes_are_not_also_occasional() {
    let text = "on:
  push:
  workflow_dispatch: { inputs: { site: { type: choice, options: [test, prod] } } }
jobs:
  fixed: { runs-on: a }
  legs: { runs-on: b, strategy: { matrix: { site: ['${{ inputs.site }}'] } } }";
    assert_eq!(sets(&survey(text)), ["[a]", "[b]"]);
}

#[test]
fn a_workflow_reads_the_same_however_it_was_saved() {
    let (crlf, spaced) = (DISPATCHED.replace('\n', "\r\n"), DISPATCHED.replace('\n', " \t\n\n"));
    let (marked, quoted) = (format!("\u{feff}{crlf}"), format!("---\n'on'{}", &DISPATCHED[2..]));
    let tight = DISPATCHED.replace("{{ ", "{{").replace(" }}", "}}").replace("self-hosted", "Self-Hosted");
    for text in
        [crlf.as_str(), &spaced, &marked, &quoted, &tight, &DISPATCHED.replace('\n', "\r"), DISPATCHED.trim()]
    {
        assert_eq!(sets(&survey(text)), sets(&survey(DISPATCHED)), "{text:?}");
    }
}

#[test]
fn a_local_workflow_gets_the_inputs_of_its_callers() {
    let callee = "on: { workflow_call: { inputs: { on: { required: true }, size: { default: small } } } }
jobs: { build: { runs-on: ['${{ inputs.on }}', '${{ inputs.size }}'] } }";
    let caller = "on: push
jobs:
  one: { uses: ./.github/workflows/a.yml, with: { on: '${{ matrix.os }}' }, strategy: { matrix: { os: [x, y] } } }
  two: { uses: ./.github/workflows/a.yml, with: { on: z, size: big } }
  far: { uses: acme/ci/.github/workflows/a.yml@v1 }";
    let both = try_survey(&[("a.yml", callee), ("b.yaml", caller)]).unwrap();
    assert_eq!(sets(&both), ["[big, z]", "[small, x]", "[small, y]"]);
    assert_eq!(both.findings[0].subject, "calls to workflows of acme/ci");
    assert_eq!(sets(&survey(callee)), ["[${{ inputs.on }}, small]"]);
}

#[test]
fn what_cannot_be_read_or_passes_a_limit_is_reported() {
    let axes = |count| (0..count).map(|axis| format!("a{axis}: [1, 2]")).collect::<Vec<_>>().join(", ");
    let job = |keys: &str| format!("on: push\njobs:\n  build: {{ {keys} }}");
    for (text, cause) in [
        ("jobs: [".into(), "this is no workflow"),
        ("on:\u{a0}push\njobs: {}".into(), "line 1 has a no-break space"),
        ("name: x".into(), "missing field `jobs`"),
        (job("Runs-On: a"), "neither `runs-on` nor `uses`"),
        (job(&format!("runs-on: a, strategy: {{ matrix: {{ {} }} }}", axes(9))), "limit of 256 jobs"),
        (job(&format!("runs-on: a, strategy: {{ matrix: {{ {} }} }}", axes(60))), "limit of 4096"),
        (job("uses: ./.github/workflows/ci.yml"), "nest deeper"),
        ("#".repeat(2 << 20), "limit of 1 MiB"),
    ] {
        let findings = survey(&text).findings;
        assert!(findings.len() == 1 && findings[0].detail.as_ref().unwrap().contains(cause), "{findings:?}");
    }
    assert_eq!(survey("# Switched off.\n").findings[0].verdict, Verdict::Note);
    let deep = format!("runs-on: ${{{{ {}'a'{} }}}}", "(".repeat(9000), ")".repeat(9000));
    assert!(sets_of(&deep)[0].starts_with("[${{ ((("));
}

#[test]
fn large_values_that_would_be_copied_for_each_leg_are_refused_as_a_whole() {
    let many = |count, each: &dyn Fn(usize) -> String| Vec::from_iter((0..count).map(each)).join(", ");
    let (axes, long) = (|count| many(count, &|at| format!("a{at}: [1, 2]")), "x".repeat(200_000));
    for (runs_on, matrix) in [
        ("a".into(), format!("{}, long: [{long}]", axes(12))),
        ("a".into(), format!("{}, {}", axes(12), many(5000, &|at| format!("b{at}: [1]")))),
        ("a".into(), format!("{}, exclude: [{}]", axes(12), many(5000, &|at| format!("{{ a0: x{at} }}")))),
        (
            format!("[{}]", many(500, &|_| "'${{ matrix.a0 }}'".into())),
            format!("{}, long: [{long}]", axes(3)),
        ),
    ] {
        let text = format!(
            "on: push\njobs:\n  build: {{ runs-on: {runs_on}, strategy: {{ matrix: {{ {matrix} }} }} }}"
        );
        let refusal = try_survey(&[("ci.yml", &text)]).err().unwrap_or_else(|| panic!("{text:.300}"));
        assert!(refusal.to_string().contains("past the limit"), "{refusal}");
    }
}

#[test]
fn a_job_needs_docker_if_it_names_an_image() {
    for (keys, expected) in [
        ("name: plain", &[false][..]),
        ("container: node", &[true]),
        ("container: { image: node }", &[true]),
        ("services: { db: { image: postgres } }", &[true]),
        ("services: '${{ fromJSON(vars.ALL) }}'", &[true]),
        ("container: '${{ inputs.image }}'", &[true]),
        ("container: '', services: { db: { image: '' } }", &[false]),
        ("container: '${{ matrix.in }}', strategy: { matrix: { in: [node, null] } }", &[false, true]),
    ] {
        let on = "on: { workflow_call: { inputs: { image: { default: node } } } }";
        let survey = survey(&format!("{on}\njobs:\n  build: {{ runs-on: a, {keys} }}"));
        assert_eq!(Vec::from_iter(survey.demands.iter().map(|it| it.needs_docker)), expected, "{keys}");
    }
}

const CONTAINED: &str = "on: push
jobs:
  plain: { runs-on: a }
  hosted: { runs-on: ubuntu-latest, container: node }
  tested: { runs-on: a, services: { db: { image: postgres } } }";

#[test]
fn lint_warns_of_containers_on_a_shape_with_no_sign_of_docker() {
    let survey = survey(CONTAINED);
    let with = |keys| problems(&survey, &format!("[pools.a]\nlabels = ['a']\n{keys}"));
    let warning = "jobs with `container` or `services`: the runners of `a` have no Docker";
    for keys in ["", "docker = false", "mounts = [{ path = '/cache', host = '/cache' }]"] {
        assert_eq!(with(keys), [(Verdict::Warning, warning.into())], "{keys}");
    }
    for keys in [
        "docker = true",
        "privileged = true",
        "mounts = [{ path = '/var/run/docker.sock', host = '/var/run/docker.sock' }]",
        "sidecars = [{ name = 'own', image = 'own' }]",
        "env.DOCKER_HOST = 'tcp://docker.example:2376'",
        "env.ACTIONS_RUNNER_CONTAINER_HOOKS = '/hooks/index.js'",
        "driver = 'raw_exec'\ncommand = ['/run.sh']",
    ] {
        assert_eq!(with(keys), [], "{keys}");
    }
    let mut shape = (**config("[pools.a]\nlabels = ['a']").pools.shapes().next().unwrap()).clone();
    shape.jobspec = Some(OwnJobspec { path: "own.hcl".into(), text: "".into() });
    assert_eq!(docker::lack(&shape), None);
}

#[test]
fn a_draft_names_the_jobs_that_need_docker_and_leaves_it_off() {
    let (pools, findings) = draft_pools(&survey(CONTAINED));
    let [Finding { fix: Some(fix), places, .. }] = &findings[..] else { panic!("{findings:?}") };
    assert!(fix.contains("`docker = true`") && places.len() == 1 && places[0].ends_with("(tested)"));
    assert!(config(&pools).pools.shapes().all(|shape| shape.workload.sidecars.is_empty()));
}

#[test]
fn lint_tells_unserved_jobs_from_hosted_occasional_and_unresolved_ones() {
    let survey = survey(&format!(
        "{DISPATCHED}  hosted: {{ runs-on: ubuntu-latest }}
  other: {{ runs-on: vendor-8-core }}
  desktop: {{ runs-on: [self-hosted, Windows] }}
  typo: {{ runs-on: [self-hosted, gpuu, '${{{{ vars.A }}}}'] }}
  grouped: {{ runs-on: {{ group: lab, labels: self-hosted }} }}"
    ));
    let nearest = "no pool fits; the nearest is `a`, but it does not offer";
    assert_eq!(
        problems(&survey, "[pools.a]\nlabels = ['self-hosted', 'site=prod', 'in-prod']"),
        [
            (Verdict::Note, "`${{ vars.a }}`: only a run can resolve this label".into()),
            (Verdict::Note, format!("with other inputs or conditions: {nearest} `in-test`")),
            (
                Verdict::Warning,
                "[self-hosted, windows]: no pool serves it, and the dispatcher starts Linux runners".into()
            ),
            (Verdict::Warning, "[vendor-8-core]: no pool has any of these labels".into()),
            (Verdict::Warning, "the runner group `lab`: this dispatcher's runners are in `Default`".into()),
            (Verdict::Failed, format!("[${{{{ vars.a }}}}, gpuu, self-hosted]: {nearest} `gpuu`")),
        ]
    );
}

#[test]
fn a_job_can_take_a_larger_runner_unless_a_run_id_keeps_them_apart() {
    let pools = "[pools.a]\nlabels = ['ci', 'run=*']\nchoices.size.big = {}";
    let job = |name: &str, labels: &str| format!("  {name}: {{ runs-on: [{labels}] }}\n");
    let count = |run: &str, are_together: bool| {
        let (small, big) = (job("small", &format!("ci, {run}")), job("big", &format!("ci, big, {run}")));
        let [one, other] =
            if are_together { [small + &big, job("x", "ubuntu-latest")] } else { [small, big] }
                .map(|jobs| format!("on: push\njobs:\n{jobs}"));
        let found = problems(&try_survey(&[("a.yml", &one), ("b.yml", &other)]).unwrap(), pools);
        assert!(found.iter().all(|(_, text)| text.contains("can take a runner of a (big)")), "{found:?}");
        found.len()
    };
    let run = "'run=${{ github.run_id }}'";
    assert_eq!([count("ci", false), count(run, true), count(run, false)], [1, 1, 0]);
}

#[test]
fn of_many_shapes_whose_runners_a_job_can_take_ten_are_named() {
    let each = |line: &dyn Fn(usize) -> String| String::from_iter((10..40).map(line));
    let pools = each(&|at| format!("[pools.p{at}]\nlabels = ['ci', 'p{at}']\n"));
    let jobs = each(&|at| format!("  j{at}: {{ runs-on: [ci, p{at}] }}\n"));
    let found = problems(&survey(&format!("on: push\njobs:\n{jobs}  any: {{ runs-on: ci }}")), &pools);
    let shapes = ["19 more shapes".into()].into_iter().chain((11..=20).map(|at| format!("p{at}")));
    let warning = |shape: String| {
        (Verdict::Warning, format!("[ci]: these jobs can take a runner of {shape}, launched for another job"))
    };
    assert_eq!(found, Vec::from_iter(shapes.map(warning)));
}

#[test]
fn events_without_inputs_cost_no_more_steps_than_one() {
    let events = Vec::from_iter((0..5000).map(|at| format!("e{at}"))).join(", ");
    let matrix = Vec::from_iter((0..256).map(|leg| leg.to_string())).join(", ");
    let job = format!("{{ runs-on: ci, strategy: {{ matrix: {{ leg: [{matrix}] }} }} }}");
    assert_eq!(sets(&survey(&format!("on: [{events}]\njobs: {{ build: {job} }}"))), ["[ci]"]);
}

#[test]
fn a_draft_has_stars_for_run_ids_and_choices_for_keys() {
    let survey = survey(
        "on: push
jobs:
  build:
    runs-on: [self-hosted, 'run=${{ github.run_id }}-${{ github.run_attempt }}', 'arch=${{ matrix.arch }}']
    strategy: { matrix: { arch: [x86_64, aarch64] } }
  train: { runs-on: [self-hosted, gpu] }
  hosted: { runs-on: ubuntu-latest }
  mac: { runs-on: [self-hosted, macOS] }
  quoted: { runs-on: [self-hosted, gpu, 'arch=\"it''s\"'] }
  starred: { runs-on: [self-hosted, 'run=*'] }",
    );
    let (pools, left_out) = draft_pools(&survey);
    for line in [
        r#"labels = ["run=*", "self-hosted"]"#,
        "[pools.gpu]",
        r#""arch=aarch64" = { architecture = "arm64" }"#,
    ] {
        assert!(pools.contains(line), "{pools}");
    }
    assert_eq!(config(&pools).pools.iter().count(), 2);
    assert_eq!(
        left_out.iter().map(|finding| &finding.subject).collect::<Vec<_>>(),
        ["no pool for [run=*, self-hosted]", "no pool for [macos, self-hosted]"]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_draft_passes_check_and_serves_its_workflows(
        jobs in prop::collection::vec(prop::collection::vec(r#"([kl][=:])?(arm64|x64|[ab"'#\\\]é]{1,2})"#, 1..4), 1..5),
    ) {
        let jobs = jobs.iter().enumerate().map(|(index, labels)| (index.to_string(), serde_json::json!({ "runs-on": labels })));
        let survey = survey(&serde_json::json!({ "on": "push", "jobs": Value::from_iter(jobs) }).to_string());
        let config = config(&draft_pools(&survey).0);
        prop_assert!(!survey.demands.is_empty());
        prop_assert!(survey.demands.iter().all(|demand| config.pools.fit(&demand.known_labels()).is_ok()));
    }

    #[test]
    fn any_expression_has_a_value(template in r"(\$\{\{|\}\}|format\(|fromJSON\(|matrix|'\{0\}'|&&|[-.,'é(\[\])!{}1 ]){0,24}") {
        let scope = Scope { inputs: &Value::Null, matrix: &Value::Null, fuel: &Cell::new(1000) };
        let whole = ["${{", &template, "}}"].concat();
        prop_assert!(!scope.expand(&whole.into()).is_empty());
    }
}
