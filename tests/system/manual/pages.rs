//! Reads the README and the pages of docs/.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub struct Page {
    pub path: PathBuf,
    /// All that is outside the blocks.
    pub prose: String,
    blocks: Vec<Block>,
}

/// A fenced block. It displays as its place.
pub struct Block {
    page: PathBuf,
    line: usize,
    /// The last one before it.
    pub heading: String,
    pub language: String,
    pub text: String,
}

pub static PAGES: LazyLock<Vec<Page>> = LazyLock::new(|| {
    let docs = files("docs").into_iter().filter(|path| path.extension().is_some_and(|end| end == "md"));
    docs.chain(["README.md".into()]).map(Page::read).collect()
});

/// The text of each file of the system tests.
pub static TESTS: LazyLock<Vec<String>> = LazyLock::new(|| files("tests/system").iter().map(read).collect());

pub fn blocks() -> impl Iterator<Item = &'static Block> {
    PAGES.iter().flat_map(|page| &page.blocks)
}

/// The one block of `page`.md that has `words`. Call it with literals: they are how
/// [`Block::is_taken_by_a_test`] knows.
pub fn example(page: &str, words: &str) -> &'static str {
    &only_block(page, words).text
}

fn only_block(page: &str, words: &str) -> &'static Block {
    let path = format!("{page}.md");
    let found: Vec<_> =
        blocks().filter(|block| block.page.ends_with(&path) && block.text.contains(words)).collect();
    let [block] = found[..] else { panic!("{} blocks of {path} have `{words}`", found.len()) };
    block
}

/// Every file under `directory`.
pub fn files(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(path) } else { vec![path] }).collect()
}

pub fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into()
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let (whole, mut prose, mut blocks) = (read(&path), String::new(), Vec::new());
        let mut lines = whole.split_inclusive('\n').zip(1..);
        while let Some((text, line)) = lines.next() {
            let Some((indent, language)) = fence(text) else {
                prose += text;
                continue;
            };
            let inside = lines.by_ref().map(|(text, _)| text).take_while(|text| fence(text).is_none());
            let text = inside.map(|text| text.strip_prefix(indent).unwrap_or(text)).collect();
            let heading = prose.lines().rfind(|line| line.starts_with('#')).unwrap_or_default().into();
            blocks.push(Block { page: path.clone(), line, heading, language: language.trim().into(), text });
        }
        Self { path, prose, blocks }
    }
}

/// What stands before and after the fence, if `line` is one.
fn fence(line: &str) -> Option<(&str, &str)> {
    line.split_once("```").or(line.split_once("~~~")).filter(|(indent, _)| indent.trim().is_empty())
}

impl Block {
    pub fn is_shell(&self) -> bool {
        ["sh", "console"].contains(&self.language.as_str())
    }

    pub fn is_jobspec(&self) -> bool {
        self.language == "handlebars" || self.language == "yaml" && self.text.contains("built-in}}")
    }

    /// Whether some test asks [`example`] for it.
    pub fn is_taken_by_a_test(&self) -> bool {
        let mut calls = TESTS.iter().flat_map(|source| source.split("example(\"").skip(1));
        calls.any(|call| match call.splitn(4, '"').collect::<Vec<_>>()[..] {
            [page, _, words, _] => std::ptr::eq(self, only_block(page, words)),
            _ => false,
        })
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.page.display(), self.line)
    }
}
