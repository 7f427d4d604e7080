//! Asks an agent on its reports port, through a port-forward.

use kube::api::Portforwarder;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tracer_model::remote::{Question, Reply};

use super::{Agent, MAX_REPLY, Silence};
use crate::api::Api;

/// Left alone, a forwarder keeps its connection for as long as the other end does.
struct Forward(Portforwarder);

impl Drop for Forward {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// `None` if nothing listens, as with an image that is older than its chart.
pub(super) async fn ask(
    api: &Api,
    agent: &Agent,
    question: &Question,
) -> Result<Option<Reply>, Silence> {
    let Some(port) = agent.port() else {
        return Ok(None);
    };
    let pods = api.pods(&agent.namespace);
    let mut forward = Forward(api.call(pods.portforward(&agent.pod, &[port])).await?);
    let Some((mut stream, failure)) = forward.0.take_stream(port).zip(forward.0.take_error(port))
    else {
        return Ok(None);
    };
    let question = serde_json::to_string(question).map_err(Silence::no_answer)? + "\n";
    // If the forward has failed already, the read says how.
    let _ = stream.write_all(question.as_bytes()).await;
    let mut from = BufReader::new(stream.take(MAX_REPLY));
    let mut read_line = async || {
        let mut line = Vec::new();
        let read = from.read_until(b'\n', &mut line).await;
        read.is_ok_and(|_| line.ends_with(b"\n")).then_some(line)
    };
    let cut = || Silence::no_answer("its agent's answer was cut short. Try again");
    let read = async {
        let mut reply = serde_json::from_slice(&read_line().await.ok_or_else(cut)?).map_err(|error| {
            Silence::no_answer(format_args!(
                "cannot read its agent's answer ({error}). If the agent is newer, upgrade this plugin"
            ))
        })?;
        if let Reply::Snapshot { file } = &mut reply {
            *file = read_line().await.ok_or_else(cut)?;
        }
        Ok(Some(reply))
    };
    tokio::select! {
        biased;
        Some(problem) = failure => {
            if problem.contains("connection refused") { Ok(None) } else { Err(Silence::no_answer(problem)) }
        }
        reply = read => reply,
    }
}
