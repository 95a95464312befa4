//! The verbs that show and change a cluster.

use hyper::Method;
use serde_json::{Value, json};

use super::Session;
use super::api::path;
use super::output::cell;
use super::run::Outcome;
use super::verbs::Columns;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ClusterVerb {
    /// Show the cluster's nodes, and the leader and the replicas of each group of queues
    ClusterStatus,
    /// Let a node with an empty data directory join at this --cluster address
    AddNode { address: String },
    /// Take a node out of the cluster for good
    #[command(visible_alias = "forget_cluster_node")]
    RemoveNode {
        address: String,
        /// Also if classic queues live on it. They are deleted
        #[arg(long)]
        force: bool,
    },
    /// Give a node's place to one with an empty data directory at another address
    ReplaceNode {
        old: String,
        new: String,
        /// Also if classic queues live on it. They start empty on the new node
        #[arg(long)]
        force: bool,
    },
}

impl Session {
    pub(super) async fn run_cluster(&self, verb: ClusterVerb) -> Outcome {
        let (method, address, force, body) = match verb {
            ClusterVerb::ClusterStatus => return self.cluster_status().await,
            ClusterVerb::AddNode { address } => (Method::PUT, address, false, json!({})),
            ClusterVerb::RemoveNode { address, force } => (Method::DELETE, address, force, json!({})),
            ClusterVerb::ReplaceNode { old, new, force } => (Method::PUT, new, force, json!({ "replaces": old })),
        };
        if address.is_empty() {
            return Err(anyhow::anyhow!("the address is empty").into());
        }
        let path = format!("{}?force={force}", path(&["cluster/nodes", &address]));
        self.api.send(method, &path, body.to_string().into(), None).await.map(|_| String::new())
    }

    async fn cluster_status(&self) -> Outcome {
        let status = self.get(&["cluster/status"]).await?;
        if self.json {
            return Ok(format!("{status:#}\n"));
        }
        let rows = |section: &str| status[section].as_array().cloned().unwrap_or_default();
        let show = |rows: Vec<Value>, columns| self.show(rows, &Columns::default(), columns);
        let mut text = format!("cluster {}, as {} sees it\n\n", cell(&status["name"]), cell(&status["node"]));
        text += &show(rows("nodes"), "name state leads replicates alarms")?;
        let groups: Vec<_> = rows("groups").iter().map(summarize).collect();
        if !groups.is_empty() {
            text += &format!("\n{}", show(groups, "group leader term online lag")?);
        }
        Ok(text)
    }
}

fn summarize(group: &Value) -> Value {
    let lags = group["replica_lag"].as_object().into_iter().flat_map(|lags| lags.values());
    json!({
        "group": group["name"], "leader": group["leader"].as_str().unwrap_or("none"), "term": group["term"],
        "online": format!("{} of {}", group["online"].as_array().map_or(0, Vec::len), group["replicas"]),
        "lag": lags.filter_map(Value::as_u64).max(),
    })
}
