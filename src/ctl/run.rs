//! What each verb asks of the API, and what it prints.

use std::io::{IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use bytesize::ByteSize;
use hyper::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::output::{cell, field, table};
use super::verbs::{Columns, PolicyArgs};
use super::{Api, Error, Verb};
use crate::base::suggestion;

pub struct Session {
    pub api: Api,
    pub vhost: Option<String>,
    pub json: bool,
    pub headers: bool,
}

/// What a verb prints.
pub type Outcome = Result<String, Error>;

const RETRY: Duration = Duration::from_millis(100);
const POLICY_COLUMNS: &str = "vhost name pattern apply-to definition priority";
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

pub fn path(parts: &[&str]) -> String {
    let escape = |(at, part): (usize, &&str)| {
        if at == 0 { (*part).to_owned() } else { utf8_percent_encode(part, NON_ALPHANUMERIC).to_string() }
    };
    parts.iter().enumerate().map(escape).collect::<Vec<_>>().join("/").replace("%2D", "-")
}

fn parse(text: &str) -> anyhow::Result<Value> {
    serde_json::from_str(text).context("the value is not valid JSON")
}

fn password_or_input(given: Option<String>) -> anyhow::Result<String> {
    let password = match given {
        Some(password) => password,
        None if std::io::stdin().is_terminal() => rpassword::prompt_password("Password: ")?,
        None => std::io::stdin().lines().next().transpose()?.unwrap_or_default(),
    };
    if password.is_empty() { Err(anyhow!("the password is empty; clear_password removes one")) } else { Ok(password) }
}

impl Session {
    pub async fn run(&self, verb: Verb) -> Outcome {
        let vhost = self.vhost.as_deref().unwrap_or("/");
        match verb {
            Verb::Status => self.status().await,
            Verb::Cluster(verb) => self.run_cluster(verb).await,
            Verb::Ping => self.ping(Duration::ZERO).await,
            Verb::AwaitStartup => self.ping(self.api.timeout).await,
            Verb::CheckLocalAlarms => self.get(&["health/checks/local-alarms"]).await.map(|_| String::new()),
            Verb::CheckIfNodeIsQuorumCritical => {
                self.get(&["health/checks/node-is-quorum-critical"]).await.map(|_| String::new())
            }
            Verb::CheckAlarms => self.get(&["health/checks/alarms"]).await.map(|_| String::new()),

            Verb::ListQueues(asked) => self.list(&["queues", vhost], asked, "name messages").await,
            Verb::ListExchanges(asked) => self.list(&["exchanges", vhost], asked, "name type").await,
            Verb::ListBindings(asked) => {
                self.list(&["bindings", vhost], asked, "source destination destination_type routing_key arguments")
                    .await
            }
            Verb::ListConsumers(asked) => {
                let usual = "queue.name channel_details.name consumer_tag ack_required prefetch_count active";
                self.list(&["consumers", vhost], asked, usual).await
            }
            Verb::ListConnections(asked) => self.list(&["connections"], asked, "name user vhost state").await,
            Verb::ListChannels(asked) => {
                self.list(&["channels"], asked, "name user consumer_count messages_unacknowledged").await
            }
            Verb::PurgeQueue { queue } => self.delete(&["queues", vhost, &queue, "contents"]).await,
            Verb::Browse { queue, offset, count, truncate, columns } => {
                let truncate = truncate.unwrap_or(if self.json { u32::MAX } else { 80 });
                let page = path(&["queues", vhost, &queue, "messages"]);
                let page = format!("{page}?offset={offset}&count={count}&truncate={truncate}");
                self.list(&[&page], columns, "state age_ms exchange routing_key payload_bytes payload").await
            }
            Verb::Redrive(asked) => {
                let path = path(&["queues", vhost, &asked.queue, "redrive"]);
                let outcome = self.api.send(Method::POST, &path, json!(asked).to_string().into(), None).await?;
                if self.json {
                    return Ok(format!("{outcome:#}\n"));
                }
                let figures = "moved never_died origin_missing not_permitted refused";
                self.show(&[outcome], Columns { columns: Vec::new() }, figures)
            }
            Verb::ShovelStatus(asked) => {
                self.list(&["shovels", vhost], asked, "name state forwarded remaining reason").await
            }
            Verb::RestartShovel { name } => self.delete(&["shovels/vhost", vhost, &name, "restart"]).await,
            Verb::DeleteShovel { name } => self.delete(&["shovels/vhost", vhost, &name]).await,
            Verb::DeleteQueue { queue, if_empty, if_unused } => {
                self.delete(&[&format!(
                    "{}?if-empty={if_empty}&if-unused={if_unused}",
                    path(&["queues", vhost, &queue])
                )])
                .await
            }
            Verb::CloseConnection { connection, reason } => self.close(&["connections", &connection], reason).await,
            Verb::CloseAllUserConnections { name, reason } => {
                self.close(&["connections/username", &name], reason).await
            }

            Verb::ListUsers(asked) => self.list(&["users"], asked, "name tags").await,
            Verb::AddUser { name, new_password } => match self.get(&["users", &name]).await {
                Ok(_) => Err(anyhow!("user '{name}' exists already").into()),
                Err(Error::Answered(StatusCode::NOT_FOUND, _)) => {
                    self.put(&["users", &name], json!({ "password": password_or_input(new_password)?, "tags": [] }))
                        .await
                }
                Err(error) => Err(error),
            },
            Verb::DeleteUser { name } => self.delete(&["users", &name]).await,
            Verb::ChangePassword { name, new_password } => {
                self.change_user(&name, json!({ "password": password_or_input(new_password)?, "password_hash": null }))
                    .await
            }
            Verb::ClearPassword { name } => self.change_user(&name, json!({ "password_hash": "" })).await,
            Verb::SetUserTags { name, tags } => self.change_user(&name, json!({ "tags": tags.join(",") })).await,
            Verb::ListUserLimits(asked) => self.list(&["user-limits"], asked, "user value").await,
            Verb::SetUserLimits { name, definition } => {
                self.set_limits("user-limits", &name, parse(&definition)?).await
            }
            Verb::ClearUserLimits { name, limit } => match limit.filter(|limit| limit != "all") {
                Some(limit) => self.delete(&["user-limits", &name, &limit]).await,
                None => {
                    self.set_limits("user-limits", &name, json!({ "max-connections": -1, "max-channels": -1 })).await
                }
            },

            Verb::ListPermissions(asked) => {
                self.list(&["vhosts", vhost, "permissions"], asked, "user configure write read").await
            }
            Verb::ListUserPermissions { name } => {
                self.list(
                    &["users", &name, "permissions"],
                    Columns { columns: Vec::new() },
                    "vhost configure write read",
                )
                .await
            }
            Verb::SetPermissions { name, configure, write, read } => {
                self.put(
                    &["permissions", vhost, &name],
                    json!({ "configure": configure, "write": write, "read": read }),
                )
                .await
            }
            Verb::ClearPermissions { name } => self.delete(&["permissions", vhost, &name]).await,
            Verb::ListTopicPermissions(asked) => {
                self.list(&["vhosts", vhost, "topic-permissions"], asked, "user exchange write read").await
            }
            Verb::SetTopicPermissions { name, exchange, write, read } => {
                self.put(
                    &["topic-permissions", vhost, &name],
                    json!({ "exchange": exchange, "write": write, "read": read }),
                )
                .await
            }
            Verb::ClearTopicPermissions { name, exchange } => {
                self.delete(
                    &["topic-permissions", vhost, &name].into_iter().chain(exchange.as_deref()).collect::<Vec<_>>(),
                )
                .await
            }

            Verb::ListVhosts(asked) => self.list(&["vhosts"], asked, "name").await,
            Verb::AddVhost { name, description, tags, default_queue_type } => {
                let given = [("description", description), ("tags", tags), ("default_queue_type", default_queue_type)];
                self.put(
                    &["vhosts", &name],
                    given.into_iter().filter_map(|(field, value)| Some((field, value?))).collect(),
                )
                .await
            }
            Verb::DeleteVhost { name } => self.delete(&["vhosts", &name]).await,
            Verb::ListVhostLimits(asked) => self.list(&["vhost-limits", vhost], asked, "vhost value").await,
            Verb::SetVhostLimits { definition } => self.set_limits("vhost-limits", vhost, parse(&definition)?).await,
            Verb::ClearVhostLimits => {
                self.set_limits("vhost-limits", vhost, json!({ "max-connections": -1, "max-queues": -1 })).await
            }
            Verb::TraceOn | Verb::TraceOff => {
                self.get(&["vhosts", vhost]).await?;
                self.put(&["vhosts", vhost], json!({ "tracing": matches!(verb, Verb::TraceOn) })).await
            }

            Verb::ListPolicies(asked) => self.list(&["policies", vhost], asked, POLICY_COLUMNS).await,
            Verb::SetPolicy(policy) => self.set_policy("policies", vhost, policy).await,
            Verb::ClearPolicy { name } => self.delete(&["policies", vhost, &name]).await,
            Verb::ListOperatorPolicies(asked) => self.list(&["operator-policies", vhost], asked, POLICY_COLUMNS).await,
            Verb::SetOperatorPolicy(policy) => self.set_policy("operator-policies", vhost, policy).await,
            Verb::ClearOperatorPolicy { name } => self.delete(&["operator-policies", vhost, &name]).await,
            Verb::ListParameters(asked) => {
                let mut rows = self.rows(&["parameters"]).await?;
                rows.retain(|row| row["vhost"] == vhost);
                self.show(&rows, asked, "component name value")
            }
            Verb::SetParameter { component, name, value } => {
                self.put(&["parameters", &component, vhost, &name], json!({ "value": parse(&value)? })).await
            }
            Verb::ClearParameter { component, name } => self.delete(&["parameters", &component, vhost, &name]).await,
            Verb::ListGlobalParameters(asked) => self.list(&["global-parameters"], asked, "name value").await,
            Verb::SetGlobalParameter { name, value } => {
                self.put(&["global-parameters", &name], json!({ "value": parse(&value)? })).await
            }
            Verb::ClearGlobalParameter { name } => self.delete(&["global-parameters", &name]).await,
            Verb::SetClusterName { name } => self.put(&["cluster-name"], json!({ "name": name })).await,

            Verb::ExportDefinitions { file } => self.export(&file).await,
            Verb::ImportDefinitions { file, dry_run } => self.import(&file, dry_run).await,
        }
    }

    async fn ping(&self, patience: Duration) -> Outcome {
        let began = Instant::now();
        loop {
            match self.get(&["health/checks/is-in-service"]).await {
                Err(Error::Unreachable(_)) if began.elapsed() < patience => tokio::time::sleep(RETRY).await,
                outcome => return outcome.map(|_| String::new()),
            }
        }
    }

    /// The first part is taken as it is, and the others are escaped.
    pub(super) async fn get(&self, parts: &[&str]) -> Result<Value, Error> {
        self.api.send(Method::GET, &path(parts), Vec::new(), None).await
    }

    async fn put(&self, parts: &[&str], body: Value) -> Outcome {
        self.api.send(Method::PUT, &path(parts), body.to_string().into(), None).await.map(|_| String::new())
    }

    async fn delete(&self, parts: &[&str]) -> Outcome {
        self.close(parts, None).await
    }

    async fn close(&self, parts: &[&str], reason: Option<String>) -> Outcome {
        // The broker would take the path without its last part for another request.
        if parts.contains(&"") {
            return Err(anyhow!("a name is empty").into());
        }
        self.api.send(Method::DELETE, &path(parts), Vec::new(), reason.as_deref()).await.map(|_| String::new())
    }

    async fn rows(&self, parts: &[&str]) -> Result<Vec<Value>, Error> {
        Ok(serde_json::from_value(self.get(parts).await?).context("the answer is not a list")?)
    }

    async fn list(&self, parts: &[&str], asked: Columns, usual: &str) -> Outcome {
        self.show(&self.rows(parts).await?, asked, usual)
    }

    pub(super) fn show(&self, rows: &[Value], Columns { columns }: Columns, usual: &str) -> Outcome {
        let asked: Vec<_> = columns.iter().flat_map(|column| column.split(',')).collect();
        // A queue that is down has no counts.
        let are_down = rows.iter().all(|row| row["state"] == "down");
        let is_known = |column: &str| {
            are_down || OPTIONAL_COLUMNS.contains(&column) || rows.iter().any(|row| field(row, column).is_some())
        };
        if let (Some(unknown), Some(Value::Object(row))) = (asked.iter().find(|column| !is_known(column)), rows.first())
        {
            return Err(
                anyhow!("unknown column '{unknown}'{}", suggestion(unknown, row.keys().map(String::as_str))).into()
            );
        }
        if self.json {
            let pick = |row: &Value| asked.iter().map(|column| (*column, field(row, column).cloned())).collect();
            return Ok(format!(
                "{:#}\n",
                rows.iter().map(|row| if asked.is_empty() { row.clone() } else { pick(row) }).collect::<Value>()
            ));
        }
        let columns = if asked.is_empty() { usual.split(' ').collect() } else { asked };
        let head = self.headers.then(|| columns.iter().map(ToString::to_string).collect());
        let body =
            rows.iter().map(|row| columns.iter().map(|it| field(row, it).map(cell).unwrap_or_default()).collect());
        Ok(table(&head.into_iter().chain(body).collect::<Vec<_>>(), std::io::stdout().is_terminal()))
    }

    /// A `PUT` replaces the user, so what is to stay is sent back.
    async fn change_user(&self, name: &str, changes: Value) -> Outcome {
        let mut user = crate::admin::joined(self.get(&["users", name]).await?, changes);
        if let Some(fields) = user.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        self.put(&["users", name], user).await
    }

    async fn set_limits(&self, kind: &str, on: &str, limits: Value) -> Outcome {
        for (limit, value) in limits.as_object().context("the limits must be a JSON object")? {
            self.put(&[kind, on, limit], json!({ "value": value })).await?;
        }
        Ok(String::new())
    }

    async fn set_policy(&self, kind: &str, vhost: &str, policy: PolicyArgs) -> Outcome {
        let PolicyArgs { name, pattern, definition, priority, apply_to } = policy;
        let body = json!({ "pattern": pattern, "definition": parse(&definition)?, "priority": priority, "apply-to": apply_to });
        self.put(&[kind, vhost, &name], body).await
    }

    fn definitions_path(&self) -> String {
        path(&["definitions"].into_iter().chain(self.vhost.as_deref()).collect::<Vec<_>>())
    }

    async fn export(&self, file: &Path) -> Outcome {
        let text = format!("{:#}\n", self.get(&[&self.definitions_path()]).await?);
        if file == Path::new("-") {
            return Ok(text);
        }
        // It holds password hashes.
        let out = std::fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(file);
        out.and_then(|mut out| out.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(String::new())
    }

    async fn import(&self, file: &Path, dry_run: bool) -> Outcome {
        let mut input = Vec::new();
        let read = if file == Path::new("-") {
            std::io::stdin().read_to_end(&mut input).map(|_| input)
        } else {
            std::fs::read(file)
        };
        let body = read.with_context(|| format!("cannot read {}", file.display()))?;
        let path = format!("{}?report=true&dry_run={dry_run}", self.definitions_path());
        // RabbitMQ would pass over the option and import.
        if dry_run && self.get(&["overview"]).await?["product_name"] != env!("CARGO_PKG_NAME") {
            return Err(anyhow!("only leveret can do a dry run").into());
        }
        let report = self.api.send(Method::POST, &path, body, None).await?;
        if self.json {
            return Ok(format!("{report:#}\n"));
        }
        let lines = |section: &str| report[section].as_array().into_iter().flatten().map(cell).collect::<Vec<_>>();
        let (changes, notes) = (lines("changes"), lines("without_effect"));
        let summary = format!("{} changes{}\n", changes.len(), if dry_run { " would be made" } else { " made" });
        let changes = changes.iter().filter(|_| dry_run).map(|change| format!("{change}\n"));
        Ok(changes.chain(notes.iter().map(|note| format!("no effect: {note}\n"))).chain([summary]).collect())
    }

    async fn status(&self) -> Outcome {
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
