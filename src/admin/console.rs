//! Serving the web console, whose files in `console/site` are part of the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, no string that becomes markup or code, and no page around it.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal)*) => { &[$(($name, include_bytes!(concat!("../../console/site/", $name)))),*] };
}

const FILES: &[(&str, &[u8])] = embedded! {
    "charts.css"
    "frame.css"
    "icon.svg"
    "index.html"
    "lib/api.js"
    "lib/chart.js"
    "lib/dialog.js"
    "lib/dom.js"
    "lib/format.js"
    "lib/icons.js"
    "lib/parts.js"
    "lib/route.js"
    "lib/table.js"
    "lib/traffic.js"
    "main.js"
    "pages/access.js"
    "pages/bindings.js"
    "pages/connections.js"
    "pages/definitions.js"
    "pages/exchanges.js"
    "pages/login.js"
    "pages/messages.js"
    "pages/overview.js"
    "pages/policies.js"
    "pages/queue.js"
    "pages/queues.js"
    "pages/routing.js"
    "pages/shovels.js"
    "parts.css"
};

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(name, bytes)| {
        let path = if name == "index.html" { "/".to_owned() } else { format!("/console/{name}") };
        let content_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
        ];
        router.route(&path, get(async move || (headers, bytes)))
    })
}
