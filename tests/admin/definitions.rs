//! Definitions files: export, import, the dry run, and the import at a start.

use serde_json::{Value, json};

use crate::amqp::{Amqp, assert_refused};
use crate::http::Http;
use crate::{assert_contains, managed, write};

/// Each password is `example-` and the user's name.
const FILE: &str = r#"{
  "rabbit_version": "3.13.0",
  "bindings": [{"vhost": "shop", "source": "events", "destination": "orders", "destination_type": "queue", "routing_key": "é.#"}],
  "users": [
    {"name": "md5", "password_hash": "c2FsdPnwpH+JP+ej9KhfDhBzAho=", "tags": "administrator, monitoring"},
    {"name": "sha256", "password_hash": "c2FsdBvfwqk6A4/EXqoMEC2sloKcm4xS4kxtT/7W4J9mOBCY", "tags": ["management"], "limits": {"max-channels": 5}},
    {"name": "sha512", "password_hash": "c2FsdHPcQ4ieSHpJYrfZb9GGYJPjZyGoV6wA8XIxxBJxlPVoYsAAXwqvIEREN5qxo1gL8ajPsvAX5aQF6RDASsbPGUc=", "hashing_algorithm": "rabbit_password_hashing_sha512"},
    {"name": "plain", "password": "example-plain"}
  ],
  "vhosts": [{"name": "shop", "metadata": {"description": "The shop", "tags": ["a"]}}],
  "permissions": [{"user": "md5", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"}],
  "topic_permissions": [{"user": "md5", "vhost": "shop", "exchange": "events", "write": "^a", "read": ""}],
  "parameters": [
    {"vhost": "shop", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 10}},
    {"vhost": "shop", "component": "operator_policy", "name": "cap", "value": {"pattern": "", "definition": {"max-length": 9}}}
  ],
  "policies": [{"vhost": "shop", "name": "ha", "pattern": "^(?!amq\\.).*", "definition": {"ha-mode": "all"}}],
  "queues": [{"vhost": "shop", "name": "orders", "durable": true, "arguments": {"x-queue-mode": "lazy"}}],
  "exchanges": [{"vhost": "shop", "name": "events", "type": "topic", "durable": true, "arguments": []}]
}"#;

fn import(admin: &Http, query: &str, file: impl AsRef<[u8]>) -> crate::http::Answer {
    admin.raw("POST", &format!("/api/definitions{query}"), file.as_ref())
}

#[test]
fn every_kind_of_hash_logs_in_and_an_export_imports_as_the_same() {
    let (first, second) = (managed().started(), managed().started());
    let (from, to) = (Http::guest(&first), Http::guest(&second));
    assert_eq!(import(&from, "", FILE).status, 204);
    let export = from.get("definitions");
    to.post("definitions", export.clone());
    assert_eq!(to.get("definitions"), export);
    assert_eq!(export["parameters"].as_array().unwrap().len(), 2);
    for user in ["md5", "sha256", "sha512", "plain"] {
        to.permit("%2f", user, [""; 3]);
        assert_refused(Amqp::open(&second, &format!("{user}:wrong"), "%2f"), "403");
        Amqp::open(&second, &format!("{user}:example-{user}"), "%2f").unwrap();
    }
    to.put("vhosts/copy", json!({}));
    to.post("definitions/copy", to.get("definitions/shop"));
    assert_eq!(to.get("definitions/copy"), to.get("definitions/shop"));
}

