//! The verb `status`.

use std::time::Duration;

use bytesize::ByteSize;
use serde_json::json;

use super::Session;
use super::output::{cell, field, table};
use super::run::Outcome;

impl Session {
    pub(super) async fn status(&self) -> Outcome {
        let overview = self.get(&["overview"]).await?;
        let node =
            self.rows(&["nodes"]).await?.into_iter().find(|node| node["name"] == overview["node"]).unwrap_or_default();
        if self.json {
            return Ok(format!("{:#}\n", json!({ "overview": overview, "node": node })));
        }
        let (of, size) = (
            |name| field(&overview, name).map(cell).unwrap_or_default(),
            |name: &str| ByteSize(node[name].as_u64().unwrap_or(0)),
        );
        let listeners = overview["listeners"].as_array().into_iter().flatten();
        let listeners =
            listeners.map(|it| format!("{} {}:{}", cell(&it["protocol"]), cell(&it["ip_address"]), it["port"]));
        let alarm = |name: &str| if node[name] == true { "; ALARM, publishers are blocked" } else { "" };
        let uptime = Duration::from_secs(node["uptime"].as_u64().unwrap_or(0) / 1000);
        let rows = [
            ("node", format!("{} in cluster {}", of("node"), of("cluster_name"))),
            ("product", format!("{} {}", of("product_name"), of("product_version"))),
            ("uptime", humantime::format_duration(uptime).to_string()),
            ("cores", cell(&node["processors"])),
            ("listeners", listeners.collect::<Vec<_>>().join(", ")),
            ("memory", format!("{} of {}{}", size("mem_used"), size("mem_limit"), alarm("mem_alarm"))),
            ("disk", format!("{} free in {}{}", size("disk_free"), cell(&node["db_dir"]), alarm("disk_free_alarm"))),
            (
                "connections",
                format!("{}, with {} channels", of("object_totals.connections"), of("object_totals.channels")),
            ),
            ("queues", format!("{}, with {} consumers", of("object_totals.queues"), of("object_totals.consumers"))),
            (
                "messages",
                format!(
                    "{} ready, {} unacked",
                    of("queue_totals.messages_ready"),
                    of("queue_totals.messages_unacknowledged")
                ),
            ),
        ];
        Ok(table(&rows.map(|(name, value)| vec![name.to_owned(), value]), true))
    }
}
