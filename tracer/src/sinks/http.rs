//! The HTTP port. It only ever reads the latest status, and shows no paths or arguments.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::{landing, metrics};
use crate::agent::status::{SharedStatus, Status};
use crate::connections::{ACCEPT_PAUSE, Connections};

const MAX_CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REQUEST: usize = 16 << 10;
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// `HOST:PORT`, or `:PORT` for every address.
#[derive(Clone, Debug)]
pub struct ListenAddress {
    text: String,
    /// The one that sets it.
    flag: &'static str,
    candidates: Vec<SocketAddr>,
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let candidates = match text.strip_prefix(':').map(str::parse::<u16>) {
            // The first takes IPv4 too, where the node has IPv6 at all.
            Some(Ok(port)) => vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ],
            _ => text
                .to_socket_addrs()
                .map_err(|error| format!("{error}; write it as HOST:PORT or :PORT"))?
                .collect(),
        };
        Ok(Self {
            text: text.to_owned(),
            flag: "--web.listen-address",
            candidates,
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen on {address}: {cause}. Stop what has the port, or choose another with {flag}"
)]
pub struct CannotListen {
    address: String,
    flag: &'static str,
    cause: io::Error,
}

impl CannotListen {
    pub fn is_taken(&self) -> bool {
        self.cause.kind() == io::ErrorKind::AddrInUse
    }
}

impl ListenAddress {
    pub fn loopback(port: u16, flag: &'static str) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        Self {
            text: address.to_string(),
            flag,
            candidates: vec![address],
        }
    }

    pub fn bind(&self) -> Result<tokio::net::TcpListener, CannotListen> {
        let listener = TcpListener::bind(&self.candidates[..]).and_then(|listener| {
            listener.set_nonblocking(true)?;
            tokio::net::TcpListener::from_std(listener)
        });
        listener.map_err(|cause| CannotListen {
            address: self.text.clone(),
            flag: self.flag,
            cause,
        })
    }
}

pub async fn serve(
    listener: tokio::net::TcpListener,
    metrics_path: Arc<str>,
    shared: Arc<SharedStatus>,
) {
    let mut connections = Connections::new(MAX_CLIENTS, PATIENCE);
    loop {
        let accepted = listener
            .accept()
            .await
            .inspect_err(|error| tracing::debug!(%error, "cannot accept a client"));
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (metrics_path, shared) = (metrics_path.clone(), shared.clone());
        let service = service_fn(move |request| {
            let response = respond(
                request.method(),
                request.uri().path(),
                &metrics_path,
                &shared.read(),
            );
            async { Ok::<_, Infallible>(response) }
        });
        let mut server = http1::Builder::new();
        server
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST);
        connections
            .serve(server.serve_connection(TokioIo::new(stream), service))
            .await;
    }
}

fn respond(
    method: &Method,
    path: &str,
    metrics_path: &str,
    status: &Status,
) -> Response<Full<Bytes>> {
    let (code, kind, body) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET\n".into())
        }
        _ if path == metrics_path => (StatusCode::OK, METRICS, metrics::render(status)),
        "/" => (
            StatusCode::OK,
            "text/html; charset=utf-8",
            landing::render(status, metrics_path),
        ),
        "/readyz" | "/healthz" if status.hung || path == "/readyz" && !status.up => (
            StatusCode::SERVICE_UNAVAILABLE,
            TEXT,
            format!("{}\n", status.problem.as_deref().unwrap_or("starting")),
        ),
        "/healthz" | "/readyz" => (StatusCode::OK, TEXT, "ok\n".into()),
        _ => (
            StatusCode::NOT_FOUND,
            TEXT,
            format!("not found; the metrics are at {metrics_path}\n"),
        ),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = code;
    let policy = "default-src 'none'; style-src 'unsafe-inline'";
    let headers = [
        (CONTENT_TYPE, kind),
        (ALLOW, "GET, HEAD"),
        (CONTENT_SECURITY_POLICY, policy),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readiness_depends_on_the_probes() {
        let code = |method, path, up| {
            respond(
                &method,
                path,
                "/m",
                &Status {
                    up,
                    ..Status::default()
                },
            )
            .status()
            .as_u16()
        };
        assert_eq!(
            ["/", "/m", "/healthz", "/readyz", "/metrics"].map(|path| code(
                Method::GET,
                path,
                false
            )),
            [200, 200, 200, 503, 404]
        );
        assert_eq!(code(Method::GET, "/readyz", true), 200);
        assert_eq!(code(Method::POST, "/m", true), 405);
    }

    #[test]
    fn a_hung_worker_is_unhealthy() {
        let status = Status {
            hung: true,
            ..Status::default()
        };
        assert_eq!(
            respond(&Method::GET, "/healthz", "/m", &status).status(),
            503
        );
    }

    #[test]
    fn an_address_may_be_a_port_alone() {
        assert_eq!(
            ":10116".parse::<ListenAddress>().unwrap().candidates.len(),
            2
        );
        assert_eq!(
            "[::1]:80".parse::<ListenAddress>().unwrap().candidates[0].port(),
            80
        );
        assert!(
            "10116"
                .parse::<ListenAddress>()
                .unwrap_err()
                .contains(":PORT")
        );
    }
}
