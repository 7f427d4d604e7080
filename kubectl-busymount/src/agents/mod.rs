//! The agents: finding them, and asking one or all.

mod discovery;
pub mod exec;
mod fallback;
mod port;

use std::collections::BTreeMap;

use futures_util::{StreamExt as _, stream};
use serde::Serialize;
use tracer_model::Printable;
use tracer_model::overview::Overview;
use tracer_model::remote::{Question, Reply};
use tracer_model::text::some_of;

pub use self::discovery::{Agent, AgentContainer};
use crate::api::{self, Api, inert};
use crate::output::Progress;

/// Each keeps a connection to the API server, and that one to a kubelet.
const AT_ONCE: usize = 64;
/// Room for the largest snapshot.
const MAX_REPLY: u64 = 64 << 20;

/// By node.
pub struct Agents(BTreeMap<String, Agent>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SilenceKind {
    NoAgent,
    NotRunning,
    Forbidden,
    TooOld,
    NoAnswer,
}

/// Why nothing is known of a node, and the remedy.
#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Silence {
    pub reason: SilenceKind,
    pub message: Printable,
}

impl Silence {
    fn new(reason: SilenceKind, message: impl std::fmt::Display) -> Self {
        Self {
            reason,
            message: inert(message),
        }
    }

    pub fn no_answer(cause: impl std::fmt::Display) -> Self {
        Self::new(SilenceKind::NoAnswer, cause)
    }

    pub fn no_port() -> Self {
        Self::new(
            SilenceKind::TooOld,
            "its agent has no reports port. Upgrade it",
        )
    }

    /// Of several nodes, the first one's reason and the others' names.
    pub fn summary(nodes: &BTreeMap<String, Self>) -> Option<String> {
        let (node, first) = nodes.first_key_value()?;
        let others = (nodes.len() > 1)
            .then(|| format!(" Nor did {} answer.", some_of(nodes.keys().skip(1), 3)));
        Some(format!(
            "The node {node} did not answer: {first}.{}",
            others.unwrap_or_default()
        ))
    }

    /// For any reply other than the one that was asked for.
    pub fn instead(reply: Reply) -> Self {
        match reply {
            Reply::Failed(problem) => Self::no_answer(problem),
            Reply::Absent(name) => {
                Self::no_answer(format_args!("the node has nothing called \"{name}\""))
            }
            _ => Self::no_answer("the agent answered another question"),
        }
    }
}

impl From<api::Error> for Silence {
    fn from(error: api::Error) -> Self {
        match error {
            api::Error::Forbidden(_) => Self::new(SilenceKind::Forbidden, error),
            _ => Self::no_answer(error),
        }
    }
}

impl Agents {
    pub fn on(&self, node: &str) -> Result<&Agent, Silence> {
        let agent = self.0.get(node).ok_or_else(|| {
            let message =
                "it has no agent. Let the DaemonSet's nodeSelector and tolerations cover it";
            Silence::new(SilenceKind::NoAgent, message)
        })?;
        if agent.container_id.is_some() {
            return Ok(agent);
        }
        let (namespace, pod) = (&agent.namespace, &agent.pod);
        let message =
            format!("its agent is not running. See `kubectl describe pod -n {namespace} {pod}`");
        Err(Silence::new(SilenceKind::NotRunning, message))
    }

    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub async fn ask(&self, api: &Api, node: &str, question: &Question) -> Result<Reply, Silence> {
        self.on(node)?.ask(api, question).await
    }

    pub async fn check(&self, api: &Api, node: &str) -> Result<Overview, Silence> {
        match self.ask(api, node, &Question::Check).await? {
            Reply::Check(overview) => Ok(overview),
            other => Err(Silence::instead(other)),
        }
    }
}

impl Agent {
    /// By its reports port, or if it has none, by `exec`.
    pub async fn ask(&self, api: &Api, question: &Question) -> Result<Reply, Silence> {
        match self.ask_port(api, question).await? {
            Some(reply) => Ok(reply),
            None => in_time(api, fallback::ask(api, self, question)).await,
        }
    }

    /// `None` if it has no reports port.
    pub async fn ask_port(&self, api: &Api, question: &Question) -> Result<Option<Reply>, Silence> {
        in_time(api, port::ask(api, self, question)).await
    }
}

async fn in_time<T>(
    api: &Api,
    answer: impl Future<Output = Result<T, Silence>>,
) -> Result<T, Silence> {
    let late = || {
        Silence::no_answer(format_args!(
            "its agent did not answer in {:?}. See whether the node is ready, or raise --request-timeout",
            api.node_timeout
        ))
    };
    // The outer deadline gets to speak first: it is the node that is slow, and not the cluster.
    tokio::select! {
        biased;
        () = tokio::time::sleep(api.node_timeout) => Err(late()),
        answer = answer => answer,
    }
}

/// Works on several nodes at a time, and hands each result to `take` as it comes.
pub async fn on_each<'a, T>(
    nodes: &[&'a str],
    work: impl AsyncFn(&'a str) -> T,
    mut take: impl FnMut(&'a str, T),
) {
    let work = &work;
    let started = stream::iter(nodes).map(|&node| async move { (node, work(node).await) });
    let (mut results, mut progress) = (started.buffer_unordered(AT_ONCE), Progress::start());
    let mut done = 0;
    while let Some((node, result)) = results.next().await {
        take(node, result);
        done += 1;
        if done < nodes.len() {
            progress.update(format_args!("asked {done} of {} nodes", nodes.len()));
        }
    }
}
