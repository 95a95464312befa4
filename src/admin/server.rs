//! Accepting HTTP connections: plain, over TLS, and on the socket in the data directory.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request, Uri, header};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::operator::is_operator;
use crate::runtime::{Tls, machine};

/// How long a TLS handshake or a request's head may take, and a connection may stay idle.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Peer {
    Network(SocketAddr),
    /// It came through the data directory.
    Operator,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub async fn serve_network(listener: TcpListener, tls: Option<Arc<Tls>>, router: Router) {
    // Past this, new connections wait, and leave the descriptors to the store.
    let places = Arc::new(Semaphore::new(machine::http_connections_max()));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (config, router) = (tls.as_ref().map(|tls| tls.http_config()), router.clone());
        socket.set_nodelay(true).ok();
        tokio::spawn(async move {
            let stream: Box<dyn Stream> = match config {
                None => Box::new(socket),
                Some(config) => {
                    Box::new(timeout(IDLE_TIMEOUT, TlsAcceptor::from(config).accept(socket)).await.ok()?.ok()?)
                }
            };
            serve(stream, Peer::Network(peer), router).await;
            drop(place);
            Some(())
        });
    }
}

pub async fn serve_operator(listener: UnixListener, router: Router) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) if !is_operator(&socket) => {}
            Ok((socket, _)) => drop(tokio::spawn(serve(Box::new(socket), Peer::Operator, router.clone()))),
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

async fn serve(stream: Box<dyn Stream>, peer: Peer, router: Router) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        if let Some(uri) = tidied(request.uri()) {
            *request.uri_mut() = uri;
        }
        let response = router.call(request);
        async move {
            response.await.map(|mut response| {
                let headers = response.headers_mut();
                headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
                response
            })
        }
    });
    let mut http = http1::Builder::new();
    let served =
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).serve_connection(TokioIo::new(stream), service);
    if let Err(error) = served.await {
        tracing::debug!(%error, "HTTP connection failed");
    }
}

/// Clients end paths with a slash, and leave the default exchange's name empty.
fn tidied(uri: &Uri) -> Option<Uri> {
    let path = uri.path().strip_prefix("/api/")?;
    let mut tidy = path.strip_suffix('/').unwrap_or(path).to_owned();
    if tidy.starts_with("exchanges/") || tidy.starts_with("bindings/") {
        tidy = tidy.replacen("//", "/amq.default/", 1);
    }
    (tidy != path).then(|| format!("/api/{tidy}?{}", uri.query().unwrap_or_default()).parse().ok())?
}
