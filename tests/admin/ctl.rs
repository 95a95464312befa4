//! `leveret ctl`.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::amqp::Amqp;
use crate::http::Http;
use crate::support::{Broker, command};
use crate::{assert_contains, managed};

/// Runs a line whose words are parted by spaces, and gives the exit code and all that was printed.
pub fn run(broker: &Broker, line: &str, input: &str) -> (i32, String) {
    let mut command = command();
    command.arg("ctl").args(line.split(' ')).current_dir(broker.home());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn by_url(broker: &Broker, line: &str) -> (i32, String) {
    run(broker, &format!("--url {} {line}", broker.address("HTTP")), "")
}

#[track_caller]
fn ok(broker: &Broker, line: &str) -> String {
    let (code, output) = by_url(broker, line);
    assert_eq!(code, 0, "{line}: {output}");
    output
}

#[test]
fn the_common_verbs_set_up_a_tenant() {
    let broker = managed().started();
    for line in [
        "await_startup",
        "add_vhost a/b --default-queue-type quorum",
        "add_user ann secret",
        "set_user_tags ann management monitoring",
        "set_permissions -p a/b ann .* .* ^q",
        "set_topic_permissions -p a/b ann amq.topic ^a ^b",
        r#"set_policy -p a/b --priority -1 --apply-to queues short ^q {"max-length":5}"#,
        r#"set_vhost_limits -p a/b {"max-queues":3}"#,
        r#"set_user_limits ann {"max-channels":3}"#,
    ] {
        assert_eq!(ok(&broker, line), "");
    }
    let mut amqp = Amqp::open(&broker, "ann:secret", "a%2fb").unwrap();
    amqp.declare("q\u{1b}[2J\t", &[]).and_then(|()| amqp.declare("q", &[])).unwrap();
    amqp.publish("", "q", b"x").and_then(|()| amqp.declare("q", &[])).unwrap();
    assert_eq!(
        ok(&broker, "list_queues -p a/b name messages policy"),
        "name\tmessages\tpolicy\nq\t1\tshort\nq\\u{1b}[2J\\t\t0\tshort\n"
    );
    ok(&broker, "purge_queue -p a/b q");
    let listed: Value = serde_json::from_str(&ok(&broker, "list_queues -p a/b --json messages")).unwrap();
    assert_eq!(listed, json!([{ "messages": 0 }, { "messages": 0 }]));
    assert_eq!(ok(&broker, "list_users -s"), "ann\tmanagement,monitoring\nguest\tadministrator\n");
    assert_eq!(ok(&broker, "list_connections -s user vhost"), "ann\ta/b\n");
    assert_contains(&ok(&broker, "status"), "2, with 0 consumers");

    ok(&broker, "export_definitions all.json");
    let before = ok(&broker, "export_definitions -");
    assert_contains(&before, "\"vhosts\": [\n    {\"default_queue_type\":");
    ok(&broker, "delete_vhost a/b");
    assert_contains(&ok(&broker, "import_definitions --dry-run all.json"), "add policy 'short' in vhost 'a/b'\n");
    assert_eq!(ok(&broker, "import_definitions all.json"), "6 changes made\n");
    assert_eq!(ok(&broker, "export_definitions -"), before);
}

#[test]
fn the_exit_code_tells_what_went_wrong() {
    let mut broker = managed().started();
    for (line, code, cause) in [
        ("add_user guest x", 1, "exists already"),
        ("list_users nam", 1, "did you mean 'name'?"),
        ("list_queue", 2, "list_queues"),
        ("--password wrong list_users", 4, "login refused"),
        ("purge_queue missing", 5, "no queue 'missing'"),
        ("browse missing", 5, "no queue 'missing'"),
    ] {
        let (found, output) = by_url(&broker, line);
        assert!(found == code && output.contains(cause), "{line}: {found} {output}");
    }
    broker.stop();
    assert_eq!(run(&broker, "--data-dir data status", "").0, 3);
}

#[test]
fn an_operator_on_the_host_resets_a_lost_password() {
    let mut broker = managed().env("RABBITMQ_DEFAULT_PASS", "lost").env("LEVERET_HTTP", "off").started();
    broker.kill();
    broker.start();
    assert_eq!(run(&broker, "--data-dir data change_password guest", "found\r\n"), (0, String::new()));
    broker.stop();
    let broker = broker.env("LEVERET_HTTP", "127.0.0.1:0").started();
    assert_eq!(Http::guest(&broker).login("guest", "found").get("whoami")["tags"], json!(["administrator"]));
}

#[test]
fn completions_know_the_verbs() {
    for shell in ["bash", "zsh", "fish"] {
        let script = command().args(["completions", shell]).output().unwrap().stdout;
        assert!(String::from_utf8(script).unwrap().contains("set_permissions"), "{shell}");
    }
}
