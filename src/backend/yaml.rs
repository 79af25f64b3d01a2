//! Jobspecs in YAML.

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;

/// Reads YAML whose further documents, if any, each amend the first.
pub fn parse(jobspec: &str) -> Result<Value> {
    let budget = serde_saphyr::budget! { max_depth: MAX_DEPTH };
    // As kubectl reads it, `0644` is a file mode. Unlike there, `no` and `on` stay text.
    let options =
        serde_saphyr::options! { budget: budget, legacy_octal_numbers: true, strict_booleans: true };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(jobspec, options)
        .map_err(|error| anyhow!("this is not YAML: {error}"))?;
    let mut whole = Value::Null;
    for amendment in documents {
        amend(&mut whole, amendment);
    }
    Ok(whole)
}

/// Maps merge, `null` removes, a list of maps merges by [`identity`], and all else replaces.
fn amend(base: &mut Value, amendment: Value) {
    match amendment {
        Value::Object(entries) => {
            let mut fields = if let Value::Object(fields) = base.take() { fields } else { Map::new() };
            for (key, value) in entries {
                match value {
                    Value::Null => drop(fields.remove(&key)),
                    value => amend(fields.entry(key).or_insert(Value::Null), value),
                }
            }
            *base = fields.into();
        }
        Value::Array(items) if items.first().is_some_and(Value::is_object) => {
            let mut list = if let Value::Array(list) = base.take() { list } else { Vec::new() };
            let earlier = list.len();
            for item in items {
                let same = |old: &Value| identity(old).is_some() && identity(old) == identity(&item);
                let at = list[..earlier].iter().position(same).unwrap_or_else(|| {
                    list.push(Value::Null);
                    list.len() - 1
                });
                amend(&mut list[at], item);
            }
            *base = list.into();
        }
        plain => *base = plain,
    }
}

/// What tells the items of a list apart. One volume may be mounted at several paths.
fn identity(item: &Value) -> Option<&Value> {
    item.get("mountPath").or(item.get("name"))
}
