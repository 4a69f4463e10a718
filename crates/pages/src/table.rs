//! Tables. On a narrow screen each row becomes a small card, with its columns' names beside the values.

use maud::{Markup, html};

/// A column, by its name.
#[derive(Debug, Clone, Copy)]
pub enum Column<'a> {
    /// Words, set to the left.
    Text(&'a str),
    /// Figures, set to the right.
    Number(&'a str),
}

/// A row of `N` cells. The first is the row's heading.
#[derive(Debug, Clone)]
pub struct Row<const N: usize> {
    /// What tells it from the other rows when the page is updated in place.
    pub key: String,
    /// Its cells.
    pub cells: [Markup; N],
}

/// A table. Only screen readers get the `caption`.
pub fn table<const N: usize>(
    caption: &str,
    columns: [Column; N],
    rows: impl IntoIterator<Item = Row<N>>,
) -> Markup {
    let columns = columns.map(|column| match column {
        Column::Text(name) => (name, false),
        Column::Number(name) => (name, true),
    });
    html! {
        table.table.stacks[N > 3] {
            caption.spoken { (caption) }
            thead { tr { @for (name, is_number) in columns { th.number[is_number] scope="col" { (name) } } } }
            tbody {
                @for row in rows {
                    tr data-key=(row.key) {
                        @for (index, (cell, (name, is_number))) in row.cells.iter().zip(columns).enumerate() {
                            @if index == 0 {
                                th scope="row" { (cell) }
                            } @else {
                                td.number[is_number] data-label=(name) { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}
