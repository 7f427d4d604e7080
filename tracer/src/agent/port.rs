//! Getting a port, which an agent that is dying, or another program, may still have.

use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::{TAKEOVER, TAKEOVER_RETRY};
use crate::sinks::web::{CannotListen, ListenAddress};

/// How often a sidecar tries again for a port that is taken.
const LISTEN_RETRY: Duration = Duration::from_secs(5);

/// Serves it in the background. A port that is free is open when this returns, so whoever reads
/// of the worker in the log can connect. With `keep_running`, any other holds nothing up.
pub(super) async fn open<F: Future<Output = ()> + Send>(
    address: &ListenAddress,
    keep_running: bool,
    serve: impl FnOnce(TcpListener) -> F + Send + 'static,
) -> Result<(), CannotListen> {
    let bound = if keep_running {
        address.bind().ok()
    } else {
        Some(take_over(address).await?)
    };
    let address = address.clone();
    tokio::spawn(async move {
        let listener = match bound {
            Some(listener) => listener,
            None => keep_trying(&address).await,
        };
        serve(listener).await;
    });
    Ok(())
}

async fn take_over(address: &ListenAddress) -> Result<TcpListener, CannotListen> {
    let started = Instant::now();
    loop {
        match address.bind() {
            Err(error) if error.is_taken() && started.elapsed() < TAKEOVER => {
                sleep(TAKEOVER_RETRY).await;
            }
            bound => return bound,
        }
    }
}

async fn keep_trying(address: &ListenAddress) -> TcpListener {
    match take_over(address).await {
        Ok(listener) => return listener,
        Err(error) => tracing::error!(event = "listen_failed", "{error}"),
    }
    loop {
        sleep(LISTEN_RETRY).await;
        match address.bind() {
            Ok(listener) => return listener,
            Err(error) => tracing::debug!("{error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener, TcpStream};

    use super::*;

    /// `host` keeps each test on a loopback address that nothing else binds.
    fn squatter(host: &str) -> (TcpListener, SocketAddr) {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    async fn open_at(address: SocketAddr, keep_running: bool) -> Result<(), CannotListen> {
        let address = ListenAddress::parse(&address.to_string(), "--flag").unwrap();
        open(&address, keep_running, async |_kept| {
            std::future::pending::<()>().await;
        })
        .await
    }

    #[tokio::test]
    async fn a_free_port_is_open_before_any_other_task_has_run() {
        for keep_running in [false, true] {
            let (_, address) = squatter("127.0.1.16");

            open_at(address, keep_running).await.unwrap();

            assert!(TcpStream::connect(address).is_ok(), "{keep_running}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn with_keep_running_a_taken_port_holds_nothing_up_and_is_had_once_it_is_free() {
        let (squatter, address) = squatter("127.0.1.17");
        assert!(open_at(address, false).await.unwrap_err().is_taken());

        let started = Instant::now();
        open_at(address, true).await.unwrap();
        assert_eq!(started.elapsed(), Duration::ZERO);

        sleep(TAKEOVER * 2).await;
        drop(squatter);
        sleep(LISTEN_RETRY * 2).await;
        assert!(TcpStream::connect(address).is_ok());
    }
}
