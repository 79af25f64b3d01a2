//! Handlebars recurses as deep as a template asks, and for as long. These limits turn an overflow of
//! the stack, or a hang, into an error.

use std::{cell::Cell, sync::LazyLock};

use handlebars::{
    Context, Decorator, Handlebars, RenderContext, RenderError, RenderErrorReason, Template,
    template::TemplateElement,
};
use serde_json::Value;

const MAX_DEPTH: usize = 32;
const MAX_BLOCKS: usize = 20_000;
const MAX_RENDERED_BYTES: usize = 1 << 20;

thread_local! {
    /// How many blocks the rendering on this thread is in, and how many it has entered in all.
    static BLOCKS: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// A mistake in a template, and its line.
pub type Mistake = (Option<usize>, String);

/// It takes only templates from [`compile`].
pub fn registry() -> Handlebars<'static> {
    let mut registry = Handlebars::new();
    registry.set_strict_mode(true);
    registry.register_decorator("enter-block", Box::new(enter));
    registry.register_decorator("leave-block", Box::new(leave));
    registry
}

pub fn compile(name: &str, text: &str) -> Result<Template, Mistake> {
    static MARKS: LazyLock<Template> =
        LazyLock::new(|| Template::compile("{{*enter-block}}{{*leave-block}}").expect("this is a template"));
    check_nesting(text)?;
    let mut template = Template::compile_with_name(text, name.into())
        .map_err(|error| (error.pos().map(|(line, _)| line), error.reason().to_string()))?;
    mark_blocks(&mut template, &MARKS.elements);
    Ok(template)
}

pub fn render(registry: &Handlebars, key: &str, data: Value) -> Result<String, RenderError> {
    BLOCKS.set((0, 0));
    let mut output = Bounded(Vec::new());
    registry.render_with_context_to_write(key, &data.into(), &mut output)?;
    Ok(String::from_utf8_lossy(&output.0).into_owned())
}

/// Before the parser sees `text`, as that recurses too.
fn check_nesting(text: &str) -> Result<(), Mistake> {
    // For each open block, the depth outside it. Every `else if` goes one deeper.
    let (mut rest, mut outside, mut depth) = (text, Vec::new(), 0);
    while let Some((before, after)) = rest.split_once("{{") {
        let line = || Some(text[..text.len() - after.len()].lines().count());
        if before.ends_with('\\') && !before.ends_with(r"\\") {
            rest = after;
            continue;
        }
        let end = if after.starts_with("!--") { "--}}" } else { "}}" };
        let tag;
        (tag, rest) = after.split_once(end).ok_or_else(|| (line(), format!("`{end}` is missing")))?;
        let tag = tag.trim_start_matches(['~', ' ', '\t', '\r', '\n']);
        match tag.as_bytes().first() {
            Some(b'!') => continue,
            Some(b'#') => outside.push(std::mem::replace(&mut depth, 0)),
            Some(b'/') => depth = outside.pop().unwrap_or(0),
            _ if tag.starts_with("else") || tag.starts_with('^') => depth += 1,
            _ => {}
        }
        let blocks = outside.len() + outside.iter().sum::<usize>() + depth;
        if blocks + tag.matches(['(', '[', '{']).count() > MAX_DEPTH {
            return Err((line(), too_deep()));
        }
    }
    Ok(())
}

/// Puts the first of `marks` at the start of every body in `template`, and the last at its end.
fn mark_blocks(template: &mut Template, marks: &[TemplateElement]) {
    for element in &mut template.elements {
        let bodies = match element {
            TemplateElement::HelperBlock(block) => [block.template.as_mut(), block.inverse.as_mut()],
            TemplateElement::DecoratorBlock(block) | TemplateElement::PartialBlock(block) => {
                [block.template.as_mut(), None]
            }
            _ => continue,
        };
        bodies.into_iter().flatten().for_each(|body| mark_blocks(body, marks));
    }
    template.elements.splice(..0, marks.first().cloned());
    template.elements.extend(marks.last().cloned());
    // Each element's line, for errors.
    let first_line = template.mapping.first().cloned();
    template.mapping.splice(..0, first_line);
}

fn enter(_: &Decorator, _: &Handlebars, _: &Context, _: &mut RenderContext) -> Result<(), RenderError> {
    let (depth, entered) = BLOCKS.get();
    BLOCKS.set((depth + 1, entered + 1));
    let problem = if depth > MAX_DEPTH {
        format!("{}; does a partial include itself?", too_deep())
    } else if entered > MAX_BLOCKS {
        format!("its loops and partials pass the limit of {MAX_BLOCKS} blocks")
    } else {
        return Ok(());
    };
    Err(RenderErrorReason::Other(problem).into())
}

fn leave(_: &Decorator, _: &Handlebars, _: &Context, _: &mut RenderContext) -> Result<(), RenderError> {
    let (depth, entered) = BLOCKS.get();
    BLOCKS.set((depth.saturating_sub(1), entered));
    Ok(())
}

fn too_deep() -> String {
    format!("it nests deeper than the limit of {MAX_DEPTH} levels")
}

/// Stops a template whose loops multiply before it fills the memory.
struct Bounded(Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_RENDERED_BYTES {
            return Err(std::io::Error::other("the result is larger than the limit of 1 MiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
