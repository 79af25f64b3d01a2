//! Files that a person has written.

use std::{io::Read, path::Path};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a config, a jobspec or a workflow, the same whichever system's editor saved it.
pub fn read(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("{} is larger than the limit of 1 MiB", path.display()));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// What to add to a syntax error in `text`, if it may have a cause that no editor shows.
pub fn hidden_cause(text: &str) -> String {
    let line = text.lines().position(|line| line.contains('\u{a0}'));
    line.map(|at| format!(" (line {} has a no-break space)", at + 1)).unwrap_or_default()
}
