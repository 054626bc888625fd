//! Serves the read-only dashboard, and the metrics for Prometheus.

mod metrics;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use crate::service::Service;

/// The content security policy: the page loads nothing from other sites, and none of them may embed it.
const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'";

/// Adds the security headers. On loopback it also refuses any host name but `localhost`, which stops DNS rebinding: a
/// web page could otherwise read the dashboard by pointing its own name at this computer.
async fn guard(State(loopback): State<bool>, request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let local = |host: &str| host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if loopback && !host.is_some_and(|host| local(host.host())) {
        return (StatusCode::FORBIDDEN, "open this page by the name localhost, or by its IP address").into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in
        [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")]
    {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(crate) async fn serve(listener: TcpListener, service: Arc<Service>) -> Result<()> {
    let file = |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    let metrics = |State(service): State<Arc<Service>>| async move {
        let text = metrics::text(&service.status()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text)
    };
    let router = Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("dashboard.html")))
        .route("/dashboard.css", file("text/css", include_str!("dashboard.css")))
        .route("/dashboard.js", file("text/javascript; charset=utf-8", include_str!("dashboard.js")))
        .route("/health", file("text/plain", "ok\n"))
        .route("/status.json", get(|State(service): State<Arc<Service>>| async move { Json(service.status()) }))
        .route("/metrics", get(metrics))
        .layer(from_fn_with_state(listener.local_addr()?.ip().is_loopback(), guard))
        .with_state(service);
    Ok(axum::serve(listener, router).await?)
}
