//! How `doctor`, `lint` and `init` print what they have found.

use std::process::ExitCode;

use clap::builder::styling::{AnsiColor, Style};

use super::{NEEDS_ATTENTION, logging::has_colour, say};
use crate::model::{Finding, Verdict};

const MAX_PLACES: usize = 5;

pub fn print(findings: &[Finding]) {
    for Finding { verdict, subject, detail, fix, places } in findings {
        let (word, colour) = match verdict {
            Verdict::Passed => ("ok", AnsiColor::Green),
            Verdict::Note => ("note", AnsiColor::Cyan),
            Verdict::Warning => ("warning", AnsiColor::Yellow),
            Verdict::Failed => ("FAILED", AnsiColor::Red),
        };
        let style = if has_colour(std::io::stdout()) { colour.on_default().bold() } else { Style::new() };
        let detail = detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        let is_brief = *verdict == Verdict::Passed;
        let count =
            if is_brief && places.len() > 1 { format!(" (×{})", places.len()) } else { String::new() };
        say(format!("{style}{word:>7}{style:#}  {}{count}", printable(&format!("{subject}{detail}"))));

        let shown = places.iter().take(MAX_PLACES).map(|place| format!("at {place}"));
        let more = (places.len() > MAX_PLACES)
            .then(|| format!("and {} more; --json lists all", places.len() - MAX_PLACES));
        for line in shown.chain(more).chain(fix.iter().map(|fix| format!("fix: {fix}"))).filter(|_| !is_brief)
        {
            say(format!("         {}", printable(&line)));
        }
    }
}

/// Prints the sum, unless the report is JSON.
pub fn conclude(findings: &[Finding], is_json: bool) -> ExitCode {
    let count = |verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
    let (failures, warnings) = (count(Verdict::Failed), count(Verdict::Warning));
    let plural = |count| if count == 1 { "" } else { "s" };
    if !is_json {
        say(format!("\n{failures} failure{}, {warnings} warning{}", plural(failures), plural(warnings)));
    }
    if failures == 0 { ExitCode::SUCCESS } else { NEEDS_ATTENTION.into() }
}

/// A workflow's text must not move the cursor.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
