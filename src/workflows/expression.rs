//! Evaluates expressions as far as a checkout allows.
//!
//! Each gives all the values that it can have. What only a run can tell stays as it was written, as
//! the text `${{ … }}`, and is called open.

use std::cell::Cell;

use serde_json::{Map, Value};

use super::syntax::{self, Expression, Form, Piece};

/// An expression with more values than this, or with a longer one, stays open.
const MAX_VALUES: usize = 64;
const MAX_TEXT_BYTES: usize = 16 << 10;
/// To copy this much takes about as long as to evaluate a term.
const BYTES_A_STEP: usize = 256;

/// What an expression can see.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub inputs: &'a Value,
    /// One leg, whose values may be expressions themselves.
    pub matrix: &'a Value,
    /// How many steps may yet be taken. After that, all stays open.
    pub fuel: &'a Cell<usize>,
}

pub fn is_open(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains("${{"))
}

pub fn open(source: &str) -> Value {
    format!("${{{{ {source} }}}}").into()
}

/// A value as it reads inside a string.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        // As a float, so that 3.0 reads as 3.
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Bool(truth) => truth.to_string(),
        Value::Array(_) => "Array".into(),
        Value::Object(_) => "Object".into(),
    }
}

/// GitHub's keys ignore case.
pub fn get<'a>(map: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    map.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
}

/// Roughly the bytes that a copy of `value` takes.
pub fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(map) => map.iter().map(|(key, value)| key.len() + weight(value)).sum(),
            _ => 0,
        }
}

/// Every way to take one item from each list, unless there are more than `limit`.
pub fn product<T: Clone>(lists: impl IntoIterator<Item = Vec<T>>, limit: usize) -> Option<Vec<Vec<T>>> {
    lists.into_iter().try_fold(vec![Vec::new()], |mut ways, list| {
        if let [only] = &list[..] {
            ways.iter_mut().for_each(|way| way.push(only.clone()));
            return Some(ways);
        }
        let longer = ways
            .iter()
            .flat_map(|way| list.iter().map(|item| [&way[..], std::slice::from_ref(item)].concat()));
        (ways.len() * list.len() <= limit).then(|| longer.collect())
    })
}

impl Scope<'_> {
    /// Takes the fuel for one step that handles so many bytes. Nothing, if that was the last.
    pub fn spend(&self, bytes: usize) -> Option<()> {
        self.fuel.set(self.fuel.get().saturating_sub(1 + bytes / BYTES_A_STEP));
        (self.fuel.get() > 0).then_some(())
    }

    /// What a workflow's value can come to. Only a string changes.
    pub fn expand(&self, value: &Value) -> Vec<Value> {
        let template = self.spend(weight(value)).and(value.as_str()).filter(|_| is_open(value));
        let Some(template) = template else { return vec![value.clone()] };
        let values = |piece: &Piece| match piece {
            Piece::Text(text) => vec![(*text).into()],
            Piece::Expression(source) => {
                syntax::parse(source).map_or_else(|| vec![open(source)], |whole| self.evaluate(&whole))
            }
        };
        match &syntax::pieces(template.trim())[..] {
            [only] => values(only),
            pieces => self
                .ways(pieces.iter().map(values).collect(), MAX_VALUES)
                .and_then(|ways| ways.iter().map(|way| concatenate(way.iter().map(text))).collect())
                .unwrap_or_else(|| vec![value.clone()]),
        }
    }

    /// As [`product`], and nothing if the fuel would not last.
    pub fn ways(&self, lists: Vec<Vec<Value>>, limit: usize) -> Option<Vec<Vec<Value>>> {
        let count = lists.iter().map(Vec::len).fold(1, usize::saturating_mul).min(limit);
        let heaviest: usize = lists.iter().filter_map(|list| list.iter().map(weight).max()).sum();
        self.spend(count * heaviest)?;
        product(lists, limit)
    }

    fn evaluate(&self, expression: &Expression) -> Vec<Value> {
        let values = (self.fuel.get() > 0).then(|| self.try_evaluate(expression)).flatten();
        let values = values.filter(|all| self.spend(all.iter().map(weight).sum()).is_some());
        let mut distinct = Vec::new();
        for value in
            values.filter(|all| all.len() <= MAX_VALUES).unwrap_or_else(|| vec![open(expression.source)])
        {
            if !distinct.contains(&value) {
                distinct.push(value);
            }
        }
        distinct
    }

    fn try_evaluate(&self, expression: &Expression) -> Option<Vec<Value>> {
        let ways = |parts: &[&Expression]| {
            self.ways(parts.iter().map(|part| self.evaluate(part)).collect(), MAX_VALUES)
        };
        match &expression.form {
            Form::Literal(value) => Some(vec![value.clone()]),
            Form::Context(name) if name.eq_ignore_ascii_case("inputs") => Some(vec![self.inputs.clone()]),
            Form::Context(name) if name.eq_ignore_ascii_case("matrix") => Some(vec![self.matrix.clone()]),
            Form::Context(_) => None,
            Form::Index(..) if expression.source.eq_ignore_ascii_case("github.event.inputs") => {
                let inputs = self.inputs.as_object()?.iter();
                Some(vec![inputs.map(|(name, value)| (name.clone(), text(value))).collect()])
            }
            Form::Index(whole, key) => {
                let parts: Vec<Value> =
                    ways(&[whole, key])?.iter().map(|way| index(&way[0], &way[1])).collect::<Option<_>>()?;
                let outside = Scope { matrix: &open("matrix"), ..*self };
                let is_of_matrix = expression.source.to_lowercase().starts_with("matrix");
                Some(if is_of_matrix {
                    parts.iter().flat_map(|part| outside.expand(part)).collect()
                } else {
                    parts
                })
            }
            Form::Not(operand) => {
                Some(self.evaluate(operand).iter().flat_map(truths).map(|truth| (!truth).into()).collect())
            }
            Form::Binary(left, operator @ ("||" | "&&"), right) => {
                let (mut values, mut goes_on) = (Vec::new(), false);
                for value in self.evaluate(left) {
                    for truth in truths(&value) {
                        match (*operator, truth) {
                            ("&&", false) if is_open(&value) => values.push(Value::Null),
                            ("&&", false) | ("||", true) => values.push(value.clone()),
                            _ => goes_on = true,
                        }
                    }
                }
                values.extend(goes_on.then(|| self.evaluate(right)).into_iter().flatten());
                Some(values)
            }
            Form::Binary(left, operator, right) => {
                Some(ways(&[left, right])?.iter().flat_map(|way| test(operator, way)).collect())
            }
            Form::Call(name, arguments) => {
                let (name, ways) = (name.to_lowercase(), ways(&arguments.iter().collect::<Vec<_>>())?);
                match name.as_str() {
                    "contains" | "startswith" | "endswith" => {
                        Some(ways.iter().flat_map(|way| test(&name, way)).collect())
                    }
                    _ => ways.iter().map(|way| call(&name, way)).collect(),
                }
            }
        }
    }
}

