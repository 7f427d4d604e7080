//! An address to listen on, as `--web.listen-address` takes it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::anyhow;

/// `HOST:PORT`, or `:PORT` for every address.
#[derive(Clone, Debug)]
pub struct ListenAddress {
    text: String,
    /// The one that sets it.
    flag: &'static str,
    candidates: Vec<SocketAddr>,
}

impl ListenAddress {
    pub fn parse(text: &str, flag: &'static str) -> anyhow::Result<Self> {
        let candidates = match text.strip_prefix(':').map(str::parse::<u16>) {
            // The first takes IPv4 too, where the node has IPv6 at all.
            Some(Ok(port)) => vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ],
            _ => text
                .to_socket_addrs()
                .map_err(|error| {
                    anyhow!("{flag} {text:?}: {error}; write it as HOST:PORT or :PORT")
                })?
                .collect(),
        };
        Ok(Self {
            text: text.to_owned(),
            flag,
            candidates,
        })
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_a_port_alone() {
        let parse = |text| ListenAddress::parse(text, "--flag");
        assert_eq!(parse(":10116").unwrap().candidates.len(), 2);
        assert_eq!(parse("[::1]:80").unwrap().candidates[0].port(), 80);
        assert!(parse("10116").unwrap_err().to_string().contains(":PORT"));
    }
}
