//! Reads a TOML table piece by piece, and refuses whatever is left over.
//!
//! serde's `flatten` would let several structs share one table too, but it loses the line of an
//! error and cannot refuse unknown keys.

use std::{collections::BTreeMap, fmt, ops::Range, time::Duration};

use serde::{
    Deserialize,
    de::{self, DeserializeOwned, IntoDeserializer},
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Error,
    hints::{explain, suggest},
    source::Source,
};

/// A duration, for a key that may be left out.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Span(#[serde(deserialize_with = "crate::model::duration")] pub Duration);

#[derive(Clone)]
pub(super) struct Table<'a> {
    pub source: &'a Source<'a>,
    /// What has not been read yet.
    pub entries: DeTable<'a>,
    span: Range<usize>,
    /// Every key that was asked for, and where the file has it.
    asked: BTreeMap<String, Option<Range<usize>>>,
}

impl<'a> Table<'a> {
    pub fn root(source: &'a Source<'a>) -> Result<Self, Error> {
        Ok(Self { source, entries: source.parse()?, span: 0..0, asked: BTreeMap::new() })
    }

    /// Takes one key.
    pub fn value<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Error> {
        self.take(key).map(|value| self.deserialize(key, value)).transpose()
    }

    /// Takes the keys that are fields of the struct `T`.
    pub fn fields<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let mut taken = DeTable::new();
        for &key in field_names::<T>() {
            if let Some(value) = self.take(key) {
                taken.insert(Spanned::new(value.span(), key.into()), value);
            }
        }
        self.deserialize("", Spanned::new(self.span.clone(), DeValue::Table(taken)))
    }

    /// Takes the table under `key`.
    pub fn table(&mut self, key: &str) -> Result<Option<Self>, Error> {
        self.take(key).map(|value| self.child(key, value)).transpose()
    }

    /// Takes all entries, which are tables under names of the user's choosing.
    pub fn into_tables(mut self) -> Result<Vec<(String, Self)>, Error> {
        let entries = std::mem::take(&mut self.entries).into_iter();
        entries.map(|(key, value)| Ok((key.to_string(), self.child(key.get_ref(), value)?))).collect()
    }

    /// Refuses any key that nothing took.
    pub fn finish(&self) -> Result<(), Error> {
        let Some(key) = self.entries.keys().next() else { return Ok(()) };
        let error = self.source.error(&key.span(), format!("unknown key `{key}`"));
        Err(error.with_fix(suggest(key.get_ref(), self.asked.keys().map(String::as_str))))
    }

    /// A copy that does not suggest `keys`, which were taken only to be refused.
    pub fn without(&self, keys: &[&str]) -> Self {
        let mut copy = self.clone();
        copy.asked.retain(|key, _| !keys.contains(&key.as_str()));
        copy
    }

    /// Where each key that was taken stands.
    pub fn origins(&self) -> BTreeMap<String, String> {
        let present = self.asked.iter().filter_map(|(key, span)| Some((key, span.as_ref()?)));
        present.map(|(key, span)| (key.clone(), self.source.place(span))).collect()
    }

    pub fn was_asked_for(&self, key: &str) -> bool {
        self.asked.contains_key(key)
    }

    /// An error at `key`, or at the table's head if the file does not have that key.
    pub fn error(&self, key: &str, message: impl fmt::Display) -> Error {
        let untaken = self.entries.get(key).map(Spanned::span);
        let span = untaken.or_else(|| self.asked.get(key).cloned().flatten());
        self.source.error(span.as_ref().unwrap_or(&self.span), message)
    }

    fn take(&mut self, key: &str) -> Option<Spanned<DeValue<'a>>> {
        let value = self.entries.remove(key);
        self.asked.insert(key.into(), value.as_ref().map(Spanned::span));
        value
    }

    fn child(&self, key: &str, value: Spanned<DeValue<'a>>) -> Result<Self, Error> {
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(entries) => {
                Ok(Self { source: self.source, entries, span, asked: BTreeMap::new() })
            }
            other => {
                Err(self.source.error(&span, format!("`{key}` must be a table, not {}", kind_of(&other))))
            }
        }
    }

    fn deserialize<T: DeserializeOwned>(&self, key: &str, value: Spanned<DeValue<'a>>) -> Result<T, Error> {
        let whole = value.span();
        serde_path_to_error::deserialize(value.into_deserializer()).map_err(|error| {
            let path = format!("{key}.{}", error.path());
            let (span, message) = (error.inner().span().unwrap_or(whole), error.inner().message());
            let (problem, fix) = explain(message);
            let error = match path.trim_matches('.').replace(".[", "[").as_str() {
                "" => self.source.error(&span, problem),
                path => self.source.error(&span, format!("`{path}`: {problem}")),
            };
            fix.into_iter().fold(error, Error::with_fix)
        })
    }
}

fn kind_of(value: &DeValue) -> String {
    let article = if value.is_array() || value.is_integer() { "an" } else { "a" };
    format!("{article} {}", value.type_str())
}

/// The keys of the struct `T`, which its derived `Deserialize` announces before it reads anything.
fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Listener<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Listener<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: de::Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is nothing to read"))
        }

        fn deserialize_struct<V: de::Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    let _ = T::deserialize(Listener(&mut fields));
    fields
}
