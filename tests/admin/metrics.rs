//! The pages that Prometheus scrapes.

use serde_json::json;

use crate::amqp::Amqp;
use crate::http::Http;
use crate::support::eventually;
use crate::{assert_contains, managed};

/// What RabbitMQ's Grafana overview reads, besides the counters that the test checks by value.
const GRAFANA: &str = "identity_info build_info erlang_uptime_seconds channels global_consumers global_publishers \
    connections_opened_total connections_closed_total channels_opened_total channels_closed_total queues_declared_total \
    queues_created_total queues_deleted_total global_messages_received_confirm_total global_messages_routed_total \
    global_messages_delivered_total global_messages_redelivered_total global_messages_acknowledged_total \
    global_messages_get_empty_total global_messages_unroutable_dropped_total global_messages_unroutable_returned_total \
    global_messages_delivered_consume_auto_ack_total global_messages_delivered_get_auto_ack_total \
    global_messages_delivered_get_manual_ack_total message_size_bytes process_open_fds process_max_fds \
    process_resident_memory_bytes resident_memory_limit_bytes disk_space_available_bytes disk_space_available_limit_bytes";

#[test]
fn a_scrape_counts_what_has_happened() {
    let broker = managed().env("LEVERET_METRICS", "127.0.0.1:0").started();
    let (admin, mut amqp) = (Http::guest(&broker), Amqp::at(&broker.uri()).unwrap());
    admin.put("queues/%2f/q", json!({ "durable": true }));
    admin.put("queues/%2f/a%22b%5C", json!({}));
    let persistent = json!({ "routing_key": "q", "payload": "x", "properties": { "delivery_mode": 2 } });
    admin.post("exchanges/%2f/amq.default/publish", persistent);
    admin.publish("a\"b\\", "x");
    amqp.consume("q").unwrap();
    amqp.receive();

    let scrape = |path| Http::anonymous(broker.address("metrics")).raw("GET", path, b"").body;
    let page = scrape("/metrics");
    GRAFANA.split(' ').for_each(|name| assert_contains(&page, &format!("# TYPE rabbitmq_{name} ")));
    for line in [
        "rabbitmq_connections 1",
        "rabbitmq_queues 2",
        r#"rabbitmq_message_size_bytes_bucket{le="100"} 2"#,
        "rabbitmq_queue_messages_ready 1",
        "rabbitmq_queue_messages_unacked 1",
        r#"rabbitmq_global_messages_received_total{protocol="amqp091"} 2"#,
        r#"rabbitmq_global_messages_confirmed_total{protocol="amqp091"} 2"#,
        r#"rabbitmq_global_messages_delivered_consume_manual_ack_total{protocol="amqp091"} 1"#,
        r#"leveret_core_mailbox_depth{core="1"} 0"#,
        "leveret_confirm_duration_seconds_count 2",
        "leveret_time_in_queue_seconds_count 1",
    ] {
        assert_contains(&page, &format!("\n{line}\n"));
    }
    assert!(!page.contains("leveret_sync_duration_seconds_count 0") && !page.contains("queue=\""));
    assert_contains(&scrape("/metrics/per-object"), r#"rabbitmq_queue_messages_ready{vhost="/",queue="a\"b\\"} 1"#);
    assert_contains(
        &scrape("/metrics/detailed?vhost=/"),
        r#"rabbitmq_detailed_queue_consumers{vhost="/",queue="q"} 1"#,
    );
    assert!(!scrape("/metrics/detailed?vhost=other").contains("queue=\""));
}

#[test]
fn a_released_delay_counts_toward_the_lateness() {
    let broker = managed().env("LEVERET_METRICS", "127.0.0.1:0").started();
    let (admin, scraper) = (Http::guest(&broker), Http::anonymous(broker.address("metrics")));
    admin.put(
        "exchanges/%2f/later",
        json!({ "type": "x-delayed-message", "arguments": { "x-delayed-type": "fanout" } }),
    );
    for ms in [3_600_000, 1] {
        let delayed = json!({ "routing_key": "", "payload": "x", "properties": { "headers": { "x-delay": ms } } });
        admin.post("exchanges/%2f/later/publish", delayed);
    }
    let has_one = || scraper.raw("GET", "/metrics", b"").body.contains("\nleveret_release_lateness_seconds_count 1\n");
    eventually("the release", || has_one().then_some(()));
}
