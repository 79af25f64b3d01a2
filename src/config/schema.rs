//! The config's JSON Schema, for editors. Tests hold its keys to those that the reader takes.

use serde_json::{Map, Value, json};

/// A key, the schema of its value, and what it means.
type Key = (&'static str, Value, &'static str);

pub fn schema() -> Value {
    let mut root = table(top_level());
    root["anyOf"] = json!([{ "required": ["github", "pools"] }, { "required": ["tasks"] }]);
    root["dependencies"] = json!({ "pools": ["github"] });
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "gha-dispatcher.toml".into();
    root["definitions"] = json!({
        "secret": secret(Vec::new()),
        "value": either([text(), secret(kubernetes_sources())]),
        "container": table([container(), vec![("name", text(), "Lower-case letters, digits and dashes")]].concat()),
        "mount": requiring(&["path"], table(mount())),
        "check": requiring(&["probe"], table(check())),
    });
    root
}

fn top_level() -> Vec<Key> {
    vec![
        ("name", text(), "Tells deployments apart. Default: <namespace>-<repository>"),
        ("listen", text(), "The address of the status page, metrics and health. Default: 127.0.0.1:9470"),
        ("health_listen", text(), "An address for health and metrics alone"),
        ("github", requiring(&["url"], table(github())), "What to serve, and how to learn of jobs"),
        ("nomad", table(nomad()), "The Nomad backend. Its keys default from NOMAD_ADDR and its kin"),
        ("kubernetes", table(kubernetes()), "The Kubernetes backend. Its keys default as kubectl's do"),
        ("docker", table(docker()), "The Docker backend"),
        ("process", requiring(&["user"], table(process())), "The backend that runs commands on this host"),
        (
            "standby",
            table(vec![("lock", one_of("nomad kubernetes"), "Where the lock is")]),
            "Has copies elect a leader",
        ),
        ("limits", table(limits()), "Across all pools"),
        (
            "pools",
            named(requiring(&["labels"], table([pool(), shape()].concat()))),
            "The kinds of runner on offer",
        ),
        ("tasks", named(table([task(), shape()].concat())), "Container work, run by hand or on a schedule"),
    ]
}

fn github() -> Vec<Key> {
    let app = vec![
        ("id", either([count(), text()]), "The App ID or the Client ID"),
        ("private_key", defined("secret"), "In PEM"),
        ("installation", count(), "Default: GitHub is asked"),
    ];
    let webhook =
        vec![("listen", text(), "Serves POST /webhook"), ("secret", defined("secret"), "Signs deliveries")];
    vec![
        ("url", text(), "A repository, an organization or an enterprise, as a browser shows it"),
        ("token", defined("secret"), "Default: { env = \"GITHUB_TOKEN\" }"),
        ("app", requiring(&["id", "private_key"], table(app)), "A GitHub App, in place of a token"),
        ("watch", one_of("poll scale-set"), "How to learn of jobs"),
        ("poll_interval", text(), "Default: 2s, or 15s with a webhook"),
        (
            "webhook",
            requiring(&["listen", "secret"], table(webhook)),
            "Deliveries come first, and polling repairs",
        ),
        ("runner_group", text(), "By name"),
        ("repositories", list(text()), "Serve only these. A name may end in *"),
        ("skip_repositories", list(text()), "Serve none of these. A name may end in *"),
        ("proxy", either([text(), defined("secret")]), "Default: HTTPS_PROXY"),
        ("ca_cert", text(), "A PEM file or a directory of them, trusted beside the system's"),
    ]
}

fn nomad() -> Vec<Key> {
    vec![
        ("address", text(), "Begins with http://, https:// or unix://"),
        ("ui", text(), "Where the status page links to. Default: `address`"),
        ("namespace", text(), "Where runners run"),
        ("region", text(), "Default: NOMAD_REGION"),
        ("token", defined("secret"), "Default: NOMAD_TOKEN"),
        ("ca_cert", text(), "A PEM file, or a directory of them"),
        ("client_cert", text(), "A PEM file"),
        ("client_key", text(), "A PEM file"),
        ("tls_server_name", text(), "The name that Nomad's certificate has"),
        ("skip_verify", switch(), "Trust any certificate"),
        ("mhz_per_core", count(), "Turns cores into Nomad's unit. Default: 2000"),
    ]
}

fn kubernetes() -> Vec<Key> {
    vec![
        ("namespace", text(), "Where runners run"),
        ("kubeconfig", text(), "Default: KUBECONFIG, ~/.kube/config, or the pod's service account"),
        ("context", text(), "Default: the current one"),
    ]
}

fn docker() -> Vec<Key> {
    vec![
        ("host", text(), "unix://PATH or tcp://HOST:PORT. Default: DOCKER_HOST"),
        ("cert_path", text(), "A directory with ca.pem, cert.pem and key.pem"),
        ("network", text(), "An existing network for runners to join"),
    ]
}

fn process() -> Vec<Key> {
    vec![
        ("user", account(), "The account that runners run as"),
        ("directory", text(), "Holds a directory for each runner"),
        ("runner_dir", text(), "Copied into each runner's directory"),
    ]
}

