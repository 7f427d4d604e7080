//! The signals that ask this process to end.

use std::io;

use anyhow::{Result, bail};
use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared};

/// Once this exists, none of them ends the process.
pub struct Signals(Shared<BoxFuture<'static, ()>>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(first()?.boxed().shared()))
    }

    /// Gives up `work` if one comes, or has come.
    pub fn interrupt<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let (signal, work) = (self.0.clone(), Box::pin(work));
        async move {
            tokio::select! {
                biased;
                () = signal => bail!("interrupted"),
                done = work => done,
            }
        }
    }

    pub async fn wait(self) {
        self.0.await;
    }
}

#[cfg(unix)]
fn first() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

#[cfg(windows)]
fn first() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
