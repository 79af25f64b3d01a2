//! `[kubernetes]`, which defaults as `kubectl` does.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{Environment, Error, names::is_dns_label, table::Table};

const POD_NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Clone, Debug, PartialEq)]
pub struct Kubernetes {
    pub namespace: String,
    /// Of two files that set a thing, the first wins. With none, a pod uses its service account.
    pub kubeconfigs: Vec<PathBuf>,
    /// Absent for the kubeconfig's current one.
    pub context: Option<String>,
}

#[derive(Deserialize)]
struct Keys {
    namespace: Option<String>,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
}

impl Kubernetes {
    pub(super) fn read(mut table: Table, environment: &Environment) -> Result<Self, Error> {
        let Keys { namespace, kubeconfig, context } = table.fields()?;
        table.finish()?;
        let kubeconfigs = match kubeconfig {
            Some(path) => vec![table.source.directory().join(path)],
            None => default_kubeconfigs(environment),
        };
        let namespace = match namespace {
            Some(namespace) => namespace,
            None => namespace_of_context(&kubeconfigs, context.as_deref())
                .map_err(|problem| {
                    table.error("kubeconfig", problem).with_fix("mend it, or set `namespace`")
                })?
                .or_else(|| namespace_of_pod(environment))
                .unwrap_or_else(|| "default".into()),
        };
        if !is_dns_label(&namespace, 63) {
            let error = table.error("namespace", format!("{namespace:?} cannot name a namespace"));
            return Err(error
                .with_fix("use up to 63 lower-case letters, digits and dashes, with no dash at either end"));
        }
        Ok(Self { namespace, kubeconfigs, context })
    }
}

fn default_kubeconfigs(environment: &Environment) -> Vec<PathBuf> {
    let paths: Vec<PathBuf> = match environment.setting("KUBECONFIG") {
        Some(list) => std::env::split_paths(list).collect(),
        None => {
            environment.setting("HOME").map(|home| Path::new(home).join(".kube/config")).into_iter().collect()
        }
    };
    paths.into_iter().filter(|path| path.exists()).collect()
}

/// The part of a kubeconfig that holds no credential.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Contexts {
    current_context: Option<String>,
    contexts: Option<Vec<NamedContext>>,
}

#[derive(Deserialize)]
struct NamedContext {
    name: String,
    context: Option<Context>,
}

#[derive(Deserialize)]
struct Context {
    namespace: Option<String>,
}

/// A file or context that is missing is no mistake yet: a config can be checked far from its cluster.
fn namespace_of_context(paths: &[PathBuf], named: Option<&str>) -> Result<Option<String>, String> {
    let files = paths.iter().map(|path| read_contexts(path)).collect::<Result<Vec<_>, _>>()?;
    let current =
        files.iter().filter_map(|file| file.current_context.as_deref()).find(|name| !name.is_empty());
    let mut contexts = files.iter().flat_map(|file| file.contexts.iter().flatten());
    let chosen = contexts.find(|context| Some(context.name.as_str()) == named.or(current));
    Ok(chosen.and_then(|chosen| chosen.context.as_ref()?.namespace.clone()).filter(|name| !name.is_empty()))
}

fn read_contexts(path: &Path) -> Result<Contexts, String> {
    match std::fs::read_to_string(path) {
        Ok(text) => serde_saphyr::from_str::<Option<Contexts>>(&text)
            .map(Option::unwrap_or_default)
            .map_err(|error| Kubernetes::unreadable(path, &error)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Contexts::default()),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

impl Kubernetes {
    /// Says where a kubeconfig is wrong. The parser's own message would quote its credentials.
    pub fn unreadable(path: &Path, error: &serde_saphyr::Error) -> String {
        let line = error.location().map(|at| format!(", from line {}", at.line())).unwrap_or_default();
        format!("{} is not a valid kubeconfig{line}", path.display())
    }
}

fn namespace_of_pod(environment: &Environment) -> Option<String> {
    environment.setting("KUBERNETES_SERVICE_HOST")?;
    let named = environment.setting("POD_NAMESPACE").map(String::from);
    named.or_else(|| Some(std::fs::read_to_string(POD_NAMESPACE_FILE).ok()?.trim().into()))
}

#[cfg(test)]
mod tests {
    use crate::{config::Config, model::Owner};

    const CONTEXTS: &str = "current-context: a
contexts:
- { name: a, context: { cluster: c, namespace: of-a } }
- { name: b, context: { cluster: c, namespace: of-b } }
- { name: bare, context: { cluster: c } }";

    /// `variables` may name files in the directory that `@` stands for.
    fn load(keys: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join(".kube")).unwrap();
        for (name, text) in [
            (".kube/config", CONTEXTS),
            ("switch", "current-context: b\ncontexts: null"),
            ("empty", ""),
            ("broken", "users:\n- user: { token: s3cret-token\ncontexts: ["),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let text = format!(
            "[github]\nurl = 'https://github.com/o/r'\n[pools.a]\nlabels = ['a']\n[kubernetes]\n{keys}"
        );
        let place = directory.path().to_str().unwrap();
        let environment = variables.iter().map(|(name, value)| (*name, value.replace('@', place))).collect();
        Config::parse(&text, &directory.path().join("ci.toml"), environment)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_namespace_defaults_as_kubectls_does() {
        let home = ("HOME", "@");
        let pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("POD_NAMESPACE", "of-pod"), home];
        for (keys, variables, namespace) in [
            ("", &[][..], "default"),
            ("", &[home], "of-a"),
            ("context = 'b'", &[home], "of-b"),
            ("context = 'bare'", &[home], "default"),
            ("", &[("KUBECONFIG", "@/absent:@/empty:@/switch:@/.kube/config")], "of-b"),
            ("kubeconfig = '.kube/config'", &[("KUBECONFIG", "@/switch")], "of-a"),
            ("", &pod[..2], "of-pod"),
            ("", &pod, "of-a"),
            ("context = 'bare'", &pod, "of-pod"),
            ("namespace = 'set'\nkubeconfig = 'broken'", &pod, "set"),
        ] {
            assert_eq!(load(keys, variables).unwrap().kubernetes.unwrap().namespace, namespace, "{keys}");
        }
    }

    #[test]
    fn the_namespace_enters_the_name_and_the_owner() {
        let config = load("namespace = 'ci'", &[]).unwrap();
        assert_eq!(&*config.name, "ci-r");
        assert_eq!(config.owner, Owner::new("ci-r", "https://github.com/o/r", "ci"));
    }

    #[test]
    fn a_broken_kubeconfig_is_named_and_never_quoted() {
        let error = load("kubeconfig = 'broken'", &[]).unwrap_err();
        assert!(error.contains("broken is not a valid kubeconfig, from line"), "{error}");
        assert!(!error.contains("s3cret"), "{error}");
    }

    #[test]
    fn a_namespace_is_a_dns_label() {
        for name in ["a/../b", "ci-", "-ci", "CI", ""] {
            let error = load(&format!("namespace = '{name}'"), &[]).unwrap_err();
            assert!(error.contains("cannot name a namespace"), "{error}");
        }
    }
}