#[test]
fn a_dry_run_lists_the_changes_and_what_has_no_effect() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    let (before, file) = (admin.get("definitions"), FILE.replace(r#""arguments": []"#, r#""argumnts": {}"#));
    let report = import(&admin, "?dry_run=true", &file).json();
    assert_eq!(admin.get("definitions"), before);
    assert_contains(&report["changes"].to_string(), "add queue 'orders' in vhost 'shop'");
    let idle = [
        "'ha-mode' of policy 'ha' in vhost 'shop'",
        "'x-queue-mode' of queue 'orders' in vhost 'shop'",
        "field 'argumnts' of exchanges[0]; did you mean 'arguments'?",
    ];
    assert_eq!(report["without_effect"], json!(idle));
    assert_eq!(import(&admin, "?report=true", &file).json(), report);
    assert_eq!(import(&admin, "?dry_run=true", &file).json()["changes"], json!([]));
}

#[test]
fn a_file_reads_the_same_as_windows_saves_it() {
    let broker = managed().started();
    let (admin, windows) = (Http::guest(&broker), format!("\u{FEFF}{}", FILE.replace('\n', "\r\n")));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let report = |file: &[u8]| -> Value { import(&admin, "?dry_run=true", file).json() };
    assert_eq!([report(windows.as_bytes()), report(&utf16)], [report(FILE.as_bytes()), report(FILE.as_bytes())]);
}

#[test]
fn a_fault_names_its_place_and_nothing_is_imported() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    let before = admin.get("definitions");
    for (right, wrong, cause) in [
        (r#""destination": "orders""#, r#""destination": "other""#, "bindings[0] on line 3: no queue 'other'"),
        (r#""type": "topic""#, r#""type": "tropic""#, "exchanges[0] on line 19: unknown exchange type 'tropic'"),
        (r#""durable": true"#, r#""Durable": false"#, "queues[0] on line 18: unknown field 'Durable'"),
        (r#""example-plain""#, r#"["example-plain"]"#, "users[3] on line 8: 'password' must be a string"),
        ("hashing_sha512", "hashing_md5", "users[2] on line 7: a hash by rabbit_password_hashing_md5 has 20 bytes"),
        (r#""queues""#, r#""Queues""#, "unknown section 'Queues' on line 18; did you mean 'queues'?"),
        (r#""3.13.0","#, r#""3.13.0""#, "line 3 column 3"),
    ] {
        let answer = import(&admin, "", FILE.replace(right, wrong));
        assert!(answer.status == 400 && answer.body.contains(cause) && !answer.body.contains("example-"), "{answer:?}");
    }
    assert_eq!(admin.get("definitions"), before);
}

#[test]
fn a_file_at_the_first_start_takes_the_place_of_the_default_user() {
    let mut broker = managed().flags(["--definitions", "file.json"]);
    write(&broker, "file.json", FILE.replace("\"topic\"", "\"tropic\""));
    assert_contains(&broker.try_start().unwrap_err(), "cannot import file.json: exchanges[0] on line 19");
    write(&broker, "file.json", FILE);
    broker.start();
    assert_eq!(Http::guest(&broker).status("GET", "whoami"), 401);
    let admin = Http::guest(&broker).login("md5", "example-md5");
    assert_eq!(admin.column("vhosts", "name"), ["shop"]);

    admin.delete("queues/shop/orders");
    admin.put("queues/shop/orders", json!({ "durable": true, "arguments": { "x-max-length": 1 } }));
    broker.stop();
    broker.start();
    assert_contains(&broker.log(), "left as it is: inequivalent arg");
}

#[test]
fn a_file_that_names_no_virtual_host_gets_the_usual_one() {
    let mut broker = managed().flags(["--definitions", "file.json"]);
    write(&broker, "file.json", r#"{"queues": [{"vhost": "/", "name": "q"}]}"#);
    broker.start();
    assert_contains(&broker.log(), "(2 changes)");
    assert_contains(&broker.log(), "there is no user");
}

#[test]
fn a_file_may_be_larger_than_other_requests() {
    let broker = managed().started();
    let (admin, padded) = (Http::guest(&broker), format!("{FILE}{}", " ".repeat(33 << 20)));
    assert_eq!(import(&admin, "", padded).status, 204);
    let answer = import(&admin.header("content-length: 268435457"), "", "");
    assert!(answer.status == 413 && answer.body.contains("268435456 bytes"), "{answer:?}");
    std::fs::File::create(broker.home().join("huge.json")).unwrap().set_len(268_435_457).unwrap();
    assert_contains(&crate::ctl::run(&broker, "--data-dir data import_definitions huge.json", "").1, "larger than 256");
}
