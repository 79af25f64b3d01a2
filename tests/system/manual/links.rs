//! Links within the repository lead somewhere.

use std::path::Path;

use super::{
    assert_none,
    pages::{PAGES, Page},
};

/// As GitHub makes them from the headings.
fn anchors(page: &Page) -> impl Iterator<Item = String> {
    page.prose.lines().filter(|line| line.starts_with('#')).map(|heading| {
        let mut words = heading.trim_start_matches('#').trim().to_lowercase();
        words.retain(|next| next.is_alphanumeric() || " -_".contains(next));
        words.replace(' ', "-")
    })
}

fn resolves(from: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let path = if file.is_empty() { from.path.clone() } else { from.path.with_file_name(file) };
    let Ok(path) = path.canonicalize() else { return false };
    let mut target = PAGES.iter().filter(|page| path.ends_with(&page.path)).flat_map(anchors);
    path.starts_with(Path::new(".").canonicalize().unwrap())
        && (anchor.is_empty() || target.any(|own| own == anchor))
}

#[test]
fn each_relative_link_and_anchor_resolves() {
    assert_none(PAGES.iter().flat_map(|page| {
        let links = page.prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        let broken = links.filter(|link| !link.contains("://") && !resolves(page, link));
        broken.map(|link| format!("{}: `{link}` leads nowhere", page.path.display()))
    }));
}
