//! Each limit of docs/configuration.md is a refusal, and no hang, panic or overflow of the stack.

use std::fs;

use anyhow::Result;
use gha_dispatcher::{
    backend::{self, Blueprints},
    config::Config,
    secrets::Secrets,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

/// Does what `check` does, for a pool with `keys`. Its `jobspec`, if it names one, is the file `own`.
pub fn check(backend: &str, keys: &str, own: &str, variables: &[(&str, &str)]) -> Result<Config> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("own"), own).unwrap();
    let text =
        format!("[github]\nurl = 'https://github.com/o/r'\n[{backend}]\n[pools.ci]\nlabels = ['ci']\n{keys}");
    let config =
        Config::parse(&text, &directory.path().join("ci.toml"), variables.iter().copied().collect())?;
    Blueprints::new(&config)?;
    Ok(config)
}

fn jobspec(backend: &str, own: &str) -> Result<Config> {
    check(backend, "jobspec = 'own'\nvars.list = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]", own, &[])
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = format!("{:#}", outcome.err().unwrap_or_else(|| panic!("it passed, without: {words}")));
    assert!(error.contains(words), "{error:.500}");
}

fn nested(open: &str, close: &str, depth: usize) -> String {
    format!("{}1{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn toml_nests_only_so_deep() {
    let keys = |keys: String| check("nomad", &keys, "", &[]);
    keys(format!("vars.a = {}", nested("[", "]", 25))).unwrap();
    assert_refused(
        keys(format!("vars.a = {}", nested("[", "]", 40))),
        "ci.toml:6: tables and lists nest deeper",
    );
    assert_refused(keys(format!("vars.a = {}", nested("{ a = ", "}", 50_000))), "ci.toml:6");
    assert_refused(keys(format!("vars{} = 1", ".a".repeat(50_000))), "ci.toml");
    let dotted = format!("{{ a{} = ", ".a".repeat(70));
    assert_refused(keys(format!("vars.a = {}", nested(&dotted, "}", 70))), "nest deeper");
    let name = format!("GHA_DISPATCHER__POOLS__CI__VARS{}", "__A".repeat(20_000));
    assert!(format!("{:#}", check("nomad", "", "", &[(&name, "1")]).unwrap_err()).contains("nest deeper"));
}

#[test]
fn handlebars_nests_only_so_deep() {
    let in_comment = |text: String| jobspec("nomad", &format!("# {text}\n{{{{> built-in}}}}"));
    in_comment(nested("{{#if id}}", "{{/if}}", 31)).unwrap();
    in_comment("{{#if id}}{{else if id}}{{/if}}".repeat(100)).unwrap();
    for text in [
        nested("{{#if id}}", "{{/if}}", 20_000),
        nested("{{~ # if id}}{{!-- {{/if}} --}}", "{{/if}}", 10_000),
        format!("{{{{#if id}}}}{}{{{{/if}}}}", "{{else if id}}".repeat(20_000)),
        format!("{{{{literal {}}}}}", nested("(not ", ")", 50_000)),
        format!("{{{{literal {}}}}}", nested("[", "]", 50_000)),
    ] {
        assert_refused(in_comment(text), "own:1: it nests deeper");
    }
    assert_refused(
        check("nomad", &format!("image = '{}'", nested("{{#if vars}}", "{{/if}}", 9000)), "", &[]),
        "nests deeper",
    );
}

#[test]
fn a_partial_that_includes_itself_is_refused_by_whichever_way() {
    for text in [
        r#"{{#*inline "a"}}{{> a}}{{/inline}}{{> a}}"#,
        r#"{{#*inline "a"}}{{> b}}{{/inline}}{{#*inline "b"}}{{#if id}}{{> a}}{{/if}}{{/inline}}{{> a}}"#,
        r#"{{#*inline "in_group"}}{{> built-in}}{{/inline}}{{> built-in}}"#,
    ] {
        assert_refused(jobspec("nomad", text), "does a partial include itself?");
    }
}

#[test]
fn loops_that_multiply_are_stopped_whether_or_not_they_write() {
    let loops = |body: &str| nested("{{#each @root.vars.list}}", "{{/each}}", 12).replace('1', body);
    assert_refused(jobspec("nomad", &loops("")), "limit of 20000 blocks");
    assert_refused(jobspec("nomad", &loops(&"x".repeat(1000))), "limit of 1 MiB");
}

#[test]
fn hcl_nests_only_so_deep_and_text_does_not_count() {
    let with = |value: String| jobspec("nomad", &format!("a = {value}\n{{{{> built-in}}}}"));
    let forms = [
        ("[", "]"),
        ("(", ")"),
        ("{ a = ", " }"),
        ("f(", ")"),
        ("!", ""),
        ("- ", ""),
        ("a ? 1 : ", ""),
        ("1 + ", ""),
    ];
    for (open, close) in forms {
        with(nested(open, close, 32)).unwrap();
        assert_refused(with(nested(open, close, 50_000)), "line 1 nests deeper");
    }
    with(nested("\"${ ", " }\"", 16)).unwrap();
    assert_refused(with(nested("\"${ ", " }\"", 50_000)), "nests deeper");
    assert_refused(with(format!("\"{}\"", nested("%{ if a }", "%{ endif }", 20_000))), "nests deeper");
    let text = "([-".repeat(100);
    with(format!("\"\\\" $${{ {text}\" # {text}\nb = <<-END\n\" {text}\n  END\n/* {text} */")).unwrap();
}

#[test]
fn yaml_nests_only_so_deep_and_its_aliases_do_not_multiply() {
    for text in [nested("[", "]", 50_000), nested("- ", "", 50_000), nested("{ a: ", " }", 40)] {
        assert_refused(jobspec("docker", &text), "this is not YAML");
    }
    let level = |n: usize| format!("k{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n}, ").repeat(9));
    assert_refused(
        jobspec("docker", &format!("k0: &a0 x\n{}", (0..20).map(level).collect::<String>())),
        "this is not YAML",
    );
}

