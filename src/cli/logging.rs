//! Logs go to standard error, as text or as JSON.

use std::io::IsTerminal;

use anyhow::{Context as _, Result};
use tracing::Level;
use tracing_subscriber::{EnvFilter, Layer, filter::filter_fn, fmt, prelude::*};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn start(format: Format, default_level: Level) -> Result<()> {
    let wanted = EnvFilter::builder().with_default_directive(default_level.into()).from_env();
    // Below this level, libraries log whole requests, secrets included. RUST_LOG cannot lift it.
    let safe = filter_fn(|event| {
        event.target().starts_with(env!("CARGO_CRATE_NAME")) || *event.level() <= Level::WARN
    });
    // This library logs each call that fails, and each retry. We report the outcome once, with its cause.
    let telling = filter_fn(|event| event.target() != "kube_client::client::builder");
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match format {
        Format::Text => layer.with_ansi(has_colour(std::io::stderr())).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(
            layer
                .with_filter(wanted.context("RUST_LOG is not valid")?)
                .with_filter(safe)
                .with_filter(telling),
        )
        .init();
    Ok(())
}

pub fn has_colour(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Reports the error that ends the program.
pub fn fatal(format: Format, error: &anyhow::Error) {
    match format {
        Format::Text => eprintln!("error: {error:#}"),
        Format::Json => {
            let (timestamp, message) = (jiff::Timestamp::now(), format!("{error:#}"));
            eprintln!(
                "{}",
                serde_json::json!({ "timestamp": timestamp, "level": "ERROR", "message": message })
            );
        }
    }
}
