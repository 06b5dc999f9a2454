//! Tables as text. The first row has the titles. The columns in `left` are aligned left, and the
//! others right.

use comfy_table::{CellAlignment, Table, presets};

use crate::diagnostic::one_line;

pub fn plain(rows: &[Vec<String>], left: &[usize]) -> String {
    let mut table = table(rows, left, presets::NOTHING, one_line);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

/// It is aligned to be read in a terminal too.
pub fn markdown(rows: &[Vec<String>], left: &[usize]) -> String {
    let escape = |cell: &str| one_line(cell).replace('|', "\\|");
    format!("{}\n", table(rows, left, presets::ASCII_MARKDOWN, escape))
}

/// A cell may hold a user's text, which `escape` keeps from breaking the table.
fn table(rows: &[Vec<String>], left: &[usize], style: &str, escape: fn(&str) -> String) -> Table {
    let mut rows = rows.iter().map(|row| row.iter().map(|cell| escape(cell)));
    let mut table = Table::new();
    table.load_preset(style).set_header(rows.next().into_iter().flatten()).add_rows(rows);
    for (_, column) in table.column_iter_mut().enumerate().filter(|(at, _)| !left.contains(at)) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

pub fn titles<'a>(titles: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    titles.into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_in_its_cell() {
        let rows = [titles(["name", "ms"]), titles(["a|b\nc", "1"]), titles(["d", "22.5"])];
        assert_eq!(plain(&rows, &[0]), "name     ms\na|b c     1\nd      22.5\n");
        assert_eq!(markdown(&rows, &[0]).lines().nth(2), Some("| a\\|b c |    1 |"));
    }
}
