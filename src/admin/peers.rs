//! Questions to other nodes, and this node's answers. A node that does not answer in time is left out.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use super::api::overview;
use super::auth::Caller;
use super::broker::Broker;
use super::call::{Call, Failure, Reply, json_bytes};
use super::members::Members;
use super::routes;
use super::totals::Summary;
use crate::base::{ConnectionId, Name, NodeId, QueueId};
use crate::cluster::Inquiry;
use crate::stats::{ConnectionReport, QueueReport};
use crate::topology::{Identity, QueueDef};

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
enum Question {
    Queues { ids: Vec<QueueId>, with_age: bool },
    Consumers(QueueId),
    Connections(Option<Vec<ConnectionId>>),
    Close(Vec<ConnectionId>, Name),
    Summary,
    Node,
    Request(Relayed),
}

/// A request that only another node can meet.
#[derive(Clone, Serialize, Deserialize)]
struct Relayed {
    route: (String, String),
    /// `None` is the operator of the asking node.
    user: Option<Name>,
    path: BTreeMap<String, String>,
    query: BTreeMap<String, String>,
    body: Vec<u8>,
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("a vector takes any value")
}

pub async fn serve(broker: Arc<Broker>, mut inquiries: mpsc::UnboundedReceiver<Inquiry>) {
    while let Some((question, asker)) = inquiries.recv().await {
        let (broker, Ok(question)) = (broker.clone(), postcard::from_bytes(&question)) else { continue };
        tokio::spawn(async move { asker.send(answer(&broker, question).await.ok()?).ok() });
    }
}

async fn answer(broker: &Arc<Broker>, question: Question) -> Result<Vec<u8>, Failure> {
    Ok(match question {
        Question::Queues { ids, with_age } => encode(&broker.queue_reports(ids, with_age).await?),
        Question::Consumers(queue) => encode(&broker.consuming_from(queue).await?),
        Question::Connections(None) => encode(&broker.connections().await?),
        Question::Connections(Some(ids)) => encode(&broker.reports_of(ids).await?),
        Question::Close(ids, reason) => encode(&broker.close(ids, reason).await?),
        Question::Summary => encode(&Summary::of(broker).await?),
        Question::Node => encode(&overview::write_node(broker).await?.to_string()),
        Question::Request(relayed) => {
            let (head, body) = relayed.meet(broker.clone()).await.into_response().into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.map_err(Failure::unavailable)?;
            encode(&(head.status.as_u16(), &body[..]))
        }
    })
}

impl Relayed {
    async fn meet(self, broker: Arc<Broker>) -> Reply {
        let Self { route: (method, template), user, path, query, body } = self;
        let route = routes::ROUTES.iter().find(|it| it.method == *method && it.path == template);
        let route = route.ok_or_else(Failure::not_found)?;
        let user =
            user.map(|name| broker.topology().user(&name).cloned().ok_or_else(|| Failure::refused("Not_Authorized")));
        let caller = Caller { identity: user.transpose()?.map_or(Identity::Operator, Identity::User) };
        let (headers, body) = (HeaderMap::new(), body.into());
        (route.handler)(Call { broker, route, is_relayed: true, caller, path, query, headers, body }).await
    }
}

fn by_node(ids: Vec<ConnectionId>) -> BTreeMap<NodeId, Vec<ConnectionId>> {
    let mut shares = BTreeMap::<_, Vec<_>>::new();
    ids.into_iter().for_each(|id| shares.entry(id.node()).or_default().push(id));
    shares
}

