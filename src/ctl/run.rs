//! What each verb asks of the API.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::api::path;
use super::verbs::{Columns, PolicyArgs};
use super::{Api, Error, Verb};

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
                self.show(
                    self.rows(&[&page]).await?,
                    &columns,
                    "state age_ms exchange routing_key payload_bytes payload",
                )
            }
            Verb::Redrive(asked) => {
                let path = path(&["queues", vhost, &asked.queue, "redrive"]);
                let outcome = self.api.send(Method::POST, &path, json!(asked).to_string().into(), None).await?;
                if self.json {
                    return Ok(format!("{outcome:#}\n"));
                }
                let figures = "moved never_died origin_missing not_permitted refused";
                self.show([outcome], &Columns::default(), figures)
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
                self.list(&["users", &name, "permissions"], Columns::default(), "vhost configure write read").await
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
                self.show(rows, &asked, "component name value")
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
}
