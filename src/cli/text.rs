//! Text for a terminal, much of which strangers have written.

use anyhow::Result;
use serde::Serialize;

/// As in "1 shape" and "2 shapes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Spells out what would move the cursor, change the terminal or reorder the line.
pub fn printable(text: &str) -> String {
    spell_out(text, |character| character.escape_default().to_string())
}

/// JSON itself escapes only the controls below U+0020.
pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(spell_out(&serde_json::to_string(value)?, |character| format!("\\u{:04x}", u32::from(character))))
}

fn spell_out(text: &str, escape: fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let is_layout = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || is_layout { shown += &escape(character) } else { shown.push(character) }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "a\x1b[2J\r\n\u{9b}\u{202e}é 構築 \"b\"";

    #[test]
    fn controls_are_spelt_out_and_all_else_is_kept() {
        assert_eq!(printable(NAME), r#"a\u{1b}[2J\r\n\u{9b}\u{202e}é 構築 "b""#);
    }

    #[test]
    fn json_holds_no_control_and_reads_back_the_same() {
        let text = json(&NAME).unwrap();
        assert_eq!(printable(&text), text);
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), NAME);
    }
}
