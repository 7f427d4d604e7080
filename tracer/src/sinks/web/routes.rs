//! The answer to each path.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Response, StatusCode};

use super::landing;
use crate::agent::status::Status;
use crate::sinks::metrics;

const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) type Page = Response<Full<Bytes>>;

pub(super) fn respond(method: &Method, path: &str, metrics_path: &str, status: &Status) -> Page {
    if ![Method::GET, Method::HEAD].contains(method) {
        text(StatusCode::METHOD_NOT_ALLOWED, "only GET")
    } else if path == metrics_path {
        page(StatusCode::OK, METRICS, metrics::render(status))
    } else if path == "/" {
        page(StatusCode::OK, HTML, landing::render(status, metrics_path))
    } else {
        let problem = status.problem.as_deref().unwrap_or("starting");
        health(path, status, problem).unwrap_or_else(|| {
            let hint = format!("not found; the metrics are at {metrics_path}");
            text(StatusCode::NOT_FOUND, &hint)
        })
    }
}

/// For a port that asks for no credentials. It does not say what is wrong.
pub(super) fn health_alone(path: &str, status: &Status) -> Page {
    health(path, status, "not ok; the log says why")
        .unwrap_or_else(|| text(StatusCode::NOT_FOUND, "only /healthz and /readyz are here"))
}

fn health(path: &str, status: &Status, problem: &str) -> Option<Page> {
    let is_well = match path {
        "/healthz" => !status.hung,
        "/readyz" => !status.hung && status.up,
        _ => return None,
    };
    Some(if is_well {
        text(StatusCode::OK, "ok")
    } else {
        text(StatusCode::SERVICE_UNAVAILABLE, problem)
    })
}

pub(super) fn https_only() -> Page {
    text(StatusCode::BAD_REQUEST, "this port takes HTTPS only")
}

pub(super) fn unauthorized() -> Page {
    let mut page = text(StatusCode::UNAUTHORIZED, "a user and password are required");
    let challenge = HeaderValue::from_static(r#"Basic realm="busymount""#);
    page.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    page
}

fn text(code: StatusCode, line: &str) -> Page {
    page(code, TEXT, format!("{line}\n"))
}

fn page(code: StatusCode, kind: &'static str, body: String) -> Page {
    let mut page = Response::new(Full::from(body));
    *page.status_mut() = code;
    let policy = "default-src 'none'; style-src 'unsafe-inline'";
    let headers = [
        (CONTENT_TYPE, kind),
        (ALLOW, "GET, HEAD"),
        (CONTENT_SECURITY_POLICY, policy),
    ];
    page.headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATHS: [&str; 5] = ["/", "/m", "/healthz", "/readyz", "/metrics"];

    fn status(up: bool, hung: bool) -> Status {
        Status {
            up,
            hung,
            ..Status::default()
        }
    }

    fn codes(method: &Method, status: &Status) -> [u16; 5] {
        PATHS.map(|path| respond(method, path, "/m", status).status().as_u16())
    }

    #[test]
    fn only_readiness_depends_on_the_probes() {
        let (starting, up) = (status(false, false), status(true, false));
        assert_eq!(codes(&Method::GET, &starting), [200, 200, 200, 503, 404]);
        assert_eq!(codes(&Method::GET, &up), [200, 200, 200, 200, 404]);
        assert_eq!(codes(&Method::POST, &up), [405; 5]);
    }

    #[test]
    fn a_hung_worker_is_unhealthy() {
        let hung = status(true, true);
        assert_eq!(codes(&Method::GET, &hung), [200, 200, 503, 503, 404]);
    }

    #[test]
    fn the_health_port_has_nothing_else() {
        let codes = PATHS.map(|path| health_alone(path, &status(false, false)).status().as_u16());
        assert_eq!(codes, [404, 404, 200, 503, 404]);
    }
}
