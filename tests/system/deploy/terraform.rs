//! docs/deploy.md. OpenTofu applies the module's `render` part, and Nomad's command stands in
//! for the provider.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::{Value, json};

use super::{AWKWARD, Workflows, attempt, image, nomad::Service, pool, program, run};
use crate::{
    manual::{Shell, example},
    support::{Cluster, Namespace, Setup},
};

/// The output `dispatchers`, or what OpenTofu has against the `variables`.
async fn render(variables: Value) -> Result<Value, String> {
    let directory = tempfile::tempdir().unwrap();
    let [inputs, state] = ["inputs.tfvars.json", "state"].map(|name| directory.path().join(name));
    fs::write(&inputs, variables.to_string()).unwrap();
    let tofu = |verb| {
        let mut command = program("tofu");
        command.env("TF_DATA_DIR", directory.path());
        command.arg("-chdir=deploy/terraform/render").args([verb, "-no-color", "-state"]).arg(&state);
        command
    };
    attempt(tofu("apply").args(["-auto-approve", "-input=false", "-var-file"]).arg(&inputs)).await?;
    let outputs: Value = serde_json::from_str(&run(tofu("output").arg("-json")).await).unwrap();
    assert_eq!(outputs["jobspec"]["value"], include_str!("../../../jobspecs/dispatcher.nomad.hcl"));
    Ok(outputs["dispatchers"]["value"].clone())
}

async fn submit<'a>(namespace: &'a Namespace, rendered: &'a Value) -> Service<'a> {
    let service = Service { namespace, name: rendered["name"].as_str().unwrap() };
    service.grant(service.name, rendered["policy"].as_str().unwrap()).await;
    let variables = rendered["variables"].as_object().unwrap();
    service.submit(variables.iter().map(|(name, value)| (name.as_str(), value.as_str().unwrap()))).await;
    service
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn the_example_applies_and_its_token_lands_where_a_job_waits_for_it() {
    let cluster = Cluster::shared();
    let shell = Shell::new().envs(cluster.env("server"));
    let shell = shell.envs([("GITHUB_TOKEN", "for-widgets"), ("TF_CLI_ARGS_apply", "-auto-approve")]);
    let module = example("deploy", "module");
    shell.write("main.tf", &module.replace("gha-dispatcher/deploy/terraform", "deploy/terraform/render"));
    shell.write("pools.toml", &pool("first"));
    shell.run(example("deploy", "terraform apply"), &[("terraform", "tofu")]).await;

    let namespace = Namespace::named(&cluster, "prod").await;
    shell.run(example("deploy", "-namespace prod"), &[]).await;
    let made: Value = serde_json::from_str(&shell.run("tofu output -json dispatchers", &[]).await).unwrap();
    let job = made["prod/example/widgets"]["name"].as_str().unwrap();
    let items = namespace.api.get(&format!("var/nomad/jobs/{job}")).await["Items"].take();
    assert_eq!(items, json!({ "GITHUB_TOKEN": "for-widgets" }));
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn two_repositories_of_one_name_run_side_by_side_in_a_namespace() {
    let (workflows, namespace) = (Workflows::new().await, Namespace::new().await);
    namespace.put_variable("team/npm", json!({ "token": "for-runners" })).await;
    let config = pool("first")
        + "env.NPM = { nomad_variable = 'team/npm', key = 'token' }\nmounts = [{ volume = 'cache', path = '/cache' }]\n";
    let rendered = render(json!({
        "image": image(),
        "github_url": workflows.0.origin(),
        "host_network": true,
        "datacenters": ["dc1"],
        "region": "global",
        "node_pool": "default",
        "dispatchers": [
            { "namespace": namespace.name, "repository": "acme/app", "config": pool("first"), "files": { "notes": AWKWARD } },
            {
                "namespace": namespace.name,
                "repository": "other/app",
                "config": config,
                "readable_variables": ["unused", "team/*"],
                "host_volumes": ["cache"],
            },
        ],
    }));
    let rendered = rendered.await.unwrap();

    let mut services = Vec::new();
    for repository in ["acme/app", "other/app"] {
        // The simulator makes a repository when it is first named.
        workflows.0.url(repository);
        let service = submit(&namespace, &rendered[format!("{}/{repository}", namespace.name)]).await;
        // As in the docs, the credentials come second.
        service.put_token(&workflows.0.token()).await;
        services.push(service);
        workflows.start(repository, "first").await;
    }
    workflows.start("acme/app", "first").await;
    for service in &services {
        service.deployed(0).await;
    }
    assert_eq!(services[0].file("notes").await, AWKWARD);
    assert_eq!(services[1].file("gha-dispatcher.toml").await, config);
    assert_eq!(namespace.live_jobs().await.len(), 2 + 3);
    workflows.finish().await;
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn names_that_look_alike_stay_apart_and_the_default_config_is_valid() {
    let long = format!("{}/{}", "o".repeat(39), "n".repeat(99));
    let repositories = ["a/b.c", "a/b-c", "a-b/c", "a/b_c", &format!("{long}1"), &format!("{long}2")];
    let dispatchers = repositories.map(|repository| json!({ "namespace": "2024", "repository": repository }));
    let rendered = render(json!({ "image": "x:1", "job_name": "j".repeat(40), "dispatchers": dispatchers }));
    let rendered = rendered.await.unwrap();

    let names = rendered.as_object().unwrap().values().map(|each| each["name"].as_str().unwrap());
    let names: BTreeSet<_> = names.collect();
    assert_eq!(names.len(), repositories.len());
    let namespace = Namespace::new().await;
    for name in names {
        namespace.put_variable(&format!("nomad/jobs/{name}/dispatcher"), json!({ "fits": "yes" })).await;
    }

    let (policy, variables) = (&rendered["2024/a/b.c"]["policy"], &rendered["2024/a/b.c"]["variables"]);
    assert!(["ci/*", "cache"].iter().all(|sample| !policy.as_str().unwrap().contains(sample)), "{policy}");
    let env: BTreeMap<String, String> = serde_json::from_str(variables["env"].as_str().unwrap()).unwrap();
    let check = Setup::new(variables["config"].as_str().unwrap()).envs(env).output(&["check"]).await;
    assert!(check.status.success(), "{check:?}");
}

#[tokio::test]
#[ignore = "needs Nomad, Docker, Compose and OpenTofu"]
async fn bad_inputs_are_refused_by_name() {
    let one = |repository| json!({ "namespace": "ci", "repository": repository });
    for (dispatchers, job_name, complaint) in [
        (json!([one("a/b"), one("A/b")]), "ours", "listed twice"),
        (json!([one("https://github.com/a/b")]), "ours", "OWNER/NAME"),
        (json!([{ "namespace": "c\"i", "repository": "a/b" }]), "ours", "A namespace has only"),
        (json!([{ "namespace": "ci", "repository": "a/b", "config": "" }]), "ours", "is empty"),
        (
            json!([{ "namespace": "ci", "repository": "a/b", "host_volumes": ["\""] }]),
            "ours",
            "A readable variable",
        ),
        (json!([one("a/b")]), "gh", "The job name has"),
    ] {
        let refusal = render(json!({ "image": "x:1", "job_name": job_name, "dispatchers": dispatchers }));
        let refusal = refusal.await.unwrap_err();
        assert!(refusal.contains(complaint), "{refusal}");
    }
}
