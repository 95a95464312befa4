//! The configuration file, and what `serve` tells a service manager.

use std::os::unix::net::UnixDatagram;

use crate::http::Http;
use crate::support::{Broker, PATIENCE};
use crate::{assert_contains, managed, write};

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let mut broker = managed().flags(["--config", "leveret.toml", "--default-vhost", "flag"]);
    broker = broker.env("RABBITMQ_DEFAULT_VHOST", "variable").env("RABBITMQ_DEFAULT_USER", "variable");
    let file = "\u{FEFF}disk-free-limit = 1_000\r\nbusy_poll = false\r\n[default]\r\nvhost = 'file'\r\nuser = 'file'\r\npass = 'file'\r\n";
    write(&broker, "leveret.toml", file);
    broker.start();
    let admin = Http::guest(&broker).login("variable", "file");
    assert_eq!(admin.column("vhosts", "name"), ["flag"]);
    assert_eq!(admin.column("nodes", "disk_free_limit"), [1000]);
}

#[test]
fn a_faulty_file_is_refused_with_its_line() {
    let mut broker = Broker::new(1).env("LEVERET_CONFIG", "leveret.toml");
    for (file, cause) in [
        ("\nmemory_limt = '1GiB'", "leveret.toml, line 2: unknown key 'memory_limt'; did you mean 'memory_limit'?"),
        ("[tls]\ncerts = 'a'", "did you mean 'tls_cert'?"),
        ("memory_limit = 0.6", "line 1: invalid 'memory_limit': expected a size such as 2GiB"),
        ("cores = [1]", "line 1: invalid 'cores'"),
        ("busy_poll = 'maybe'", "line 1: invalid 'busy_poll'"),
        ("tls_key = 'a'\n[tls]\nkey = 'b'", "is given twice"),
        ("default_pass = hunter2", "leveret.toml, line 1"),
        ("amqps = 0", "need --tls-cert and --tls-key"),
    ] {
        write(&broker, "leveret.toml", file);
        let log = broker.try_start().unwrap_err();
        assert!(log.contains(cause) && !log.contains("hunter2"), "{file}: {log}");
    }
}

#[test]
fn the_packaged_file_is_valid_with_every_key_in_use() {
    let packaged = include_str!("../../scripts/package/leveret.toml").replace("\n#", "\n").replace("\n ", "\n# ");
    let mut broker =
        Broker::new(1).flags(["--config", "leveret.toml", "--amqps", "0", "--https", "0", "--tls-cert", "missing"]);
    write(&broker, "leveret.toml", packaged);
    assert_contains(&broker.try_start().unwrap_err(), "cannot read certificates from missing");
}

#[test]
fn a_port_that_was_asked_for_and_is_taken_is_an_error() {
    let first = managed().started();
    let mut second = Broker::new(1).env("LEVERET_METRICS", first.address("HTTP").to_string());
    assert_contains(&second.try_start().unwrap_err(), "give another address with --metrics");
}

#[test]
fn the_service_manager_hears_of_the_start_and_the_stop() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut broker = Broker::new(1).env("NOTIFY_SOCKET", &path).started();
    broker.stop();
    for state in ["READY=1", "STOPPING=1"] {
        let mut buffer = [0; 64];
        let count = socket.recv(&mut buffer).unwrap();
        assert_eq!(buffer[..count].trim_ascii(), state.as_bytes());
    }
}
