//! Prometheus metrics, under RabbitMQ's names where it has them.

use std::fmt::{Display, Write};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use super::broker::Broker;
use super::call::Reply;
use super::host;
use super::members::Members;
use super::totals::{Backlog, Totals};
use crate::base::{COMPATIBLE_VERSION, NodeId};
use crate::cluster::GroupView;
use crate::stats::{Churn, CoreReport, Flow, Histogram, QueueReport, Stats};
use crate::topology::QueueDef;

/// The name after `rabbitmq_global_messages_`, the help, and the counters that it sums.
const FLOWS: [(&str, &str, &[Flow]); 14] = [
    ("received", "Messages received from publishers", &[Flow::Publish]),
    ("received_confirm", "Messages received from publishers that expect confirms", &[Flow::PublishConfirmed]),
    ("routed", "Messages routed, once for each queue", &[Flow::Routed]),
    ("confirmed", "Messages confirmed to publishers", &[Flow::Confirm]),
    ("unroutable_dropped", "Unroutable messages that were dropped", &[Flow::Dropped]),
    ("unroutable_returned", "Unroutable messages that were returned", &[Flow::Returned]),
    ("delivered", "Messages delivered", &[Flow::Deliver, Flow::DeliverNoAck, Flow::Get, Flow::GetNoAck]),
    ("delivered_consume_manual_ack", "Messages delivered to consumers that acknowledge", &[Flow::Deliver]),
    ("delivered_consume_auto_ack", "Messages delivered to consumers that do not acknowledge", &[Flow::DeliverNoAck]),
    ("delivered_get_manual_ack", "Messages got, to be acknowledged", &[Flow::Get]),
    ("delivered_get_auto_ack", "Messages got, not to be acknowledged", &[Flow::GetNoAck]),
    ("get_empty", "Gets that found no message", &[Flow::GetEmpty]),
    ("redelivered", "Messages delivered again", &[Flow::Redeliver]),
    ("acknowledged", "Messages acknowledged by consumers", &[Flow::Ack]),
];

const CHURN: [(&str, &str, Churn); 7] = [
    ("connections_opened", "Connections opened", Churn::ConnectionOpened),
    ("connections_closed", "Connections closed", Churn::ConnectionClosed),
    ("channels_opened", "Channels opened", Churn::ChannelOpened),
    ("channels_closed", "Channels closed", Churn::ChannelClosed),
    ("queues_declared", "Declarations of queues", Churn::QueueDeclared),
    ("queues_created", "Queues created", Churn::QueueCreated),
    ("queues_deleted", "Queues deleted", Churn::QueueDeleted),
];

type Figure = fn(&Backlog) -> u64;

/// What there is of each queue, or of all together.
const QUEUE_FIGURES: [(&str, &str, Figure); 4] = [
    ("queue_messages_ready", "Messages ready for delivery", |it| it.ready),
    ("queue_messages_unacked", "Messages delivered and not yet acknowledged", |it| it.unacked),
    ("queue_messages", "Ready and unacknowledged messages", |it| it.ready + it.unacked),
    ("queue_consumers", "Consumers", |it| it.consumers),
];

#[derive(Clone, Copy, PartialEq)]
enum Endpoint {
    Aggregated,
    PerObject,
    /// Only the queues' series, under a prefix of their own so that they can be scraped beside the totals.
    Detailed,
}

pub fn router(broker: Arc<Broker>) -> Router {
    let endpoint = |endpoint| get(move |State(broker), Query(query)| scrape(broker, endpoint, query));
    Router::new()
        .route("/metrics", endpoint(Endpoint::Aggregated))
        .route("/metrics/per-object", endpoint(Endpoint::PerObject))
        .route("/metrics/detailed", endpoint(Endpoint::Detailed))
        .with_state(broker)
}

/// A page in Prometheus's text format.
#[derive(Default)]
struct Page(String);

impl Page {
    /// Each series is its labels, as [`labels`] writes them, and its value.
    fn family<L: Display, V: Display>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (L, V)>) {
        self.head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        series.into_iter().for_each(|(labels, value)| self.line(format_args!("{name}{labels} {value}")));
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [("", value)]);
    }

    /// `ends` are in the histogram's unit, of which `per_base_unit` make one.
    fn histogram<const BASE: u64>(
        &mut self,
        name: &str,
        help: &str,
        of: &Histogram<BASE>,
        ends: impl IntoIterator<Item = u64>,
        per_base_unit: f64,
    ) {
        self.head(name, help, "histogram");
        for end in ends {
            self.line(format_args!("{name}_bucket{{le=\"{}\"}} {}", end as f64 / per_base_unit, of.count_up_to(end)));
        }
        let (count, sum) = (of.count(), of.sum as f64 / per_base_unit);
        self.line(format_args!("{name}_bucket{{le=\"+Inf\"}} {count}\n{name}_sum {sum}\n{name}_count {count}"));
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        self.line(format_args!("# HELP {name} {help}\n# TYPE {name} {kind}"));
    }

    fn line(&mut self, text: std::fmt::Arguments<'_>) {
        writeln!(self.0, "{text}").expect("a string takes any text");
    }
}

