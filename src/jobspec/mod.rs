//! Turns a workload into a backend's own document, through a Handlebars template.

mod bounds;
mod context;
mod format;

pub use context::Context;
pub use format::Format;
use handlebars::{Handlebars, Helper, HelperResult, Output, RenderContext, RenderErrorReason};
use serde_json::Value;

use crate::model::OwnJobspec;

/// The name under which an operator's template can include the built-in one.
const BUILT_IN: &str = "built-in";

/// A backend's built-in template.
#[derive(Clone, Copy)]
pub struct Template {
    pub text: &'static str,
    pub format: Format,
}

#[derive(Debug, thiserror::Error)]
#[error("{jobspec}{}: {problem}", .line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    jobspec: String,
    line: Option<usize>,
    problem: String,
}

impl Error {
    fn new(jobspec: &str, line: Option<usize>, problem: impl std::fmt::Display) -> Self {
        let hint = r"text meant for another template engine needs a backslash, as in \{{ .Value }}";
        Self { jobspec: jobspec.into(), line, problem: format!("{problem}\n  note: {hint}") }
    }
}

/// One backend's templates, compiled: the built-in one, and the operator's own, which share it.
pub struct Jobspecs(Handlebars<'static>);

impl Jobspecs {
    pub fn new(built_in: Template) -> Result<Self, Error> {
        let (format, mut registry) = (built_in.format, bounds::registry());
        registry.register_escape_fn(move |text| format.escape(text));
        registry.register_helper("literal", Box::new(whole_value(move |value| format.literal(value))));
        registry.register_helper("verbatim", Box::new(whole_value(move |value| format.verbatim(value))));
        let mut jobspecs = Self(registry);
        jobspecs.compile(None, built_in.text)?;
        Ok(jobspecs)
    }

    pub fn add(&mut self, own: &OwnJobspec) -> Result<(), Error> {
        if self.0.has_template(&key(Some(own))) { Ok(()) } else { self.compile(Some(own), &own.text) }
    }

    /// `own` must have been added.
    pub fn render(&self, own: Option<&OwnJobspec>, context: Context) -> Result<String, Error> {
        bounds::render(&self.0, &key(own), context.into()).map_err(|error| {
            Error::new(error.template_name.as_ref().unwrap_or(&name(own)), error.line_no, error.reason())
        })
    }

    fn compile(&mut self, own: Option<&OwnJobspec>, text: &str) -> Result<(), Error> {
        let name = name(own);
        let template =
            bounds::compile(&name, text).map_err(|(line, problem)| Error::new(&name, line, problem))?;
        self.0.register_template(&key(own), template);
        Ok(())
    }
}

/// For errors.
pub fn name(own: Option<&OwnJobspec>) -> String {
    own.map_or(BUILT_IN.into(), |own| own.path.display().to_string())
}

/// An own jobspec has a key that is no partial's name, so that it cannot turn up in another.
fn key(own: Option<&OwnJobspec>) -> String {
    own.map_or(BUILT_IN.into(), |own| format!("[{:?}]", own.path))
}

/// Renders a template that is no document, and so escapes nothing.
pub fn render_plain(template: &str, data: &Value) -> Result<String, String> {
    let mut registry = bounds::registry();
    registry.register_escape_fn(handlebars::no_escape);
    registry.register_template("", bounds::compile("", template).map_err(|(_, problem)| problem)?);
    bounds::render(&registry, "", data.clone()).map_err(|error| error.reason().to_string())
}

/// A helper that writes its one argument as a complete value, quotes and brackets included.
fn whole_value(
    write: impl Fn(&Value) -> String + Send + Sync,
) -> impl Fn(&Helper, &Handlebars, &handlebars::Context, &mut RenderContext, &mut dyn Output) -> HelperResult
+ Send
+ Sync {
    move |helper, _, _, _, output| match helper.param(0) {
        Some(value) if !value.is_value_missing() => Ok(output.write(&write(value.value()))?),
        value => {
            Err(RenderErrorReason::MissingVariable(value.and_then(|value| value.relative_path().cloned()))
                .into())
        }
    }
}
