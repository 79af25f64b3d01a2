//! The end of a container's output, as part of the reason why it failed.

use secrecy::ExposeSecret;

use crate::model::Delivery;

/// How much of a log's end is worth reading.
pub const TAIL_BYTES: usize = 16 << 10;
const MAX_LINES: usize = 5;
const MAX_CHARACTERS: usize = 600;
/// Masking anything shorter would riddle the text, and show what the secret is.
const MIN_SECRET_LENGTH: usize = 4;

/// `what` happened, followed on the same line by the last lines of `log` with `secrets` masked.
pub fn explain<'a>(what: &str, log: &[u8], secrets: impl IntoIterator<Item = &'a str>) -> String {
    let text = String::from_utf8_lossy(log);
    let whole_lines = text.lines().skip((log.len() >= TAIL_BYTES).into());
    let lines: Vec<&str> = whole_lines.map(str::trim).filter(|line| !line.is_empty()).collect();
    let last = lines[lines.len().saturating_sub(MAX_LINES)..].join(" | ");
    let printable: Vec<char> =
        mask(last, secrets).chars().filter(|character| !character.is_control()).collect();
    match &printable[printable.len().saturating_sub(MAX_CHARACTERS)..] {
        [] => what.into(),
        words => format!("{what}: {}", String::from_iter(words)),
    }
}

/// `error` and its causes, which may quote what a container was given.
pub fn of_error(error: &anyhow::Error, secrets: &[Delivery]) -> String {
    mask(format!("{error:#}"), secrets.iter().map(|delivery| delivery.value.expose_secret()))
}

fn mask<'a>(text: String, secrets: impl IntoIterator<Item = &'a str>) -> String {
    // Line by line, since a log may begin in the middle of a secret. The longest go first, as one
    // may hold another.
    let mut secrets: Vec<&str> = secrets.into_iter().flat_map(str::lines).map(str::trim).collect();
    secrets.retain(|line| line.len() >= MIN_SECRET_LENGTH);
    secrets.sort_by_key(|line| std::cmp::Reverse(line.len()));
    secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_of_a_secret_is_masked() {
        let log = b"key is first-line\nsecond-line\n\ntoken-long and token\n";
        assert_eq!(
            explain("it failed", log, ["token", "first-line\nsecond-line", "token-long"]),
            "it failed: key is *** | *** | *** and ***"
        );
    }

    #[test]
    fn a_line_whose_beginning_was_cut_off_is_left_out() {
        let log = format!("{}\nlast\n", "s".repeat(TAIL_BYTES));
        assert_eq!(explain("it failed", log.as_bytes(), []), "it failed: last");
        assert_eq!(explain("it failed", b"\n", []), "it failed");
    }
}
