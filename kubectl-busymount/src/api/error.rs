//! What goes wrong with a request, and the remedy for each.

use tracer_model::{Printable, printable};

const MAX_MESSAGE: usize = 1000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0}. Ask for busymount's viewer role, or to apply a release, its operator role. An administrator \
         grants them by the chart's roles.viewers and roles.operators, or by deploy/kubernetes/roles.yaml"
    )]
    Forbidden(Printable),
    #[error(
        "the cluster does not accept your credentials ({0}). Log in again, or choose other ones with --context"
    )]
    Unauthorized(Printable),
    #[error(
        "cannot reach the cluster at {server}: {cause}. Try `kubectl cluster-info`, or choose another \
         cluster with --context or --kubeconfig. On a node, `busymount why` needs no cluster"
    )]
    Unreachable { server: Printable, cause: Printable },
    #[error("{0}")]
    NotFound(Printable),
    #[error("{0}")]
    Conflict(Printable),
    #[error("{0}")]
    Other(Printable),
}

impl Error {
    pub(super) fn new(error: kube::Error, server: &str) -> Self {
        match error {
            kube::Error::Api(status) => {
                let message = inert(&status.message);
                match status.code {
                    401 => Self::Unauthorized(message),
                    // Admission refuses with the same code, and no role helps there.
                    403 if message.contains(" cannot ") => Self::Forbidden(message),
                    404 => Self::NotFound(message),
                    409 => Self::Conflict(message),
                    _ => Self::Other(message),
                }
            }
            kube::Error::Auth(cause) => Self::Unauthorized(inert(cause)),
            kube::Error::HyperError(_) | kube::Error::Service(_) => Self::Unreachable {
                server: inert(server),
                cause: inert(anyhow::Error::new(error).root_cause()),
            },
            other => Self::Other(inert(other)),
        }
    }
}

/// Somebody else's message, as one line that is safe to show.
pub fn inert(message: impl std::fmt::Display) -> Printable {
    let message = message.to_string();
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.len() <= MAX_MESSAGE {
        // One that is printable already keeps its escapes as they are.
        line.parse().unwrap_or_else(|_| printable(line))
    } else {
        Printable::within(line.as_bytes(), MAX_MESSAGE)
    }
}