fn labels(pairs: &[(&str, &dyn Display)]) -> String {
    let escape = |value: &dyn Display| value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{{{}}}", pairs.join(","))
}

async fn scrape(broker: Arc<Broker>, endpoint: Endpoint, query: Vec<(String, String)>) -> Reply {
    let mut page = Page::default();
    write_identity(&mut page, &broker, endpoint);
    if endpoint != Endpoint::Detailed {
        let cores = broker.core_reports().await?;
        write_totals(&mut page, &cores);
        write_cores(&mut page, &cores);
        write_process(&mut page, &broker);
        if broker.cluster.is_some() {
            write_cluster(&mut page, &Members::of(&broker).await, &cores);
        }
    }
    let vhosts: Vec<_> =
        query.iter().filter(|(option, _)| option == "vhost").map(|(_, name)| name.as_bytes()).collect();
    let wanted = |def: &&Arc<QueueDef>| vhosts.is_empty() || vhosts.contains(&&*def.vhost);
    let defs = broker.topology().queues().filter(wanted).cloned().collect();
    write_queues(&mut page, &broker.queues(defs, endpoint != Endpoint::Aggregated).await?, endpoint);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0).into_response())
}

fn write_identity(page: &mut Page, broker: &Broker, endpoint: Endpoint) {
    let endpoint = ["aggregated", "per-object", "detailed"][endpoint as usize];
    let identity = labels(&[
        ("rabbitmq_node", &broker.node),
        ("rabbitmq_cluster", &broker.cluster_name()),
        ("rabbitmq_endpoint", &endpoint),
    ]);
    page.family("rabbitmq_identity_info", "The node and its cluster", [(identity, 1)]);
    let build = labels(&[
        ("rabbitmq_version", &COMPATIBLE_VERSION),
        ("product_name", &env!("CARGO_PKG_NAME")),
        ("product_version", &env!("CARGO_PKG_VERSION")),
    ]);
    page.family("rabbitmq_build_info", "The product, and the version of RabbitMQ that it stands in for", [(build, 1)]);
}

fn write_totals(page: &mut Page, cores: &[CoreReport]) {
    let totals = Totals::of(cores);
    let sum = |figure: fn(&CoreReport) -> u64| cores.iter().map(figure).sum::<u64>();
    let protocol = labels(&[("protocol", &"amqp091")]);
    page.single("rabbitmq_connections", "Open connections", totals.connections());
    page.single("rabbitmq_channels", "Open channels", totals.channels());
    page.single("rabbitmq_queues", "Queues", sum(|it| it.queues));
    page.single("rabbitmq_consumers", "Consumers", sum(|it| it.consumers));
    page.family("rabbitmq_global_consumers", "Consumers", [(&protocol, sum(|it| it.consumers))]);
    page.family(
        "rabbitmq_global_publishers",
        "Open channels that have published",
        [(&protocol, sum(|it| it.publishers))],
    );
    for (name, help, churn) in CHURN {
        page.single(&format!("rabbitmq_{name}_total"), help, totals.churn.total(churn));
    }
    for (name, help, parts) in FLOWS {
        let total: u64 = parts.iter().map(|part| totals.flow.total(*part)).sum();
        page.family(&format!("rabbitmq_global_messages_{name}_total"), help, [(&protocol, total)]);
    }
    write_histograms(page, &totals.stats);
}

fn write_histograms(page: &mut Page, stats: &Stats) {
    // No body is larger than the last but one of these.
    let sizes = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
    page.histogram("rabbitmq_message_size_bytes", "Sizes of published bodies", &stats.message_bytes, sizes, 1.0);
    for (name, help, histogram, powers, per_second) in [
        ("sync_duration", "How long syncs of the log took", &stats.sync_us, 5..=23, 1e6),
        ("confirm_duration", "From reading a publish to confirming it", &stats.confirm_us, 3..=23, 1e6),
        ("time_in_queue", "From entering a queue to delivery", &stats.queued_ms, 0..=26, 1e3),
        ("release_lateness", "From the end of a delay or a retry's wait to the release", &stats.late_ms, 0..=16, 1e3),
    ] {
        page.histogram(&format!("leveret_{name}_seconds"), help, histogram, powers.map(|power| 1 << power), per_second);
    }
}

fn write_cores(page: &mut Page, cores: &[CoreReport]) {
    let mut family = |name, help, figure: fn(&CoreReport) -> f64| {
        page.family(name, help, cores.iter().enumerate().map(|(core, it)| (labels(&[("core", &core)]), figure(it))));
    };
    family("leveret_core_busy_seconds_total", "Time that a core has worked", |it| it.busy_us as f64 / 1e6);
    family("leveret_core_load_ratio", "The share of the last few seconds that a core has worked", |it| it.load);
    family("leveret_core_mailbox_depth", "Mail that waits at a core", |it| it.mail_waiting as f64);
    family("leveret_core_queues", "Queues that a core owns", |it| it.queues as f64);
}

