//! Escaping: text stays text in each kind of document.

use std::fmt::Write;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    NomadHcl,
    KubernetesYaml,
    /// YAML that nothing expands after it is parsed.
    Yaml,
}

impl Format {
    /// `text` as it must stand between double quotes. This is what `{{name}}` writes.
    pub fn escape(self, text: &str) -> String {
        let mut escaped = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            // HCL's own `$${` goes wrong after another `$`, and when the brace is the template's.
            let may_open_hcl = self == Self::NomadHcl
                && matches!(character, '$' | '%')
                && text[at + 1..].chars().next().is_none_or(|next| matches!(next, '{' | '$' | '%'));
            let ends_yaml_line_or_file =
                matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
            match character {
                '"' | '\\' => escaped.extend(['\\', character]),
                '\n' => escaped.push_str("\\n"),
                _ if may_open_hcl || ends_yaml_line_or_file || character.is_control() => {
                    write!(escaped, "\\u{:04x}", u32::from(character)).expect("a String takes any write");
                }
                _ => escaped.push(character),
            }
        }
        escaped
    }

    /// `value` as the document's parser must read it. JSON's syntax is valid in HCL and in YAML.
    pub fn literal(self, value: &Value) -> String {
        self.write(value, &str::to_owned)
    }

    /// Like [`literal`](Self::literal), for the places that the backend expands once more when it
    /// starts a container: a Nomad task's `config`, and a Kubernetes command, argument or variable.
    pub fn verbatim(self, value: &Value) -> String {
        self.write(value, &|text| self.shield(text))
    }

    /// `text` in the form that the backend's second expansion turns back into `text`.
    pub fn shield(self, text: &str) -> String {
        match self {
            Self::NomadHcl if text.contains("${") || text.contains("%{") => {
                text.replace('$', "${\"$\"}").replace('%', "${\"%\"}")
            }
            Self::KubernetesYaml => text.replace('$', "$$"),
            Self::NomadHcl | Self::Yaml => text.into(),
        }
    }

    fn write(self, value: &Value, prepare: &dyn Fn(&str) -> String) -> String {
        let quote = |text: &str| format!("\"{}\"", self.escape(text));
        match value {
            Value::String(text) => quote(&prepare(text)),
            Value::Array(items) => {
                let items: Vec<String> = items.iter().map(|item| self.write(item, prepare)).collect();
                format!("[{}]", items.join(", "))
            }
            Value::Object(entries) => {
                let entry =
                    |(key, value): (&String, _)| format!("{}: {}", quote(key), self.write(value, prepare));
                format!("{{{}}}", entries.iter().map(entry).collect::<Vec<_>>().join(", "))
            }
            plain => plain.to_string(),
        }
    }
}
