//! The verbs that export and import definitions files.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, anyhow};
use bytesize::ByteSize;
use hyper::Method;
use serde_json::json;
use serde_json::value::RawValue;

use super::Session;
use super::api::{parse_answer, path};
use super::output::cell;
use super::run::Outcome;
use crate::admin::DEFINITIONS_BYTES_MAX;

/// One entry a line, which suits `grep` and `diff`, and an error that names a line.
fn lay_out(sections: &BTreeMap<String, &RawValue>) -> String {
    let section = |(name, value): (&String, &&RawValue)| {
        let entries = serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_default();
        match entries.iter().map(|entry| entry.get()).collect::<Vec<_>>().join(",\n    ") {
            lines if lines.is_empty() => format!("  {}: {value}", json!(name)),
            lines => format!("  {}: [\n    {lines}\n  ]", json!(name)),
        }
    };
    format!("{{\n{}\n}}\n", sections.iter().map(section).collect::<Vec<_>>().join(",\n"))
}

impl Session {
    fn definitions_path(&self) -> String {
        path(&["definitions"].into_iter().chain(self.vhost.as_deref()).collect::<Vec<_>>())
    }

    pub(super) async fn export(&self, file: &Path) -> Outcome {
        let answer = self.api.fetch(Method::GET, &self.definitions_path(), Vec::new(), None).await?;
        let text = lay_out(&parse_answer(&answer)?);
        if file == Path::new("-") {
            return Ok(text);
        }
        // It holds password hashes.
        let out = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
        out.and_then(|mut out| out.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(String::new())
    }

    pub(super) async fn import(&self, file: &Path, dry_run: bool) -> Outcome {
        let mut input = Vec::new();
        let read = if file == Path::new("-") {
            std::io::stdin().read_to_end(&mut input).map(|_| input)
        } else {
            std::fs::read(file)
        };
        let body = read.with_context(|| format!("cannot read {}", file.display()))?;
        // The broker would hang up while this is being sent, and its reason would be lost.
        if body.len() > DEFINITIONS_BYTES_MAX {
            let most = ByteSize(DEFINITIONS_BYTES_MAX as u64);
            return Err(
                anyhow!("the file is larger than {most}; split it, or use `leveret serve --definitions`").into()
            );
        }
        let path = format!("{}?report=true&dry_run={dry_run}", self.definitions_path());
        // RabbitMQ would pass over the option and import.
        if dry_run && self.get(&["overview"]).await?["product_name"] != env!("CARGO_PKG_NAME") {
            return Err(anyhow!("only leveret can do a dry run").into());
        }
        let report = self.api.send(Method::POST, &path, body, None).await?;
        if self.json {
            return Ok(format!("{report:#}\n"));
        }
        // RabbitMQ does not tell what it has changed.
        if report.is_null() {
            return Ok(String::new());
        }
        let lines = |section: &str| report[section].as_array().into_iter().flatten().map(cell).collect::<Vec<_>>();
        let (changes, notes) = (lines("changes"), lines("without_effect"));
        let summary = format!("{} changes{}\n", changes.len(), if dry_run { " would be made" } else { " made" });
        let changes = changes.iter().filter(|_| dry_run).map(|change| format!("{change}\n"));
        Ok(changes.chain(notes.iter().map(|note| format!("no effect: {note}\n"))).chain([summary]).collect())
    }
}
