//! Tables for a terminal. Whatever clients have named things stays text.

use serde_json::Value;

use crate::admin::printable;

/// The field that a dotted name leads to.
pub fn field<'a>(row: &'a Value, column: &str) -> Option<&'a Value> {
    column.split('.').try_fold(row, |value, name| value.get(name))
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().map(cell).collect::<Vec<_>>().join(",")
        }
        other => printable(&other.to_string()),
    }
}

/// Columns line up for a reader, and are parted by tabs for a program.
pub fn table(rows: &[Vec<String>], aligned: bool) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded =
            row.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        if aligned { padded.collect::<String>().trim_end().to_owned() + "\n" } else { row.join("\t") + "\n" }
    };
    rows.iter().map(line).collect()
}