#[test]
fn sizes_labels_and_shapes_are_limited() {
    assert_refused(jobspec("nomad", &" ".repeat((1 << 20) + 1)), "limit of 1 MiB");
    let choices = |groups: usize, each: usize| {
        let choice = |n: usize| format!("choices.g{}.c{n} = {{}}\n", n / each);
        (0..groups * each).map(choice).collect::<String>()
    };
    assert_refused(check("nomad", &choices(100, 1), "", &[]), "at most 100 labels");
    assert_refused(check("nomad", &choices(60, 2), "", &[]), "limit of 2000 shapes");
    assert_refused(check("nomad", &choices(1, 5000), "", &[]), "limit of 2000 choices");
    let keys = format!("jobspec = 'own'\n{}", choices(3, 9));
    assert_refused(check("nomad", &keys, &" ".repeat(1 << 20), &[]), "limit of 32 MiB");
}

#[test]
fn a_path_that_a_url_would_change_names_no_variable() {
    for path in ["..", "ci/../other", "ci/./a", "", "/", "a?b", "a b"] {
        for keys in [
            format!("env.A = {{ nomad_variable = '{path}', key = 'k' }}"),
            format!("env_from = [{{ nomad_variable = '{path}' }}]"),
        ] {
            assert_refused(check("nomad", &keys, "", &[]), "is not the path of a Nomad variable");
        }
    }
}

#[tokio::test]
async fn a_reply_without_an_end_is_cut_off() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (spaces, _) = (vec![b' '; 1 << 20], client.read(&mut [0; 4096]).await);
                let _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await;
                while client.write_all(&spaces).await.is_ok() {}
            });
        }
    });
    let config = check("nomad", "", "", &[("NOMAD_ADDR", &url)]).unwrap();
    assert_refused(
        Secrets::new(&config).nomad().unwrap().variable("a").await.map_err(Into::into),
        "limit of 64 MiB",
    );

    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let cluster = format!("clusters: [{{ name: a, cluster: {{ server: '{url}' }} }}]");
    fs::write(
        &kubeconfig,
        format!("current-context: a\n{cluster}\ncontexts: [{{ name: a, context: {{ cluster: a }} }}]"),
    )
    .unwrap();
    let config = check("kubernetes", "", "", &[("KUBECONFIG", kubeconfig.path().to_str().unwrap())]).unwrap();
    let kubernetes = backend::connect(config.backends[0], &config, &Secrets::new(&config)).await.unwrap();
    assert_refused(backend::list(&*kubernetes).await, "length limit exceeded");
}
