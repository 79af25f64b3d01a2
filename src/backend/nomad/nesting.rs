//! Refuses HCL that nests too deeply, before a parser that would overflow the stack on it.

use anyhow::{Result, ensure};

const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Inside<'a> {
    Code,
    Quotes,
    /// With the word that ends it.
    Heredoc(&'a str),
}

/// What is open, each with the operators or template directives that are pending in it.
struct Levels<'a>(Vec<(Inside<'a>, usize)>);

pub fn check(jobspec: &str) -> Result<()> {
    let (mut levels, mut rest) = (Levels(vec![(Inside::Code, 0)]), jobspec);
    while let (Some((inside, _)), Some(next)) = (levels.0.last().copied(), rest.chars().next()) {
        let after = &rest[next.len_utf8()..];
        rest =
            if inside == Inside::Code { levels.code(next, after) } else { levels.text(inside, next, after) };
        ensure!(
            levels.0.iter().map(|(_, pending)| 1 + pending).sum::<usize>() <= 1 + MAX_DEPTH,
            "line {} nests deeper than the limit of {MAX_DEPTH} brackets and operators",
            jobspec[..jobspec.len() - rest.len()].lines().count()
        );
    }
    Ok(())
}

impl<'a> Levels<'a> {
    /// Takes the token that begins with `next`, and returns what follows it.
    fn code(&mut self, next: char, after: &'a str) -> &'a str {
        let is_word = |character: char| character.is_alphanumeric() || "_-".contains(character);
        let past = |end| after.split_once(end).map_or("", |(_, rest)| rest);
        match (next, after.chars().next()) {
            ('#', _) | ('/', Some('/')) => return past("\n"),
            ('/', Some('*')) => return past("*/"),
            ('<', Some('<')) => {
                let opening = after[1..].trim_start_matches('-');
                let body = opening.trim_start_matches(is_word);
                self.open(Inside::Heredoc(&opening[..opening.len() - body.len()]));
                return body;
            }
            ('=' | '!' | '<' | '>', Some('=')) | ('&', Some('&')) | ('|', Some('|')) => {
                self.pend(|pending| pending + 1);
                return &after[1..];
            }
            ('!' | '?' | '+' | '-' | '*' | '/' | '%' | '<' | '>', _) => self.pend(|pending| pending + 1),
            (',' | '=', _) => self.pend(|_| 0),
            ('"', _) => self.open(Inside::Quotes),
            ('(' | '[' | '{', _) => self.open(Inside::Code),
            (')' | ']' | '}', _) => self.close(),
            _ if next.is_alphabetic() => {
                let rest = after.trim_start_matches(is_word);
                // The head of a block, so the expression before it is over.
                if rest.trim_start_matches(' ').starts_with(['{', '"']) {
                    self.pend(|_| 0);
                }
                return rest;
            }
            _ => {}
        }
        after
    }

    fn text(&mut self, inside: Inside, next: char, after: &'a str) -> &'a str {
        match (inside, next) {
            (Inside::Quotes, '\\') => return after.strip_prefix(['\\', '"']).unwrap_or(after),
            (Inside::Quotes, '"') => self.close(),
            (Inside::Heredoc(end), '\n') if after.lines().next().map(str::trim) == Some(end) => self.close(),
            (_, '$' | '%') => {
                if let Some(escaped) = after.strip_prefix(next).and_then(|rest| rest.strip_prefix('{')) {
                    return escaped;
                }
                let Some(code) = after.strip_prefix('{') else { return after };
                let word = code.trim_start_matches('~').trim_start();
                if next == '%' && word.starts_with("end") {
                    self.pend(|pending| pending.saturating_sub(1));
                } else if next == '%' && !word.starts_with("else") {
                    self.pend(|pending| pending + 1);
                }
                self.open(Inside::Code);
                return code;
            }
            _ => {}
        }
        after
    }

    fn open(&mut self, inside: Inside<'a>) {
        self.0.push((inside, 0));
    }

    /// One too many ends the check, and is the parser's to report.
    fn close(&mut self) {
        self.0.pop();
    }

    fn pend(&mut self, change: impl Fn(usize) -> usize) {
        if let Some((_, pending)) = self.0.last_mut() {
            *pending = change(*pending);
        }
    }
}