fn concatenate(parts: impl Iterator<Item = String>) -> Option<Value> {
    let mut whole = String::new();
    for part in parts {
        whole += &part;
        (whole.len() <= MAX_TEXT_BYTES).then_some(())?;
    }
    Some(whole.into())
}

fn index(whole: &Value, key: &Value) -> Option<Value> {
    let part = match whole {
        _ if is_open(whole) || is_open(key) => return None,
        Value::Object(map) => get(map, &text(key)),
        Value::Array(items) => text(key).parse().ok().and_then(|at: usize| items.get(at)),
        _ => None,
    };
    Some(part.cloned().unwrap_or_default())
}

fn truths(value: &Value) -> Vec<bool> {
    match value {
        _ if is_open(value) => vec![true, false],
        Value::Null | Value::Bool(false) => vec![false],
        Value::String(text) => vec![!text.is_empty()],
        other => vec![other.as_f64() != Some(0.0)],
    }
}

/// What a comparison can come to.
fn test(name: &str, operands: &[Value]) -> Vec<Value> {
    let lower = |value| text(value).to_lowercase();
    let outcome = match (name, operands) {
        _ if operands.iter().any(is_open) => None,
        ("==", [left, right]) => Some(equals(left, right)),
        ("!=", [left, right]) => Some(!equals(left, right)),
        ("contains", [Value::Array(items), item]) => Some(items.iter().any(|each| equals(each, item))),
        ("contains", [whole, part]) => Some(lower(whole).contains(&lower(part))),
        ("startswith", [whole, part]) => Some(lower(whole).starts_with(&lower(part))),
        ("endswith", [whole, part]) => Some(lower(whole).ends_with(&lower(part))),
        _ => None,
    };
    outcome.map_or_else(|| vec![true.into(), false.into()], |truth| vec![truth.into()])
}

/// Two strings compare without regard to case, and all else as numbers.
fn equals(left: &Value, right: &Value) -> bool {
    let number = |value: &Value| match value {
        Value::Bool(truth) => Some(f64::from(*truth)),
        other => {
            Some(text(other)).filter(|text| !text.is_empty()).map_or(Some(0.0), |text| text.parse().ok())
        }
    };
    match (left, right) {
        (Value::String(left), Value::String(right)) => left.to_lowercase() == right.to_lowercase(),
        _ => number(left).is_some() && number(left) == number(right),
    }
}

fn call(name: &str, arguments: &[Value]) -> Option<Value> {
    match (name, arguments) {
        ("fromjson", [json]) => serde_json::from_str(&text(json)).ok(),
        ("tojson", [value]) => concatenate([value.to_string()].into_iter()),
        ("format", [template, values @ ..]) if !is_open(template) => format(&text(template), values),
        _ => None,
    }
}

fn format(mut template: &str, values: &[Value]) -> Option<Value> {
    let mut parts = Vec::new();
    while let Some(at) = template.find(['{', '}']) {
        let (before, rest) = template.split_at(at);
        let (part, after) = if rest.starts_with("{{") || rest.starts_with("}}") {
            (rest[..1].into(), &rest[2..])
        } else {
            let (number, after) = rest.strip_prefix('{')?.split_once('}')?;
            (text(values.get(number.parse::<usize>().ok()?)?), after)
        };
        parts.extend([before.into(), part]);
        template = after;
    }
    concatenate(parts.into_iter().chain([template.into()]))
}