impl Members<'_> {
    fn inquire<T: DeserializeOwned>(
        &self,
        whom: NodeId,
        question: &Question,
        patience: Duration,
    ) -> impl Future<Output = Option<T>> + use<T> {
        let answer = self.broker.cluster.as_ref().map(|cluster| cluster.inquire(whom, encode(question), patience));
        async { postcard::from_bytes(&answer?.await?).ok() }
    }

    /// Asks all at once, while this node works out its own share.
    async fn gather<T: DeserializeOwned>(
        &self,
        own: impl Future<Output = Result<T, Failure>>,
        questions: Vec<(NodeId, Question)>,
    ) -> Result<Vec<(NodeId, T)>, Failure> {
        let open: Vec<_> = questions.iter().map(|(node, it)| (*node, self.inquire(*node, it, PATIENCE))).collect();
        let mut answers = vec![(self.view.own, own.await?)];
        for (node, answer) in open {
            answers.extend(answer.await.map(|answer| (node, answer)));
        }
        Ok(answers)
    }

    fn for_all_others(&self, question: &Question) -> Vec<(NodeId, Question)> {
        let others = self.view.nodes.iter().filter_map(|node| node.id).filter(|id| *id != self.view.own);
        others.map(|id| (id, question.clone())).collect()
    }

    /// Those of the queues that still exist. The report of one that runs nowhere is empty.
    pub async fn queues(
        &self,
        defs: Vec<Arc<QueueDef>>,
        with_age: bool,
    ) -> Result<Vec<(Arc<QueueDef>, QueueReport)>, Failure> {
        if self.broker.cluster.is_none() {
            return self.broker.queues(defs, with_age).await;
        }
        let (mut shares, topology) = (BTreeMap::<_, Vec<_>>::new(), self.broker.topology());
        for def in &defs {
            self.host_of(&topology, def.id).into_iter().for_each(|node| shares.entry(node).or_default().push(def.id));
        }
        drop(topology);
        let own = self.broker.queue_reports(shares.remove(&self.view.own).unwrap_or_default(), with_age);
        let questions = shares.into_iter().map(|(node, ids)| (node, Question::Queues { ids, with_age })).collect();
        let mut reports: HashMap<_, _> = self.gather(own, questions).await?.into_iter().flat_map(|it| it.1).collect();
        let topology = self.broker.topology();
        let existing = defs.into_iter().filter(|def| topology.home(def.id).is_some());
        Ok(existing.map(|def| (def.clone(), reports.remove(&def.id).unwrap_or_default())).collect())
    }

    pub async fn connections(&self) -> Result<Vec<ConnectionReport>, Failure> {
        let all = self.gather(self.broker.connections(), self.for_all_others(&Question::Connections(None))).await?;
        Ok(all.into_iter().flat_map(|it| it.1).collect())
    }

    /// The connections that consume from a queue, which runs on `host`.
    pub async fn consuming_from(&self, queue: QueueId, host: NodeId) -> Result<Vec<ConnectionReport>, Failure> {
        let mut shares = by_node(if host == self.view.own {
            self.broker.consuming_from(queue).await?
        } else {
            self.inquire(host, &Question::Consumers(queue), PATIENCE).await.unwrap_or_default()
        });
        let own = self.broker.reports_of(shares.remove(&self.view.own).unwrap_or_default());
        let questions = shares.into_iter().map(|(node, ids)| (node, Question::Connections(Some(ids)))).collect();
        Ok(self.gather(own, questions).await?.into_iter().flat_map(|it| it.1).collect())
    }

    pub async fn close(&self, ids: Vec<ConnectionId>, reason: Name) -> Result<(), Failure> {
        let mut shares = by_node(ids);
        let own = self.broker.close(shares.remove(&self.view.own).unwrap_or_default(), reason.clone());
        let questions =
            shares.iter().map(|(node, ids)| (*node, Question::Close(ids.clone(), reason.clone()))).collect();
        let done = self.gather(own, questions).await?;
        let silent = shares.into_keys().find(|node| !done.contains(&(*node, ())));
        silent.map_or(Ok(()), |node| Err(self.silence(node)))
    }

    pub async fn summaries(&self) -> Result<Vec<(NodeId, Summary)>, Failure> {
        self.gather(Summary::of(self.broker), self.for_all_others(&Question::Summary)).await
    }

    /// What each node says of itself.
    pub async fn descriptions(&self) -> Result<BTreeMap<NodeId, Value>, Failure> {
        let own = async { Ok(overview::write_node(self.broker).await?.to_string()) };
        let all = self.gather(own, self.for_all_others(&Question::Node)).await?;
        Ok(all.into_iter().filter_map(|(node, text)| Some((node, serde_json::from_str(&text).ok()?))).collect())
    }

    fn silence(&self, node: NodeId) -> Failure {
        Failure::unavailable(format_args!("{} does not answer", self.name_by_id(node)))
    }

    /// The answer of `node`, if that is another one. It may take as long as the link lasts.
    pub async fn relay(&self, call: &Call, node: Option<NodeId>) -> Option<Reply> {
        if node == Some(self.view.own) {
            return None;
        }
        // Nodes that disagree on a leader must not pass a request back and forth.
        let Some(node) = node.filter(|_| !call.is_relayed) else {
            return Some(Err(Failure::unavailable("there is no leader for this at the moment")));
        };
        let question = Question::Request(Relayed {
            route: (call.route.method.to_string(), call.route.path.to_owned()),
            user: call.caller.user_name(),
            path: call.path.clone(),
            query: call.query.clone(),
            body: call.body.to_vec(),
        });
        let answer = self.inquire::<(u16, Vec<u8>)>(node, &question, Duration::MAX).await;
        let answer = answer.and_then(|(status, body)| Some((StatusCode::from_u16(status).ok()?, json_bytes(body))));
        Some(answer.map(IntoResponse::into_response).ok_or_else(|| self.silence(node)))
    }
}