fn write_process(page: &mut Page, broker: &Broker) {
    let (vitals, files) = (broker.vitals(), host::files());
    let figures = [
        ("erlang_uptime_seconds", "Time since the broker started", broker.started.elapsed().as_secs()),
        ("process_open_fds", "Open file descriptors", files.open),
        ("process_max_fds", "The limit on open file descriptors", files.most),
        ("process_resident_memory_bytes", "Memory in use", vitals.memory_bytes),
        ("resident_memory_limit_bytes", "Memory use at which publishers are blocked", vitals.memory_limit_bytes),
        ("disk_space_available_bytes", "Free space for the data directory", vitals.disk_free_bytes),
        ("disk_space_available_limit_bytes", "Free space at which publishers are blocked", vitals.disk_limit_bytes),
        ("alarms_memory_used_watermark", "1 while the memory alarm is on", vitals.memory_alarm.into()),
        ("alarms_free_disk_space_watermark", "1 while the disk alarm is on", vitals.disk_alarm.into()),
    ];
    figures.into_iter().for_each(|(name, help, value)| page.single(&format!("rabbitmq_{name}"), help, value));
    if let Some(expiry) = broker.tls.as_ref().and_then(|tls| tls.expiry().duration_since(UNIX_EPOCH).ok()) {
        page.single("leveret_certificate_expiry_timestamp_seconds", "When the certificate expires", expiry.as_secs());
    }
}

fn write_cluster(page: &mut Page, members: &Members<'_>, cores: &[CoreReport]) {
    let (view, undeliverable) = (&members.view, Totals::of(cores).flow.total(Flow::Undeliverable));
    let reached = view.nodes.iter().filter(|node| node.is_reached && node.id != Some(view.own)).count();
    page.single("leveret_cluster_nodes", "Nodes of the cluster", view.nodes.len());
    page.single("leveret_cluster_peers_reached", "Other nodes that this one is linked with", reached);
    let unreached = view.nodes.iter().filter(|node| !node.is_reached).count();
    page.single("rabbitmq_unreachable_cluster_peers_count", "Nodes that this one is not linked with", unreached);
    let help = "Messages without confirms that were dropped because their queue could not be reached";
    page.single("leveret_messages_undeliverable_total", help, undeliverable);
    let groups: Vec<_> = view.all_groups().collect();
    let mut family = |name, help, figure: &dyn Fn(&GroupView) -> u64| {
        page.family(name, help, groups.iter().map(|(name, group)| (labels(&[("group", name)]), figure(group))));
    };
    family("leveret_group_has_leader", "1 while this node knows a leader of the group", &|it| {
        it.leader.is_some().into()
    });
    family("leveret_group_is_leader", "1 while this node leads the group", &|it| (it.leader == Some(view.own)).into());
    family("leveret_group_term", "The leader's term, which rises with each election", &|it| it.term);
    let mut lags = Vec::new();
    for (name, group) in groups.iter().filter(|(_, group)| group.leader == Some(view.own)) {
        let series = |id: &NodeId| labels(&[("group", name), ("member", &members.name_by_id(*id))]);
        lags.extend(group.members.iter().filter_map(|(id, lag)| Some((series(id), (*lag)?))));
    }
    page.family("leveret_group_lag_entries", "Entries that a member lacks, in the groups that this node leads", lags);
}

fn write_queues(page: &mut Page, queues: &[(Arc<QueueDef>, QueueReport)], endpoint: Endpoint) {
    let series: Vec<_> = if endpoint == Endpoint::Aggregated {
        let mut all = Backlog::default();
        queues.iter().for_each(|(_, report)| all.add(&report.into()));
        vec![(String::new(), all)]
    } else {
        queues.iter().map(|(def, it)| (labels(&[("vhost", &def.vhost), ("queue", &def.name)]), it.into())).collect()
    };
    let infix = if endpoint == Endpoint::Detailed { "detailed_" } else { "" };
    let mut family = |prefix, name, help, figure: Figure| {
        page.family(&format!("{prefix}_{infix}{name}"), help, series.iter().map(|(labels, it)| (labels, figure(it))));
    };
    QUEUE_FIGURES.into_iter().for_each(|(name, help, figure)| family("rabbitmq", name, help, figure));
    family("leveret", "queue_messages_scheduled", "Messages that wait for a delay or a retry", |it| it.scheduled);
    if endpoint != Endpoint::Aggregated {
        family("rabbitmq", "queue_messages_published_total", "Messages that entered the queue", |it| {
            it.flow.total(Flow::Publish)
        });
        family("rabbitmq", "queue_messages_acked_total", "Messages acknowledged", |it| it.flow.total(Flow::Ack));
        let ages = series
            .iter()
            .zip(queues)
            .filter_map(|((labels, _), (_, it))| Some((labels, it.oldest_age_ms? as f64 / 1e3)));
        page.family(
            &format!("leveret_{infix}queue_oldest_message_age_seconds"),
            "How long the oldest ready message has waited",
            ages,
        );
    }
}
