//! Turns what the agents find stuck into Events. It runs apart from them, so they need no token,
//! and an API server that is down or refuses costs only the Events.

mod notices;
mod recorder;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures_util::{FutureExt as _, StreamExt as _, stream};
use tokio::time::{Instant, sleep, sleep_until};
use tracer_model::overview::{Finding, Overview};
use tracer_model::remote::{Question, Reply};

use self::recorder::Recorder;
use crate::agents::{Agents, Silence};
use crate::api::Api;
use crate::output::note;

/// The pause between two nodes, which bounds the load on the API server.
const PACE: Duration = Duration::from_millis(100);
const AT_ONCE: usize = 16;
/// Of one node's. The rest get their Events as these are cured.
const MAX_FINDINGS: usize = 100;

/// Runs for ever.
pub async fn run(api: &Api, agent_namespace: Option<&str>, interval: Duration) -> ! {
    let (mut recorder, mut last_problem) = (Recorder::default(), None);
    loop {
        let next = Instant::now() + interval;
        let problem = round(api, agent_namespace, &mut recorder).await.err();
        let problem = problem.map(|error| format!("{error:#}"));
        match &problem {
            _ if problem == last_problem => {}
            Some(problem) => note(format_args!(
                "some Events are not being recorded: {problem}"
            )),
            None => note("Events are being recorded again"),
        }
        last_problem = problem;
        sleep_until(next).await;
    }
}

async fn round(api: &Api, agent_namespace: Option<&str>, recorder: &mut Recorder) -> Result<()> {
    let agents = &Agents::find(api, agent_namespace).await?;
    let paced = stream::iter(agents.nodes()).then(|node| sleep(PACE).map(move |()| node));
    let asked = paced.map(|node| async move { (node, stuck_on(api, agents, node).await) });
    let mut answers = std::pin::pin!(asked.buffer_unordered(AT_ONCE));
    let (mut stuck, mut silent) = (BTreeMap::new(), BTreeMap::new());
    while let Some((node, answer)) = answers.next().await {
        match answer {
            Ok(overview) => stuck.extend(overview.map(|it| (node, it))),
            Err(silence) => drop(silent.insert(node, silence)),
        }
    }
    recorder
        .record(api, notices::of(api, &stuck).await?)
        .await?;
    match silent.pop_first() {
        Some((node, silence)) => {
            Err(anyhow::Error::new(silence).context(format!("the node {node}")))
        }
        None => Ok(()),
    }
}

/// A node takes a census only if its metrics have something stuck.
async fn stuck_on(api: &Api, agents: &Agents, node: &str) -> Result<Option<Overview>, Silence> {
    let agent = agents.on(node)?;
    let ask = async |question| {
        agent
            .ask_port(api, &question)
            .await?
            .ok_or_else(Silence::no_port)
    };
    match ask(Question::Status).await? {
        Reply::Status { stuck: 0 } => return Ok(None),
        Reply::Status { .. } => {}
        other => return Err(Silence::instead(other)),
    }
    match ask(Question::Check).await? {
        Reply::Check(mut overview) => {
            overview.findings.retain(Finding::is_stuck);
            overview.findings.truncate(MAX_FINDINGS);
            Ok(Some(overview).filter(|it| !it.findings.is_empty()))
        }
        other => Err(Silence::instead(other)),
    }
}
