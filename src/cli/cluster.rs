//! The flags of `serve` that make it a node of a cluster.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};

use super::values::address;
use crate::admin::decode;
use crate::cluster::{Credentials, LinkTls, node_address};
use crate::runtime::{self, Tls};

const SECRET_BYTES_MIN: usize = 16;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Cluster")]
pub struct Args {
    /// This node's address for the other nodes, as it is written in --peers
    #[arg(long, value_name = "ADDR", env = "LEVERET_CLUSTER", value_parser = node_address)]
    pub cluster: Option<String>,
    /// The addresses of all nodes, this one included
    #[arg(long, value_name = "ADDR,...", env = "LEVERET_PEERS", value_delimiter = ',', value_parser = node_address)]
    peers: Vec<String>,
    /// A file with the secret that all nodes share
    #[arg(long, value_name = "FILE", env = "LEVERET_CLUSTER_SECRET_FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// Link the nodes over TLS, with --tls-cert and --tls-key, and trust the authorities in this file
    #[arg(long, value_name = "FILE", env = "LEVERET_CLUSTER_TLS_CA")]
    pub cluster_tls_ca: Option<PathBuf>,
}

pub struct Bound {
    pub peers: Vec<String>,
    pub listener: TcpListener,
    pub credentials: Credentials,
}

impl Args {
    pub fn bind(&self, tls: Option<&Arc<Tls>>) -> anyhow::Result<Option<Bound>> {
        let (own, path) = match (&self.cluster, &self.cluster_secret_file) {
            (None, None) if self.peers.is_empty() && self.cluster_tls_ca.is_none() => return Ok(None),
            (Some(own), Some(path)) if !self.peers.is_empty() => (own, path),
            _ => bail!("a cluster needs all of --cluster, --peers and --cluster-secret-file"),
        };
        ensure!(self.peers.contains(own), "--peers must include {own}, written as in --cluster");
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        // Editors add line ends and byte order marks, and not on every node alike.
        let secret = decode(&bytes).map_or_else(|_| bytes.clone(), |text| text.trim().into());
        ensure!(
            secret.len() >= SECRET_BYTES_MIN,
            "the secret in {} must have at least {SECRET_BYTES_MIN} bytes; `openssl rand -hex 32` makes one",
            path.display()
        );
        let secure = |path: &PathBuf| {
            let own = tls.context("--cluster-tls-ca needs --tls-cert and --tls-key")?.clone();
            let client = rustls::ClientConfig::builder_with_provider(runtime::provider())
                .with_safe_default_protocol_versions()?;
            anyhow::Ok(LinkTls {
                own,
                client: client.with_root_certificates(runtime::read_authorities(path)?).with_no_client_auth().into(),
            })
        };
        let credentials = Credentials::new(&secret, self.cluster_tls_ca.as_ref().map(secure).transpose()?);
        let listener =
            runtime::bind(address(own).map_err(|reason| anyhow!("--cluster {own}: {reason}"))?, "--cluster")?;
        Ok(Some(Bound { peers: self.peers.clone(), listener, credentials }))
    }
}
