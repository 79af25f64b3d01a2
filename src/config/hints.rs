//! Guesses what was meant.

/// Turns serde's wording into a problem and its likely fix.
pub fn explain(message: &str) -> (String, Option<String>) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = [("unknown field", "key"), ("unknown variant", "value")];
    if let Some((_, noun)) = unknown.iter().find(|(start, _)| message.starts_with(start))
        && let Some(found) = quoted.next()
    {
        return (format!("unknown {noun} `{found}`"), Some(suggest(found, quoted)));
    }
    let fixes = [
        ("expected a sequence", r#"write a list in square brackets, as in ["one", "two"]"#),
        ("expected a string", "put the value in quotes"),
        ("expected a boolean", "write true or false, without quotes"),
        ("expected u", "write a whole number that is not negative, without quotes"),
    ];
    let fix = fixes.iter().find(|(sign, _)| message.contains(sign)).map(|(_, fix)| fix.to_string());
    (message.replace("missing field", "missing key"), fix)
}

pub fn suggest<'a>(found: &str, known: impl Iterator<Item = &'a str>) -> String {
    let (found, known): (String, Vec<&str>) = (found.to_lowercase(), known.collect());
    let likeness = |candidate: &str| strsim::jaro_winkler(&found, candidate);
    match known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of {}", known.join(", ")),
        None => "remove it".into(),
    }
}
