//! Holds the manual to the product: its examples, its links, and its map of the modules.

mod commands;
mod configs;
mod imports;
mod links;
mod pages;
mod quoted;
mod shell;
mod walks;

pub use pages::{Block, example};
pub use shell::Shell;

/// Fails with all the `faults`, so that one run shows them.
#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<_> = faults.into_iter().collect();
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn no_block_is_of_a_kind_that_nothing_checks() {
    let is_checked = |block: &Block| {
        ["toml", "text"].contains(&block.language.as_str())
            || block.is_shell()
            || block.is_jobspec()
            || block.is_taken_by_a_test()
            || quoted::is_from_a_file(block)
    };
    let unchecked = pages::blocks().filter(|block| !is_checked(block));
    assert_none(
        unchecked.map(|block| format!("{block}: no test takes this block, and no file has its lines")),
    );
}
