//! Fetching a list, and showing the columns that were asked for.

use std::io::IsTerminal;

use anyhow::anyhow;
use hyper::Method;
use serde_json::Value;
use serde_json::value::RawValue;
use url::form_urlencoded::byte_serialize;

use super::api::{parse_answer, path};
use super::output::{cell, field, table};
use super::run::Outcome;
use super::verbs::Columns;
use super::{Error, Session};
use crate::base::suggestion;

/// Fields that are absent while they have no value.
const OPTIONAL_COLUMNS: [&str; 10] = [
    "replica_lag",
    "policy",
    "operator_policy",
    "idle_since",
    "user_provided_name",
    "leader",
    "members",
    "online",
    "reason",
    "due_at",
];

impl Columns {
    fn names(&self) -> Vec<&str> {
        self.columns.iter().flat_map(|column| column.split(',')).collect()
    }
}

impl Session {
    pub(super) async fn rows(&self, parts: &[&str]) -> Result<Vec<Value>, Error> {
        parse_answer(&self.api.fetch(Method::GET, &path(parts), Vec::new(), None).await?)
    }

    /// The columns of each row that are shown. None means all of it.
    fn shown<'a>(&self, asked: &'a Columns, usual: &'a str) -> Vec<&'a str> {
        if asked.columns.is_empty() && !self.json { usual.split(' ').collect() } else { asked.names() }
    }

    pub(super) async fn list(&self, parts: &[&str], asked: Columns, usual: &str) -> Outcome {
        let shown = self.shown(&asked, usual).join(",");
        if !shown.is_empty() {
            let columns: String = byte_serialize(shown.as_bytes()).collect();
            if let Ok(text) = self.list_at(&format!("{}?columns={columns},state", path(parts)), &asked, usual).await? {
                return Ok(text);
            }
        }
        // It takes whole rows to suggest a column in place of an unknown one.
        self.list_at(&path(parts), &asked, usual).await?
    }

    /// Rows are parsed one at a time, since all of them at once would take many times the answer's size.
    async fn list_at(&self, path: &str, asked: &Columns, usual: &str) -> Result<Outcome, Error> {
        let answer = self.api.fetch(Method::GET, path, Vec::new(), None).await?;
        let rows: Vec<&RawValue> = parse_answer(&answer)?;
        Ok(self.show(rows.iter().map(|row| serde_json::from_str(row.get()).unwrap_or_default()), asked, usual))
    }

    pub(super) fn show(&self, rows: impl IntoIterator<Item = Value>, asked: &Columns, usual: &str) -> Outcome {
        let (columns, mut unknown) = (self.shown(asked, usual), asked.names());
        unknown.retain(|column| !OPTIONAL_COLUMNS.contains(column));
        let mut sample = None;
        let rows = rows.into_iter().inspect(|row| {
            unknown.retain(|column| field(row, column).is_none());
            // A queue that is down has no counts.
            if sample.is_none() && row["state"] != "down" {
                sample = row.as_object().cloned();
            }
        });
        let text = if self.json {
            let pick = |row: Value| columns.iter().map(|column| (*column, field(&row, column).cloned())).collect();
            let rows = rows.map(|row| if columns.is_empty() { row } else { pick(row) });
            let mut out = Vec::new();
            serde::Serializer::collect_seq(&mut serde_json::Serializer::pretty(&mut out), rows)
                .map_err(anyhow::Error::from)?;
            format!("{}\n", String::from_utf8_lossy(&out))
        } else {
            let head = self.headers.then(|| columns.iter().map(ToString::to_string).collect());
            let body = rows.map(|row| columns.iter().map(|it| field(&row, it).map(cell).unwrap_or_default()).collect());
            table(&head.into_iter().chain(body).collect::<Vec<_>>(), std::io::stdout().is_terminal())
        };
        match (unknown.first(), sample) {
            (Some(column), Some(row)) => {
                Err(anyhow!("unknown column '{column}'{}", suggestion(column, row.keys().map(String::as_str))).into())
            }
            _ => Ok(text),
        }
    }
}
