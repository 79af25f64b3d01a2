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

/// A compiled template.
pub struct Jobspec {
    registry: Handlebars<'static>,
    name: String,
}

impl Jobspec {
    pub fn compile(built_in: Template, own: Option<&OwnJobspec>) -> Result<Self, Error> {
        let format = built_in.format;
        let mut registry = Handlebars::new();
        registry.set_strict_mode(true);
        registry.register_escape_fn(move |text| format.escape(text));
        registry.register_helper("literal", Box::new(whole_value(move |value| format.literal(value))));
        registry.register_helper("verbatim", Box::new(whole_value(move |value| format.verbatim(value))));

        let own = own.map(|own| (own.path.display().to_string(), &*own.text));
        let mut main = String::new();
        for (name, text) in [(BUILT_IN.to_owned(), built_in.text)].into_iter().chain(own) {
            bounds::register(&mut registry, &name, text)
                .map_err(|(line, problem)| Error::new(&name, line, problem))?;
            main = name;
        }
        Ok(Self { registry, name: main })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn render(&self, context: &Context) -> Result<String, Error> {
        bounds::render(&self.registry, &self.name, context).map_err(|error| {
            Error::new(error.template_name.as_ref().unwrap_or(&self.name), error.line_no, error.reason())
        })
    }
}

/// Renders a template that is no document, and so escapes nothing.
pub fn render_plain(template: &str, data: &Value) -> Result<String, String> {
    let mut registry = Handlebars::new();
    registry.set_strict_mode(true);
    registry.register_escape_fn(handlebars::no_escape);
    bounds::register(&mut registry, "", template).map_err(|(_, problem)| problem)?;
    bounds::render(&registry, "", data).map_err(|error| error.reason().to_string())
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
