//! The text that a config comes from, and errors that point into it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    environment::Override,
    text::{self, hidden_cause},
};
use crate::model::OwnJobspec;

/// Each shape has its own copy of its pool's keys and jobspec.
const MAX_SHAPE_BYTES: usize = 32 << 20;
const MAX_DEPTH: usize = 32;

/// A mistake in a config. It never quotes the line, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}{}", .fix.as_ref().map(|fix| format!("\n  fix: {fix}")).unwrap_or_default())]
pub struct Error {
    message: String,
    fix: Option<String>,
}

impl Error {
    pub fn new(place: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self::unplaced(format!("{place}: {message}"))
    }

    pub(super) fn unplaced(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), fix: None }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// A file and its overrides. Offsets past the end of the text stand for the overrides, one each, so
/// that every value can say where it came from.
pub(super) struct Source<'a> {
    path: &'a Path,
    text: &'a str,
    line_starts: Vec<usize>,
    overrides: Vec<Override>,
    shape_bytes: Cell<usize>,
    jobspecs: RefCell<BTreeMap<PathBuf, Arc<str>>>,
}

impl<'a> Source<'a> {
    pub fn new(path: &'a Path, text: &'a str, overrides: Vec<Override>) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, text, line_starts, overrides, shape_bytes: Cell::new(0), jobspecs: RefCell::default() }
    }

    /// Refuses a config that its choices multiply beyond reason.
    pub fn count_shape(&self, bytes: usize) -> Result<(), &'static str> {
        self.shape_bytes.update(|sum| sum + bytes);
        match self.shape_bytes.get() {
            ..=MAX_SHAPE_BYTES => Ok(()),
            _ => Err("the shapes, each with its keys and jobspec, pass the limit of 32 MiB in all"),
        }
    }

    /// Each file is read once, so that all its shapes have the same text.
    pub fn jobspec(&self, path: &Path) -> Result<OwnJobspec, String> {
        let (path, mut known) = (self.directory().join(path), self.jobspecs.borrow_mut());
        if !known.contains_key(&path) {
            known.insert(path.clone(), text::read(&path)?.into());
        }
        Ok(OwnJobspec { text: known[&path].clone(), path })
    }

    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// `file:line`, or the name of an environment variable.
    pub fn place(&self, span: &Range<usize>) -> String {
        match span.start.checked_sub(self.text.len() + 1).and_then(|index| self.overrides.get(index)) {
            Some(change) => change.variable(),
            None => {
                let line = self.line_starts.partition_point(|start| *start <= span.start);
                format!("{}:{line}", self.path.display())
            }
        }
    }

    pub fn error(&self, span: &Range<usize>, message: impl fmt::Display) -> Error {
        Error::new(self.place(span), message)
    }

    pub fn parse(&self) -> Result<DeTable<'_>, Error> {
        let mut root = DeTable::parse(self.text)
            .map_err(|error| {
                self.error(
                    &error.span().unwrap_or_default(),
                    format!("{}{}", error.message(), hidden_cause(self.text)),
                )
            })?
            .into_inner();
        for (index, change) in self.overrides.iter().enumerate() {
            let at = self.text.len() + 1 + index;
            apply(&mut root, change, at..at).map_err(|problem| Error::new(change.variable(), problem))?;
        }
        match root.values().find_map(|value| too_deep(value, 1)) {
            Some(span) => Err(self.error(&span, TOO_DEEP)),
            None => Ok(root),
        }
    }
}

const TOO_DEEP: &str = "tables and lists nest deeper than the limit of 32 levels";

/// Where `value`, which is at `depth`, passes the limit. All that reads a config recurses.
fn too_deep(value: &Spanned<DeValue>, depth: usize) -> Option<Range<usize>> {
    let inner = |value| too_deep(value, depth + 1);
    match value.get_ref() {
        _ if depth > MAX_DEPTH => Some(value.span()),
        DeValue::Array(items) => items.iter().find_map(inner),
        DeValue::Table(entries) => entries.values().find_map(inner),
        _ => None,
    }
}

fn apply<'a>(mut table: &mut DeTable<'a>, change: &'a Override, span: Range<usize>) -> Result<(), String> {
    if change.keys.len() > MAX_DEPTH {
        return Err(TOO_DEEP.into());
    }
    let mut parent = "";
    for (depth, wanted) in change.keys.iter().enumerate() {
        // A variable's name has no letter case to speak of, and no dashes.
        let existing = table.keys().find(|key| key.get_ref().to_lowercase().replace('-', "_") == *wanted);
        let key = match existing {
            Some(key) => key.clone(),
            None if parent == "env" => {
                return Err("an override cannot add to `env`, as the name's letter case is lost".into());
            }
            None => Spanned::new(span.clone(), wanted.into()),
        };
        if depth + 1 == change.keys.len() {
            let was_text = table.get(&key).is_some_and(|old| old.get_ref().is_str());
            let value = match DeValue::parse(&change.value).map(Spanned::into_inner) {
                Ok(value) if !was_text || value.is_str() || value.is_table() => value,
                _ => DeValue::String(change.value.as_str().into()),
            };
            let value = Spanned::new(span.clone(), value);
            if too_deep(&value, 1).is_some() {
                return Err(TOO_DEEP.into());
            }
            table.insert(key, moved_to(&span, value.into_inner()));
            break;
        }
        let empty = || Spanned::new(span.clone(), DeValue::Table(DeTable::new()));
        let DeValue::Table(inner) = table.entry(key).or_insert_with(empty).get_mut() else {
            return Err(format!("`{wanted}` is not a table"));
        };
        (table, parent) = (inner, wanted);
    }
    Ok(())
}

/// `value`, with all its parts placed at `span`.
fn moved_to<'a>(span: &Range<usize>, value: DeValue<'a>) -> Spanned<DeValue<'a>> {
    let part = |part: Spanned<DeValue<'a>>| moved_to(span, part.into_inner());
    let value = match value {
        DeValue::Array(items) => DeValue::Array(items.into_iter().map(part).collect()),
        DeValue::Table(entries) => {
            let entries = entries.into_iter();
            DeValue::Table(
                entries
                    .map(|(key, value)| (Spanned::new(span.clone(), key.into_inner()), part(value)))
                    .collect(),
            )
        }
        plain => plain,
    };
    Spanned::new(span.clone(), value)
}
