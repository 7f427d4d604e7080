//! `kubectl busymount`: busymount for a whole cluster.
//!
//! | Module | Has |
//! |---|---|
//! | `api` | the API server, and the parts of its objects that matter here |
//! | `agents` | finding the agents, and asking them through a port-forward |
//! | `volumes` | from a pod or a claim to the node that holds its volume |
//! | `manifests` | the rule about hostPaths, a pod's owner, and the patch |
//! | `explanation`, `fleet`, `release`, `events`, `lint` | the work of the commands |
//! | `cli` | one file for each command |

#![forbid(unsafe_code)]

mod agents;
mod api;
mod cli;
mod events;
mod explanation;
mod fleet;
mod lint;
mod manifests;
mod output;
mod release;
mod signals;
mod volumes;

fn main() -> std::process::ExitCode {
    cli::main()
}
