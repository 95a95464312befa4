//! The flags of `serve` that say where it listens, and with which certificate.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::builder::BoolishValueParser;

use super::values::Listen;
use crate::admin::Listener;
use crate::runtime::{self, LoginFrom, Tls, TlsFiles};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Listeners (HOST:PORT, a port on loopback, or off)")]
pub struct Args {
    /// Where to listen for AMQP
    #[arg(long, value_name = "ADDR", env = "LEVERET_AMQP", default_value = "127.0.0.1:5672")]
    amqp: Listen,
    /// Where to listen for AMQP over TLS
    #[arg(long, value_name = "ADDR", env = "LEVERET_AMQPS", default_value = "off")]
    amqps: Listen,
    /// Where to serve the management API [default: 127.0.0.1:15672, if that is free]
    #[arg(long, value_name = "ADDR", env = "LEVERET_HTTP")]
    http: Option<Listen>,
    /// Where to serve the management API over TLS
    #[arg(long, value_name = "ADDR", env = "LEVERET_HTTPS", default_value = "off")]
    https: Listen,
    /// Where to serve Prometheus metrics [default: 127.0.0.1:15692, if that is free]
    #[arg(long, value_name = "ADDR", env = "LEVERET_METRICS")]
    metrics: Option<Listen>,

    /// The broker's certificate and its chain, in PEM. SIGHUP reads these files again
    #[arg(long, value_name = "FILE", env = "LEVERET_TLS_CERT", help_heading = "TLS")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", env = "LEVERET_TLS_KEY", help_heading = "TLS")]
    tls_key: Option<PathBuf>,
    /// The authorities whose client certificates AMQP accepts, for logins by EXTERNAL
    #[arg(long, value_name = "FILE", env = "LEVERET_TLS_CLIENT_CA", help_heading = "TLS")]
    tls_client_ca: Option<PathBuf>,
    /// Refuse AMQP clients that show no certificate
    #[arg(long, env = "LEVERET_TLS_REQUIRE_CLIENT_CERT", value_parser = BoolishValueParser::new(), help_heading = "TLS")]
    tls_require_client_cert: bool,
    /// The part of a client's certificate that names its user
    #[arg(
        long,
        value_name = "PART",
        env = "LEVERET_TLS_LOGIN_FROM",
        default_value = "distinguished-name",
        help_heading = "TLS"
    )]
    tls_login_from: LoginFrom,
}

/// Bound, and not accepting yet.
pub struct Listeners {
    pub amqp: Option<TcpListener>,
    pub amqps: Option<TcpListener>,
    pub http: Option<TcpListener>,
    pub https: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
    pub tls: Option<Arc<Tls>>,
}

impl Args {
    /// `links_use_tls` says that the cluster needs the certificate too.
    pub fn bind(&self, links_use_tls: bool) -> anyhow::Result<Listeners> {
        ensure!(self.amqp.0.or(self.amqps.0).is_some(), "--amqp and --amqps cannot both be off");
        let bind = |listen: Listen, flag| listen.0.map(|address| runtime::bind(address, flag)).transpose();
        // A port that nobody asked for does not keep a second broker on the host from starting.
        let bind_or_usual = |listen: Option<Listen>, port, flag| match listen {
            Some(listen) => bind(listen, flag),
            None => {
                let usual = runtime::bind((Ipv4Addr::LOCALHOST, port).into(), flag);
                Ok(usual.inspect_err(|error| tracing::warn!("{flag} is off: {error:#}")).ok())
            }
        };
        Ok(Listeners {
            tls: self.load_tls(links_use_tls)?.map(Arc::new),
            amqp: bind(self.amqp, "--amqp")?,
            amqps: bind(self.amqps, "--amqps")?,
            https: bind(self.https, "--https")?,
            http: bind_or_usual(self.http, 15672, "--http")?,
            metrics: bind_or_usual(self.metrics, 15692, "--metrics")?,
        })
    }

    fn load_tls(&self, links_use_tls: bool) -> anyhow::Result<Option<Tls>> {
        let (require_client_certificate, client_ca) = (self.tls_require_client_cert, self.tls_client_ca.clone());
        ensure!(client_ca.is_some() || !require_client_certificate, "--tls-require-client-cert needs --tls-client-ca");
        ensure!(client_ca.is_none() || self.amqps.0.is_some(), "--tls-client-ca needs --amqps");
        match (links_use_tls || self.amqps.0.or(self.https.0).is_some(), self.tls_cert.clone(), self.tls_key.clone()) {
            (false, None, None) => Ok(None),
            (false, ..) => {
                bail!("nothing would use the certificate; give --amqps or --https, such as --amqps 0.0.0.0:5671")
            }
            (true, Some(certificate), Some(key)) => {
                let login_from = self.tls_login_from;
                Tls::load(TlsFiles { certificate, key, client_ca, require_client_certificate, login_from }).map(Some)
            }
            _ => bail!("--amqps, --https and --cluster-tls-ca need --tls-cert and --tls-key"),
        }
    }
}

/// Each listener's protocol as the API names it, and as the log does.
const PROTOCOLS: [(&str, &str); 5] =
    [("amqp", "AMQP"), ("amqp/ssl", "AMQPS"), ("http", "HTTP"), ("https", "HTTPS"), ("http/prometheus", "metrics")];

impl Listeners {
    /// Those that are on with their names in the log, AMQP first.
    pub fn describe(&self) -> (Vec<Listener>, Vec<String>) {
        let all = [&self.amqp, &self.amqps, &self.http, &self.https, &self.metrics].into_iter().zip(PROTOCOLS);
        let describe = |(socket, (protocol, name)): (&Option<TcpListener>, _)| {
            let address = socket.as_ref()?.local_addr().ok()?;
            Some((Listener { protocol, address }, format!("listening on {address} for {name}")))
        };
        all.filter_map(describe).unzip()
    }
}