fn limits() -> Vec<Key> {
    vec![
        ("runners", count(), "The most runners at once"),
        ("cpu", cpu(), "In all"),
        ("memory", text(), "In all"),
        ("gpus", count(), "In all"),
        ("per_repository", count(), "The most runners for one repository"),
        ("repositories", named(count()), "The same, by OWNER/NAME"),
    ]
}

fn pool() -> Vec<Key> {
    let choice = vec![
        ("default", switch(), "Picked when a job asks for none of its group"),
        ("max", count(), "The most runners with this pick"),
    ];
    vec![
        ("labels", list(text()), "What its runners carry. A label may end in *"),
        ("require", list(text()), "Carried too, and a job must ask for each"),
        (
            "choices",
            named(named(table([choice, shape()].concat()))),
            "Groups of labels that change the runner",
        ),
        ("max", count(), "The most runners at once. Default: 50"),
        ("start_timeout", text(), "From placement until the runner is online. Default: 10m"),
        ("idle_timeout", text(), "How long a runner that no job needs is kept. Default: 30s"),
        ("public", switch(), "Accepts that anyone's pull request can run here"),
        (
            "warm",
            either([count(), text(), table(warm())]),
            "Idle runners to keep: a count, a share, or a schedule",
        ),
        ("ahead", switch(), "Starts runners for a run's next jobs before they are queued"),
        ("priority", json!({ "type": "integer" }), "The higher goes first"),
        ("reserve", count(), "Runners' worth of [limits] that no other pool may take"),
        ("fallback", text(), "The pool for its jobs while its runners find no place"),
        ("fallback_after", text(), "How long a runner waits for a place. Default: 1m"),
        ("fallback_for", text(), "How long launches then go straight to the other pool. Default: 5m"),
    ]
}

fn task() -> Vec<Key> {
    let of_checkout = container().into_iter().filter(|(key, ..)| !["command", "args"].contains(key));
    let git = vec![
        ("url", text(), "As `git clone` takes it"),
        ("ref", text(), "A branch, a tag or a commit's full id. Default: the default branch"),
        ("token", defined("secret"), "The password for an https:// address"),
        ("username", text(), "Default: x-access-token"),
    ];
    vec![
        ("timeout", text(), "For the whole run, waits and retries included. Default: none"),
        ("retries", count(), "Further attempts, for each completion. Default: 0"),
        ("retry", one_of("afresh in-place"), "With new containers, or the same. Default: afresh"),
        ("completions", count(), "How many numbered copies must succeed. Default: 1"),
        ("parallelism", count(), "How many of them run at once, on Kubernetes. Default: all"),
        ("overlap", one_of("forbid allow replace"), "While an earlier run has not ended. Default: forbid"),
        ("keep", text(), "How long a run stays after its end, for its logs. Default: 24h"),
        ("schedule", text(), "A cron expression, such as \"0 3 * * *\""),
        ("time_zone", text(), "Of the schedule. Default: UTC"),
        ("suspend", switch(), "The schedule starts no run"),
        (
            "git",
            requiring(&["url"], table(git.into_iter().chain(of_checkout).collect())),
            "A repository to check out first",
        ),
    ]
}

fn warm() -> Vec<Key> {
    let level = vec![("count", count(), "Idle runners"), ("share", text(), "A percentage, such as \"20%\"")];
    let period = vec![
        ("days", text(), "Such as \"mon-fri\" or \"sat, sun\""),
        ("from", text(), "Such as \"08:00\""),
        ("until", text(), "Such as \"17:30\""),
    ];
    let schedule = vec![
        ("time_zone", text(), "Such as \"Europe/Prague\" or \"UTC\""),
        ("schedule", list(table([period, level.clone()].concat())), "Periods with a level of their own"),
    ];
    [level, schedule].concat()
}

/// What a pool, a choice and a task can all set.
fn shape() -> Vec<Key> {
    let fields = |names: &'static str| table(names.split(' ').map(|name| (name, text(), "")).collect());
    let whole = vec![
        ("backend", one_of("nomad kubernetes docker process"), "Needed only when several are configured"),
        ("jobspec", text(), "A template of your own, relative to this file"),
        ("vars", json!({ "type": "object" }), "Values for `image` and the jobspec"),
        ("docker", either([switch(), defined("container")]), "A Docker daemon for each runner"),
        ("init", list(defined("container")), "Run to their end, in order, before the runner"),
        ("sidecars", list(defined("container")), "Run beside the runner"),
        ("driver", one_of("docker exec raw_exec"), "Nomad's task driver"),
        ("host_network", switch(), "Use the host's network"),
        ("sysctls", named(text()), "Kernel parameters"),
        ("fs_group", count(), "The group that owns the volumes"),
        ("gpu_vendor", text(), "Whose GPUs `gpus` counts"),
        (
            "architecture",
            one_of("amd64 x64 x86_64 arm64 aarch64 arm ppc64le riscv64 s390x"),
            "Of the machine",
        ),
        ("datacenters", list(text()), "Nomad's datacenters"),
        ("node_pool", text(), "Nomad's node pool"),
        ("class", text(), "Nomad's node class"),
        (
            "constraints",
            list(requiring(&["attribute"], fields("attribute operator value"))),
            "Nomad's constraints",
        ),
        ("node_selector", named(text()), "Kubernetes' node labels"),
        ("tolerations", list(fields("key operator value effect")), "Kubernetes' tolerations"),
    ];
    [whole, container()].concat()
}

