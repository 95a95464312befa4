//! One HTTP request at a time to a broker: by URL, or through the socket in its data directory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use crate::admin::{OperatorSocket, Stream};
use crate::runtime::{provider, read_authorities};

pub enum Target {
    Url { url: Url, user: String, password: String, authorities: PathBuf },
    DataDir(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:#}")]
    Unreachable(anyhow::Error),
    #[error("{1}")]
    Answered(StatusCode, String),
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

impl Error {
    /// 2 is clap's, for wrong usage.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Unreachable(_) | Self::Answered(StatusCode::SERVICE_UNAVAILABLE, _) => 3,
            Self::Answered(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => 4,
            Self::Answered(StatusCode::NOT_FOUND, _) => 5,
            _ => 1,
        }
    }
}

pub struct Api {
    pub target: Target,
    pub timeout: Duration,
}

/// The first part is taken as it is, and the others are escaped.
pub fn path(parts: &[&str]) -> String {
    let escape = |(at, part): (usize, &&str)| {
        if at == 0 { (*part).to_owned() } else { utf8_percent_encode(part, NON_ALPHANUMERIC).to_string() }
    };
    parts.iter().enumerate().map(escape).collect::<Vec<_>>().join("/").replace("%2D", "-")
}

pub fn parse_answer<'a, T: serde::Deserialize<'a>>(answer: &'a [u8]) -> Result<T, Error> {
    Ok(serde_json::from_slice(answer).context("the answer is not the expected JSON; is this the management port?")?)
}

impl Api {
    /// `path` follows `/api/`. An answer without a body is null.
    pub async fn send(&self, method: Method, path: &str, body: Vec<u8>, reason: Option<&str>) -> Result<Value, Error> {
        let answer = self.fetch(method, path, body, reason).await?;
        if answer.is_empty() { Ok(Value::Null) } else { parse_answer(&answer) }
    }

    /// The same, with the answer unparsed.
    pub async fn fetch(&self, method: Method, path: &str, body: Vec<u8>, reason: Option<&str>) -> Result<Bytes, Error> {
        let request = match &self.target {
            Target::DataDir(_) => Request::builder().uri(format!("/api/{path}")).header(header::HOST, "localhost"),
            Target::Url { url, user, password, .. } => Request::builder()
                .uri(format!("{}/api/{path}", url.path().trim_end_matches('/')))
                .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
                .header(
                    header::AUTHORIZATION,
                    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
                ),
        };
        let request = reason.iter().fold(request, |request, reason| request.header("x-reason", *reason));
        let request = request.method(method).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(Full::new(Bytes::from(body))).context("cannot form the request")?;
        let answer = tokio::time::timeout(self.timeout, self.exchange(request)).await;
        let answer = answer.with_context(|| format!("no answer within {:?}", self.timeout));
        let (status, body) = answer.flatten().map_err(Error::Unreachable)?;
        if status.is_success() {
            return Ok(body);
        }
        let json = serde_json::from_slice::<Value>(&body);
        let reason = match json.as_ref().ok().and_then(|json| json["reason"].as_str()) {
            Some("Not_Authorized") => {
                "login refused; give --user and --password, or --data-dir on the broker's host".into()
            }
            Some("Not Found" | "vhost_not_found") => {
                format!(
                    "not found: {}",
                    percent_encoding::percent_decode_str(path.split('?').next().unwrap_or(path)).decode_utf8_lossy()
                )
            }
            Some(reason) => reason.to_owned(),
            None => format!("the broker answered {status}"),
        };
        Err(Error::Answered(status, reason))
    }

    async fn exchange(&self, request: Request<Full<Bytes>>) -> anyhow::Result<(StatusCode, Bytes)> {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(self.connect().await?)).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await.context("no answer in HTTP; is this the management port?")?;
        Ok((response.status(), response.into_body().collect().await?.to_bytes()))
    }

    async fn connect(&self) -> anyhow::Result<Box<dyn Stream>> {
        let (url, authorities) = match &self.target {
            Target::Url { url, authorities, .. } => (url, authorities),
            Target::DataDir(directory) => {
                let unreachable = || format!("cannot reach a broker through {}", directory.display());
                let socket = OperatorSocket::in_directory(directory).with_context(unreachable)?;
                return Ok(Box::new(UnixStream::connect(socket.path()).await.with_context(unreachable)?));
            }
        };
        let (Some(host), Some(port), "http" | "https") = (url.host_str(), url.port_or_known_default(), url.scheme())
        else {
            bail!("the URL must start with http:// or https://");
        };
        let socket = TcpStream::connect(format!("{host}:{port}")).await;
        let socket = socket.with_context(|| format!("cannot reach a broker at {host}:{port}"))?;
        if url.scheme() == "http" {
            return Ok(Box::new(socket));
        }
        let config = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let config = config.with_root_certificates(read_authorities(authorities)?);
        let name = host.trim_matches(['[', ']']).to_owned().try_into()?;
        let stream = TlsConnector::from(Arc::new(config.with_no_client_auth())).connect(name, socket).await;
        Ok(Box::new(
            stream.with_context(|| format!("no TLS with {host}:{port}, trusting --ca {}", authorities.display()))?,
        ))
    }
}
