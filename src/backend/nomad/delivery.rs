//! Gets a container's environment, files and registry password to its task, by way of the job's
//! own variable.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{VARIABLE_PREFIX, plumbing::set_default};
use crate::{
    jobspec::Format,
    model::{Account, Container, Delivery, Target, Workload},
};

const MAX_VARIABLE_BYTES: usize = 65_536;
const SECRET_BLOCK: &str = "gha_dispatcher";

/// A job's variable, as it is being filled.
pub struct Variable {
    path: String,
    items: BTreeMap<String, String>,
    /// Only a `secret` block gets a password to the driver without showing it to the task. It reads
    /// every item as a line of an env file, which most values do not survive unless they are JSON.
    holds_json: bool,
}

impl Variable {
    pub fn new(job: &str, workload: &Workload) -> Self {
        let holds_json = workload.containers().any(|container| container.registry_auth.is_some());
        Self { path: format!("{VARIABLE_PREFIX}{job}"), items: BTreeMap::new(), holds_json }
    }

    pub fn into_items(self) -> Result<BTreeMap<String, String>> {
        let size: usize = self.items.iter().map(|(key, value)| key.len() + value.len()).sum();
        ensure!(
            size <= MAX_VARIABLE_BYTES,
            "the secrets take {size} bytes, and a Nomad variable holds 64 KiB"
        );
        Ok(self.items)
    }

    pub fn deliver(&mut self, task: &mut Value, container: &Container, secrets: &[Delivery]) {
        let (mut env, mut files) = (String::new(), Vec::new());
        for (name, text) in container.plain_env() {
            if is_expanded(text) {
                env += &self.env_line(container, name, text);
            } else {
                set_default(&mut task["Env"][name], text.into());
            }
        }
        for Delivery { target, value, .. } in
            secrets.iter().filter(|secret| secret.container == container.name)
        {
            match target {
                Target::Env(name) => env += &self.env_line(container, name, value.expose_secret()),
                Target::File { path, mode } => {
                    let action = self.store(format!("file/{}", self.items.len()), value.expose_secret());
                    files.push((path, *mode, self.reading(&format!("[[ {action} ]]"))));
                }
                Target::RegistryPassword => self.log_in(task, container, value.expose_secret()),
            }
        }
        for (path, file) in &container.files {
            let encoded = file.content.text().map(|text| BASE64_STANDARD.encode(text));
            files.extend(
                encoded.map(|encoded| (path, file.mode, format!(r#"[[ base64Decode "{encoded}" ]]"#))),
            );
        }

        if !env.is_empty() {
            let mut template = template("secrets/gha-dispatcher.env", 0o600, self.reading(&env));
            template["Envvars"] = json!(true);
            push(&mut task["Templates"], template);
        }
        for (index, (path, mode, data)) in files.into_iter().enumerate() {
            let source = format!("secrets/gha-dispatcher-file-{index}");
            let mut template = template(&source, mode, data);
            for (key, account) in [("Uid", &container.user), ("Gid", &container.group)] {
                if let Some(Account::Id(id)) = account {
                    template[key] = json!(id);
                }
            }
            push(&mut task["Templates"], template);
            let target = Format::NomadHcl.shield(path);
            push(
                &mut task["Config"]["mount"],
                json!({ "type": "bind", "source": source, "target": target, "readonly": true }),
            );
        }
    }

    fn env_line(&mut self, container: &Container, name: &str, value: &str) -> String {
        let key = if container.is_main() { name.into() } else { format!("env/{}/{name}", self.items.len()) };
        // Only as JSON does a value keep its `#`, quotes and newlines.
        format!("{name}=[[ {} | toJSON ]]\n", self.store(key, value))
    }

    fn log_in(&mut self, task: &mut Value, container: &Container, password: &str) {
        let key = format!("gha_dispatcher_password_{}", self.items.len());
        let username = container.registry_auth.as_ref().map(|auth| Format::NomadHcl.shield(&auth.username));
        let reference = format!("${{secret.{SECRET_BLOCK}.{key}}}");
        task["Config"]["auth"] = json!([{ "username": username, "password": reference }]);
        push(&mut task["Secrets"], json!({ "Name": SECRET_BLOCK, "Provider": "nomad", "Path": self.path }));
        self.store(key, password);
    }

    /// Adds an item, and returns the template pipeline that reads it back.
    fn store(&mut self, key: String, value: &str) -> String {
        let item = format!("(index . {}).Value", json!(key));
        let (stored, pipeline) = match self.holds_json {
            true => (json!(value).to_string(), format!("{item} | parseJSON")),
            false => (value.into(), item),
        };
        self.items.insert(key, stored);
        pipeline
    }

    /// Unguarded, a template hangs its task when a client restarts after the variable is gone.
    fn reading(&self, body: &str) -> String {
        let path = &self.path;
        format!(r#"[[ if nomadVarExists "{path}" ]][[ with nomadVar "{path}" ]]{body}[[ end ]][[ end ]]"#)
    }
}

/// Whether a client would change `text` in an `env` block. Nothing can be escaped there, so such
/// values travel with the secrets.
pub fn is_expanded(text: &str) -> bool {
    text.contains("${")
}

fn template(destination: &str, mode: u32, data: String) -> Value {
    json!({
        "DestPath": destination,
        "EmbeddedTmpl": data,
        "LeftDelim": "[[",
        "RightDelim": "]]",
        "Perms": format!("{mode:04o}"),
        // The default restarts the task when the variable changes, whatever its restart policy says.
        "ChangeMode": "noop",
    })
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        unset => *unset = json!([item]),
    }
}
