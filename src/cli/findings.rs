//! How `doctor`, `lint` and `init` print what they have found.

use std::process::ExitCode;

use clap::builder::styling::{AnsiColor, Style};

use super::{
    NEEDS_ATTENTION,
    logging::has_colour,
    say,
    text::{counted, printable},
};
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
        say(format!("{style}{word:>7}{style:#}  {}{count}", one_line(&format!("{subject}{detail}"))));

        let shown = places.iter().take(MAX_PLACES).map(|place| format!("at {place}"));
        let more = (places.len() > MAX_PLACES)
            .then(|| format!("and {} more; --json lists all", places.len() - MAX_PLACES));
        for line in shown.chain(more).chain(fix.iter().map(|fix| format!("fix: {fix}"))).filter(|_| !is_brief)
        {
            say(format!("         {}", one_line(&line)));
        }
    }
}

/// Prints the sum, unless the report is JSON.
pub fn conclude(findings: &[Finding], is_json: bool) -> ExitCode {
    let count = |verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
    let (failures, warnings) = (count(Verdict::Failed), count(Verdict::Warning));
    if !is_json {
        say(format!("\n{}, {}", counted(failures, "failure"), counted(warnings, "warning")));
    }
    if failures == 0 { ExitCode::SUCCESS } else { NEEDS_ATTENTION.into() }
}

fn one_line(text: &str) -> String {
    printable(&text.replace(['\n', '\r', '\t'], " "))
}
