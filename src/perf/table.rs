//! Rows as a table for people. Its columns are fixed, so each row can be printed as soon as it is measured.

use bytesize::ByteSize;

use super::Row;
use super::report::Percentiles;

/// A heading, and how to fill the column below it.
type Column = (&'static str, fn(&Row) -> Option<String>);

const COLUMNS: [Column; 11] = [
    ("a second", |row| (row.count > 0).then(|| figure(row.per_second))),
    ("MB/s", |row| (row.megabytes_per_second > 0.0).then(|| figure(row.megabytes_per_second))),
    ("p50 µs", |row| latency(row, |all| all.p50)),
    ("p99 µs", |row| latency(row, |all| all.p99)),
    ("p99.9 µs", |row| latency(row, |all| all.p999)),
    ("max µs", |row| latency(row, |all| all.max)),
    ("CPU", |row| Some(percent(row.broker.as_ref()?.cpu_share))),
    ("µs each", |row| row.broker.as_ref()?.cpu_us_each.map(figure)),
    ("memory", |row| Some(ByteSize(row.broker.as_ref()?.resident_bytes).to_string())),
    ("generator", |row| Some(percent(row.generator.busy_share))),
    ("check", |row| Some(if row.violations.is_empty() { "ok" } else { "FAILED" }.to_owned())),
];

#[derive(Default)]
pub struct Table {
    started: bool,
}

impl Table {
    /// The lines of `row`, under the headings if it is the first.
    pub fn format(&mut self, row: &Row) -> String {
        let mut lines = Vec::new();
        if !std::mem::replace(&mut self.started, true) {
            lines.extend([row.product.clone(), line("workload", |(heading, _)| heading.to_owned())]);
        }
        lines.push(line(&row.workload, |(_, cell)| cell(row).unwrap_or_else(|| "-".to_owned())));
        lines.extend(row.notes.iter().chain(&row.violations).map(|note| format!("  {note}")));
        lines.join("\n")
    }
}

fn line(first: &str, cell: impl Fn(Column) -> String) -> String {
    format!("{first:<13} {}", COLUMNS.map(|column| format!("{:>9}", cell(column))).join(" "))
}

fn latency(row: &Row, pick: fn(&Percentiles) -> f64) -> Option<String> {
    row.latency_us.as_ref().map(pick).map(figure)
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// At least three digits, and no more decimals than that takes.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
