//! TLS for AMQP and HTTP, client certificates, and reloading.

use std::net::TcpStream;

use leveret::runtime::{provider, read_authorities};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::kx_group::{X25519, X25519MLKEM768};
use rustls::{ClientConfig, ClientConnection};

use crate::amqp::{Amqp, assert_refused};
use crate::http::Http;
use crate::support::Broker;
use crate::{assert_contains, ctl, managed, write};

/// Writes `AUTHORITY.pem`, and for each holder `HOLDER.pem` and `HOLDER.key`.
fn issue(broker: &Broker, authority: &str, holders: &[&str]) {
    let params = |name: &str| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Shop");
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let mut own = params(authority);
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();
    write(broker, &format!("{authority}.pem"), issuer.pem());
    for holder in holders {
        let key = KeyPair::generate().unwrap();
        write(broker, &format!("{holder}.pem"), params(holder).signed_by(&key, &issuer).unwrap().pem());
        write(broker, &format!("{holder}.key"), key.serialize_pem());
    }
}

pub fn secured(flags: &[&str]) -> Broker {
    let broker =
        managed().flags(["--amqps", "0", "--https", "0", "--tls-cert", "server.pem", "--tls-key", "server.key"]);
    issue(&broker, "ca", &["server", "ann"]);
    broker.flags(flags)
}

/// With a `holder`, it logs in by their certificate, and otherwise as guest.
fn connect(broker: &Broker, authority: &str, holder: Option<&str>) -> Result<Amqp, String> {
    let (address, home) = (broker.address("AMQPS"), broker.home().display());
    let own = holder.map(|it| format!("&auth_mechanism=external&certfile={home}/{it}.pem&keyfile={home}/{it}.key"));
    Amqp::at(&format!("amqps://{address}/%2f?cacertfile={home}/{authority}.pem{}", own.unwrap_or_default()))
}

fn ping_https(broker: &Broker, authority: &str) -> i32 {
    ctl::run(broker, &format!("--url https://{} --ca {authority}.pem ping", broker.address("HTTPS")), "").0
}

#[test]
fn messages_of_any_size_pass_and_plain_text_harms_nobody() {
    let broker = secured(&[]).started();
    let mut amqp = connect(&broker, "ca", None).unwrap();
    assert!(Amqp::at(&format!("amqp://{}", broker.address("AMQPS"))).is_err());
    let bodies = [1, 16_384, 9_000_000].map(|size| (0..size).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    amqp.declare("q", &[]).unwrap();
    bodies.iter().for_each(|body| amqp.publish("", "q", body).unwrap());
    amqp.consume("q").unwrap();
    assert!(bodies.iter().all(|body| amqp.receive() == *body));
    assert_eq!(Http::guest(&broker).column("connections", "ssl_protocol"), ["tlsv1.3"]);
}

#[test]
fn the_key_exchange_is_post_quantum_if_the_client_can() {
    let broker = secured(&[]).started();
    for (kx_groups, chosen) in [(vec![X25519, X25519MLKEM768], X25519MLKEM768), (vec![X25519], X25519)] {
        let config = ClientConfig::builder_with_provider(CryptoProvider { kx_groups, ..(*provider()).clone() }.into());
        let authorities = read_authorities(&broker.home().join("ca.pem")).unwrap();
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(authorities);
        let mut client =
            ClientConnection::new(config.with_no_client_auth().into(), "127.0.0.1".try_into().unwrap()).unwrap();
        client.complete_io(&mut TcpStream::connect(broker.address("AMQPS")).unwrap()).unwrap();
        assert_eq!(client.negotiated_key_exchange_group().unwrap().name(), chosen.name());
    }
}

#[test]
fn a_certificate_logs_in_by_either_name() {
    for (part, user) in [("distinguished-name", "CN=ann,O=Shop"), ("common-name", "ann")] {
        let broker = secured(&["--tls-client-ca", "ca.pem", "--tls-login-from", part]).started();
        assert_refused(connect(&broker, "ca", Some("ann")), "403 ACCESS_REFUSED");
        let admin = Http::guest(&broker);
        admin.add_user(user, "");
        admin.permit("%2f", user, [""; 3]);
        let _open = connect(&broker, "ca", Some("ann")).unwrap();
        assert_eq!(admin.column("connections", "user"), [user]);
        connect(&broker, "ca", None).unwrap();
        issue(&broker, "other", &["ann"]);
        assert!(connect(&broker, "ca", Some("ann")).is_err());
    }
}

#[test]
fn a_certificate_can_be_required() {
    let broker = secured(&["--tls-client-ca", "ca.pem", "--tls-require-client-cert"]).started();
    assert_refused(connect(&broker, "ca", None), "CertificateRequired");
}

#[test]
fn a_hangup_reloads_the_certificate_and_keeps_the_old_one_after_a_fault() {
    let broker = secured(&[]).started();
    let mut early = connect(&broker, "ca", None).unwrap();
    issue(&broker, "next", &["server"]);
    broker.signal(Signal::HUP);
    broker.wait_for_log("reloaded the certificates");
    assert!(connect(&broker, "ca", None).is_err());
    assert_eq!([ping_https(&broker, "next"), ping_https(&broker, "ca")], [0, 3]);
    early.ping().unwrap();

    write(&broker, "server.key", "half written");
    broker.signal(Signal::HUP);
    broker.wait_for_log("keeping the old certificates: server.key holds no");
    connect(&broker, "next", None).unwrap();
}

#[test]
fn a_key_of_another_certificate_is_refused_at_the_start() {
    let mut broker = secured(&[]);
    std::fs::rename(broker.home().join("ann.key"), broker.home().join("server.key")).unwrap();
    assert_contains(
        &broker.try_start().unwrap_err(),
        "server.key is not the key of the first certificate in server.pem",
    );
}
