//! Rows in aligned columns.

use super::text::printable;
use crate::report::Rows;

/// A longer cell pushes the rest of its own row aside, and no other.
const WIDEST_COLUMN: usize = 40;

/// No lines for an empty list.
pub fn table<T, const N: usize>(
    heads: [&str; N],
    list: &Rows<T>,
    cells: impl Fn(&T) -> [String; N],
) -> Vec<String> {
    if list.total == 0 {
        return Vec::new();
    }
    let shown = |cell: String| if cell.is_empty() { "-".into() } else { printable(&cell) };
    let body = list.rows.iter().map(|row| cells(row).map(shown));
    let rows: Vec<_> = [heads.map(String::from)].into_iter().chain(body).collect();
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN)
    });
    let lines = rows.iter().map(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        line.trim_end().to_owned()
    });
    let hidden = list.total.saturating_sub(list.rows.len());
    lines.chain((hidden > 0).then(|| format!("and {hidden} more; see --limit"))).collect()
}
