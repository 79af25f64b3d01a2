//! Imports point down the table of docs/architecture.md. Unit tests are exempt.

use std::{collections::BTreeMap, path::Path};

use super::{
    assert_none,
    pages::{files, read},
};

/// Each module's row, counted from the top.
fn rows() -> BTreeMap<String, usize> {
    let page = read("docs/architecture.md");
    let table = page.lines().skip_while(|line| !line.starts_with("| In `src/` |")).skip(2);
    let cells = table.map_while(|line| line.split('|').nth(1)).enumerate();
    cells
        .flat_map(|(row, cell)| cell.split('`').skip(1).step_by(2).map(move |name| (name.into(), row)))
        .collect()
}

/// The modules of a file's path, as in `["github", "poll"]` for src/github/poll/mod.rs.
fn module_path(file: &Path) -> Vec<String> {
    let path = file.strip_prefix("src").unwrap().with_extension("");
    path.iter().map(|name| name.to_string_lossy().into()).filter(|name| name != "mod").collect()
}

/// What `source`, which is `depth` modules below the crate's root, names in that root.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let mut lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let mut code = String::new();
    while let Some(line) = lines.next() {
        match line {
            "mod tests {" => drop(lines.find(|line| *line == "}")),
            _ => code += line,
        }
    }
    let code = code.replace(&"super::".repeat(depth), "crate::");
    code.split("crate::").skip(1).flat_map(first_names).collect()
}

/// The first name of a path, or of each path in a group such as `{a::{b, c}, d}`.
fn first_names(path: &str) -> Vec<String> {
    let first = |path: &str| {
        path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || "_*".contains(c)).collect()
    };
    let (mut names, mut depth): (Vec<String>, _) = (vec![first(path)], 0);
    for (at, next) in path.char_indices() {
        depth += i32::from(next == '{') - i32::from(next == '}');
        match (depth, next) {
            (..=0, _) => break,
            (1, '{' | ',') => names.push(first(&path[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn each_module_is_in_the_table_and_imports_only_from_rows_below() {
    let (rows, mut faults) = (rows(), Vec::new());
    let mut sources = files("src");
    sources.retain(|file| file.extension().is_some_and(|end| end == "rs"));
    for file in &sources {
        let (path, shown) = (module_path(file), file.display());
        let module = &path[0];
        if ["lib", "main"].contains(&module.as_str()) || path.contains(&"tests".into()) {
            continue;
        }
        let Some(row) = rows.get(module) else {
            faults.push(format!("{shown}: docs/architecture.md has no row for `{module}`"));
            continue;
        };
        let mut wrong = imports(&read(file), path.len());
        wrong.retain(|other| other != module && rows.get(other).is_none_or(|other| other <= row));
        faults.extend(wrong.iter().map(|other| format!("{shown}: `{other}` is not below `{module}`")));
    }
    let gone = rows.keys().filter(|module| !sources.iter().any(|file| module_path(file)[0] == **module));
    assert_none(faults.into_iter().chain(gone.map(|module| format!("src/ has no module `{module}`"))));
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let source = "use crate::{
    a::{x, y},
    b,
};
use super::{x, y};
use super::super::c::X;
/// See [`crate::x`].
fn f() { crate::d::g(x, y) }
#[cfg(test)]
mod tests {
    use crate::x;
}
pub(crate) use crate::*;";
    assert_eq!(imports(source, 2), ["a", "b", "c", "d", "*"]);
}
