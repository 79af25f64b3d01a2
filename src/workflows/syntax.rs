//! The grammar of what stands between `${{` and `}}`.

use serde_json::Value;

/// These bound the depth of every recursion over an expression.
const MAX_DEPTH: usize = 50;
const MAX_TERMS: usize = 200;
/// From the loosest to the tightest.
const OPERATORS: [&[&str]; 4] = [&["||"], &["&&"], &["==", "!="], &["<=", ">=", "<", ">"]];

pub struct Expression<'a> {
    pub source: &'a str,
    pub form: Form<'a>,
}

pub enum Form<'a> {
    Literal(Value),
    /// Such as `matrix`.
    Context(&'a str),
    /// `a.b` or `a[b]`.
    Index(Box<Expression<'a>>, Box<Expression<'a>>),
    Not(Box<Expression<'a>>),
    Binary(Box<Expression<'a>>, &'static str, Box<Expression<'a>>),
    Call(&'a str, Vec<Expression<'a>>),
}

pub enum Piece<'a> {
    Text(&'a str),
    Expression(&'a str),
}

/// Splits a workflow's string into its text and its expressions. One that is never closed takes the rest.
pub fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once("${{") {
        let mut is_quoted = false;
        let end = rest.char_indices().find(|&(at, character)| {
            is_quoted ^= character == '\'';
            !is_quoted && rest[at..].starts_with("}}")
        });
        let (inside, after) = end.map_or((rest, ""), |(at, _)| (&rest[..at], &rest[at + 2..]));
        pieces.extend([Piece::Text(before), Piece::Expression(inside.trim())]);
        text = after;
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    pieces
}

/// Nothing for what is malformed, too large, or has an object filter.
pub fn parse(source: &str) -> Option<Expression<'_>> {
    let mut parser = Parser { rest: source.trim(), terms: 0 };
    parser.binary(0, 0).filter(|_| parser.rest.is_empty())
}

struct Parser<'a> {
    /// It never begins with white space.
    rest: &'a str,
    terms: usize,
}

impl<'a> Parser<'a> {
    fn binary(&mut self, level: usize, depth: usize) -> Option<Expression<'a>> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary(depth) };
        let start = self.rest;
        let mut left = self.binary(level + 1, depth)?;
        while let Some(operator) = operators.iter().find(|operator| self.eat(operator)) {
            let right = self.binary(level + 1, depth)?;
            left = self.since(start, Form::Binary(left.into(), operator, right.into()))?;
        }
        Some(left)
    }

    fn unary(&mut self, depth: usize) -> Option<Expression<'a>> {
        let (start, depth) = (self.rest, (depth < MAX_DEPTH).then_some(depth + 1)?);
        if self.eat("!") {
            let operand = self.unary(depth)?;
            return self.since(start, Form::Not(operand.into()));
        }
        let mut whole = self.primary(depth)?;
        loop {
            let key = if self.eat(".") {
                let name = self.word(false)?;
                Expression { source: name, form: Form::Literal(name.into()) }
            } else if self.eat("[") {
                self.binary(0, depth).filter(|_| self.eat("]"))?
            } else {
                return Some(whole);
            };
            whole = self.since(start, Form::Index(whole.into(), key.into()))?;
        }
    }

    fn primary(&mut self, depth: usize) -> Option<Expression<'a>> {
        let start = self.rest;
        if self.eat("(") {
            return self.binary(0, depth).filter(|_| self.eat(")"));
        }
        let form = if start.starts_with('\'') {
            Form::Literal(self.string()?.into())
        } else {
            let word = self.word(start.starts_with(|first: char| first.is_ascii_digit() || first == '-'))?;
            match serde_json::from_str(word) {
                Ok(literal) => Form::Literal(literal),
                Err(_) if self.eat("(") => Form::Call(word, self.arguments(depth)?),
                Err(_) => Form::Context(word),
            }
        };
        self.since(start, form)
    }

    fn arguments(&mut self, depth: usize) -> Option<Vec<Expression<'a>>> {
        let mut arguments = Vec::new();
        while !self.eat(")") {
            (arguments.is_empty() || self.eat(",")).then_some(())?;
            arguments.push(self.binary(0, depth)?);
        }
        Some(arguments)
    }

    /// Within quotes, two of them stand for one.
    fn string(&mut self) -> Option<String> {
        let mut parts = Vec::new();
        while let Some(opened) = self.rest.strip_prefix('\'') {
            let (part, rest) = opened.split_once('\'')?;
            parts.push(part);
            self.rest = rest;
        }
        self.rest = self.rest.trim_start();
        Some(parts.join("'"))
    }

    fn word(&mut self, is_number: bool) -> Option<&'a str> {
        let belongs =
            |next: char| next.is_alphanumeric() || "_-".contains(next) || (is_number && next == '.');
        let word = self.rest.split(|next| !belongs(next)).next().filter(|word| !word.is_empty())?;
        self.eat(word).then_some(word)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    /// The expression that began at `start` and has just ended.
    fn since(&mut self, start: &'a str, form: Form<'a>) -> Option<Expression<'a>> {
        self.terms += 1;
        let source = start[..start.len() - self.rest.len()].trim_end();
        (self.terms <= MAX_TERMS).then_some(Expression { source, form })
    }
}
