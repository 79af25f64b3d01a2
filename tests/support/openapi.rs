//! Checks recorded exchanges against GitHub's OpenAPI description, which is not part of this repository.

use std::collections::HashMap;
use std::path::Path;

use gha_dispatcher::sim::Exchange;
use jsonschema::Validator;
use serde_json::{Value, json};

const DESCRIPTION: &str = "../shared/github/rest.openapi.json";

/// Any operation can answer with these, though few list them.
const COMMON_STATUSES: [u16; 11] = [301, 304, 307, 400, 401, 403, 404, 429, 500, 502, 503];

pub struct OpenApi {
    description: Value,
    validators: HashMap<String, Validator>,
}

impl OpenApi {
    /// `None`, with a note on standard error, if the description is not there.
    pub fn load() -> Option<Self> {
        let Ok(text) = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(DESCRIPTION)) else {
            eprintln!("Not checked against GitHub's OpenAPI description: {DESCRIPTION} is absent.");
            return None;
        };
        let mut description = serde_json::from_slice(&text).expect("the description is JSON");
        allow_nulls(&mut description);
        Some(Self { description, validators: HashMap::new() })
    }

    /// Panics with a list of every way in which requests or replies depart from the description.
    pub fn assert_conforms(&mut self, exchanges: &[Exchange]) {
        assert!(!exchanges.is_empty(), "no exchange was recorded: set `log: Log::Exchanges`");
        let faults = self.check(exchanges);
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }

    /// Skips the scale set protocol, which GitHub does not describe.
    pub fn check(&mut self, exchanges: &[Exchange]) -> Vec<String> {
        let mut faults = Vec::new();
        for exchange in exchanges {
            let Exchange { method, path, .. } = exchange;
            if path.starts_with("/_services/") || path == "/api/v3/actions/runner-registration" {
                continue;
            }
            faults.extend(self.check_one(exchange).iter().map(|fault| format!("{method} {path}: {fault}")));
        }
        faults
    }

    fn check_one(&mut self, exchange: &Exchange) -> Vec<String> {
        let Some((operation, in_path)) = self.operation(exchange) else {
            return vec!["no such operation".into()];
        };
        let mut faults = Vec::new();
        for (place, values) in [("path", &in_path), ("query", &exchange.query)] {
            for (name, value) in values {
                faults.extend(self.check_parameter(&operation, place, name, value));
            }
        }
        let request = &operation["requestBody"];
        if !exchange.request_body.is_empty() || request["required"] == true {
            faults.extend(self.check_body("request", request, &exchange.request_body));
        }
        if let Some(status) = exchange.status {
            match operation["responses"].get(status.to_string()) {
                Some(reply) => faults.extend(self.check_body("reply", reply, &exchange.reply_body)),
                None if COMMON_STATUSES.contains(&status) => {}
                None => faults.push(format!("status {status} is not described")),
            }
        }
        faults
    }

    /// The operation whose path fits with the fewest parameters, and their values.
    fn operation(&self, exchange: &Exchange) -> Option<(Value, Vec<(String, String)>)> {
        let mut segments: Vec<_> = exchange.path.strip_prefix("/api/v3")?.split('/').collect();
        // `Link` headers and redirects use this form, which the description leaves out.
        if let ["", "repositories", id, ..] = segments[..] {
            segments.splice(1..2, ["repos", id]);
        }
        let fitting = self.description["paths"].as_object()?.iter().filter_map(|(template, operations)| {
            let template: Vec<_> = template.split('/').collect();
            let mut parameters = Vec::new();
            for (expected, &actual) in template.iter().zip(&segments) {
                match expected.strip_prefix('{') {
                    Some(name) => parameters.push((name.trim_end_matches('}').into(), actual.into())),
                    None if *expected == actual => {}
                    None => return None,
                }
            }
            let operation = operations.get(exchange.method.to_lowercase())?;
            (template.len() == segments.len()).then(|| (operation.clone(), parameters))
        });
        fitting.min_by_key(|(_, parameters)| parameters.len())
    }

    fn check_parameter(&mut self, operation: &Value, place: &str, name: &str, text: &str) -> Vec<String> {
        let mut parameters =
            operation["parameters"].as_array().into_iter().flatten().map(|one| self.resolve(one));
        let Some(parameter) =
            parameters.find(|parameter| parameter["in"] == place && parameter["name"] == name)
        else {
            return vec![format!("no {place} parameter `{name}`")];
        };
        let schema = parameter["schema"].clone();
        let typed = serde_json::from_str(text).ok().filter(|_| schema["type"] != "string");
        self.validate(name, &schema, &typed.unwrap_or_else(|| text.into()))
    }

    fn check_body(&mut self, what: &str, described: &Value, body: &str) -> Vec<String> {
        let schema = self.resolve(described)["content"]["application/json"]["schema"].clone();
        match serde_json::from_str(body) {
            _ if schema.is_null() && body.is_empty() => Vec::new(),
            _ if schema.is_null() => vec![format!("the {what} should have no body")],
            Ok(body) => self.validate(what, &schema, &body),
            Err(error) => vec![format!("the {what} is not JSON: {error}")],
        }
    }

    fn validate(&mut self, what: &str, schema: &Value, value: &Value) -> Vec<String> {
        let validator = self.validators.entry(schema.to_string()).or_insert_with(|| {
            let schemas = &self.description["components"]["schemas"];
            let root = json!({ "allOf": [schema], "components": { "schemas": schemas } });
            jsonschema::draft4::new(&root).expect("the description's schemas are valid")
        });
        validator
            .iter_errors(value)
            .map(|error| format!("{what}{}: {}", error.instance_path(), error.masked()))
            .collect()
    }

    fn resolve<'a>(&'a self, node: &'a Value) -> &'a Value {
        node["$ref"].as_str().and_then(|target| self.description.pointer(&target[1..])).unwrap_or(node)
    }
}

/// Rewrites OpenAPI 3.0's `nullable` as JSON Schema has it.
fn allow_nulls(node: &mut Value) {
    match node {
        Value::Array(items) => items.iter_mut().for_each(allow_nulls),
        Value::Object(fields) => {
            fields.values_mut().for_each(allow_nulls);
            if fields.remove("nullable") == Some(Value::Bool(true)) {
                *node = json!({ "anyOf": [{ "type": "null" }, node.take()] });
            }
        }
        _ => {}
    }
}