fn container() -> Vec<Key> {
    let login = vec![("username", text(), ""), ("password", defined("secret"), "")];
    let file = vec![("content", defined("value"), "Text or a secret"), ("mode", text(), "Default: \"0644\"")];
    let sources =
        [vec![("nomad_variable", text(), "A Nomad variable's path")], kubernetes_sources()].concat();
    vec![
        ("image", text(), "May use {{vars.NAME}}. A runner's default is GitHub's image"),
        ("pull", one_of("if-missing always never"), "When to pull the image"),
        (
            "registry_auth",
            requiring(&["username", "password"], table(login)),
            "A login for the image's registry",
        ),
        ("command", list(text()), "Replaces the image's entry point"),
        ("args", list(text()), "Arguments of the command"),
        ("working_dir", text(), "Default: the image's"),
        ("user", account(), "Default: the image's"),
        ("group", account(), "Default: the image's"),
        ("privileged", switch(), "Gives the container the run of its host"),
        ("read_only_root", switch(), "Only mounts can be written"),
        ("cpu", cpu(), "Cores, or on Nomad a speed such as \"12000 MHz\""),
        ("memory", text(), "Such as \"8 GiB\""),
        ("gpus", count(), "How many"),
        ("env", named(defined("value")), "Environment variables: text or secrets"),
        ("env_from", list(table(sources)), "Every item of each becomes an environment variable"),
        ("files", named(requiring(&["content"], table(file))), "By their path in the container"),
        ("mounts", list(defined("mount")), "With no source, a mount is scratch space"),
        ("checks", list(defined("check")), "Health checks"),
    ]
}

fn mount() -> Vec<Key> {
    let keys = vec![
        ("path", text(), "In the container"),
        ("shared", text(), "Scratch space, common to the containers that give this name"),
        ("host", text(), "A path on the host"),
        ("volume", text(), "A Nomad host volume, a persistent volume claim or a Docker volume"),
        ("sub_path", text(), "A part of the source"),
        ("read_only", switch(), ""),
    ];
    [keys, kubernetes_sources()].concat()
}

fn check() -> Vec<Key> {
    let http =
        table(vec![("port", count(), ""), ("path", text(), "Default: /"), ("headers", named(text()), "")]);
    let http = requiring(&["port"], http);
    let probe = vec![
        ("exec", list(text()), "A command"),
        ("tcp", count(), "A port"),
        ("http", http.clone(), ""),
        ("https", http, ""),
    ];
    vec![
        ("probe", table(probe), "One kind of probe"),
        ("delay", text(), "Before the first probe"),
        ("interval", text(), "Default: 10s"),
        ("timeout", text(), "Default: 1s"),
        ("retries", count(), "Failures in a row that make the check fail. Default: 1"),
        ("teardown", switch(), "Whether failing ends the container"),
    ]
}

fn secret(more: Vec<Key>) -> Value {
    let keys = vec![
        ("env", text(), "A variable of the dispatcher's environment"),
        ("file", text(), "Relative to the config"),
        ("nomad_variable", text(), "A Nomad variable's path. It needs `key`"),
        ("key", text(), "Which item"),
    ];
    table([keys, more].concat())
}

fn kubernetes_sources() -> Vec<Key> {
    vec![("kubernetes_secret", text(), "A Secret's name"), ("config_map", text(), "A ConfigMap's name")]
}

fn table(keys: Vec<Key>) -> Value {
    let described = keys.into_iter().map(|(name, mut value, meaning)| {
        if !meaning.is_empty() {
            value["description"] = meaning.into();
        }
        (name.into(), value)
    });
    json!({ "type": "object", "properties": Map::from_iter(described), "additionalProperties": false })
}

fn requiring(keys: &[&str], mut table: Value) -> Value {
    table["required"] = keys.into();
    table
}

/// A table whose keys are of the user's choosing.
fn named(value: Value) -> Value {
    json!({ "type": "object", "additionalProperties": value })
}

fn list(item: Value) -> Value {
    json!({ "type": "array", "items": item })
}

fn defined(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

fn either<const COUNT: usize>(forms: [Value; COUNT]) -> Value {
    json!({ "anyOf": forms[..] })
}

fn one_of(words: &str) -> Value {
    json!({ "enum": Value::from_iter(words.split(' ')) })
}

fn text() -> Value {
    json!({ "type": "string" })
}

fn switch() -> Value {
    json!({ "type": "boolean" })
}

fn count() -> Value {
    json!({ "type": "integer", "minimum": 0 })
}

fn cpu() -> Value {
    json!({ "type": ["number", "string"] })
}

fn account() -> Value {
    either([count(), text()])
}
