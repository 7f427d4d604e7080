//! The HTTP ports. They only ever read the latest status, and show no paths or arguments.
//!
//! `config` reads `--web.config.file`, `reload` keeps it current, `tls` and `passwords` enforce it,
//! and `routes` answers whoever they let through.

mod address;
mod client_certificates;
mod config;
mod files;
mod landing;
mod passwords;
mod reload;
mod routes;
mod tls;

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub use self::address::{CannotListen, ListenAddress};
use self::config::Config;
use self::passwords::Checker;
use self::reload::Reloader;
pub(super) use self::reload::config_is_valid;
use self::routes::Page;
use crate::agent::status::SharedStatus;
use crate::connections::{ACCEPT_PAUSE, Connections};

/// On each address.
const MAX_CLIENTS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_REQUEST: usize = 16 << 10;
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;
/// Anyone can fail a handshake, so one is logged in this time.
const HANDSHAKE_WARNINGS: Duration = Duration::from_mins(1);

/// What every `--web.listen-address` shares.
pub struct Server {
    metrics_path: String,
    shared: Arc<SharedStatus>,
    guard: Option<Guard>,
}

/// What `--web.config.file` adds.
struct Guard {
    config: Reloader,
    passwords: Checker,
    last_warning: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(
        config: Option<&Path>,
        metrics_path: &str,
        shared: Arc<SharedStatus>,
    ) -> Result<Self> {
        let guard = config.map(|path| -> Result<_> {
            Ok(Guard {
                config: Reloader::start(path)?,
                passwords: Checker::start().context("cannot start a thread")?,
                last_warning: Mutex::default(),
            })
        });
        Ok(Self {
            metrics_path: metrics_path.to_owned(),
            shared,
            guard: guard.transpose()?,
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        accept(listener, |stream| self.clone().serve_client(stream)).await;
    }

    async fn serve_client(self: Arc<Self>, stream: TcpStream) {
        let Some(guard) = &self.guard else {
            return answer(stream, |request| std::future::ready(self.page(&request))).await;
        };
        let config = &guard.config.current().await;
        let respond = |request| self.guarded_page(guard, config, request);
        let Some(tls) = &config.tls else {
            return answer(stream, respond).await;
        };
        let mut first = [0];
        if !matches!(stream.peek(&mut first).await, Ok(1)) {
            return;
        }
        if first != [TLS_HANDSHAKE] {
            return answer(stream, |_| async { routes::https_only() }).await;
        }
        match TlsAcceptor::from(tls.server.clone()).accept(stream).await {
            Ok(stream) => answer(stream, respond).await,
            Err(error) => guard.warn_of_handshake(&error),
        }
    }

    async fn guarded_page(
        &self,
        guard: &Guard,
        config: &Config,
        request: Request<Incoming>,
    ) -> Page {
        let credentials = request.headers().get(AUTHORIZATION);
        let mut page = if guard.passwords.admits(&config.users, credentials).await {
            self.page(&request)
        } else {
            routes::unauthorized()
        };
        page.headers_mut().extend(config.headers.clone());
        page
    }

    fn page(&self, request: &Request<Incoming>) -> Page {
        let (method, path) = (request.method(), request.uri().path());
        routes::respond(method, path, &self.metrics_path, &self.shared.read())
    }
}

impl Guard {
    fn warn_of_handshake(&self, error: &io::Error) {
        let mut last = (self.last_warning.lock()).unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() > HANDSHAKE_WARNINGS) {
            *last = Some(Instant::now());
            tracing::warn!(
                event = "tls_failed",
                "a client's TLS handshake failed: {error}"
            );
        } else {
            tracing::debug!(%error, "a client's TLS handshake failed");
        }
    }
}

/// kubelet can show no certificate, and a password in a pod's spec would be no secret.
pub async fn serve_health(listener: TcpListener, shared: Arc<SharedStatus>) {
    let serve_client = |stream| {
        let shared = shared.clone();
        answer(stream, move |request| {
            std::future::ready(routes::health_alone(request.uri().path(), &shared.read()))
        })
    };
    accept(listener, serve_client).await;
}

async fn accept<F>(listener: TcpListener, serve_client: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut connections = Connections::new(MAX_CLIENTS, PATIENCE);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => connections.serve(serve_client(stream)).await,
            Err(error) => {
                tracing::debug!(%error, "cannot accept a client");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// One request, so that each gets the configuration as it is then.
async fn answer<F: Future<Output = Page>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let page = respond(request);
        async { Ok::<_, Infallible>(page.await) }
    });
    let mut server = http1::Builder::new();
    server
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST);
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a client got no answer");
    }
}
