//! Reads certificates and keys.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use reqwest::Certificate;

pub fn certificates(path: &Path) -> Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates)
}

/// A PEM file, or all those of a directory.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable = || format!("cannot read {}", path.display());
    if path.is_dir() {
        let files = path.read_dir().with_context(unreadable)?.map(|entry| read(&entry?.path()));
        return Ok(files.collect::<Result<Vec<_>>>()?.concat());
    }
    let text = std::fs::read_to_string(path).with_context(unreadable)?;
    Ok(format!("{}\n", text.trim_start_matches('\u{feff}')).into())
}
