//! Asks an agent that has no reports port, by running its commands. That takes the right to `exec`.
//!
//! The first release has neither `check --all` nor snapshots, and its JSON lacks some fields.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracer_model::episode::Episode;
use tracer_model::overview::Overview;
use tracer_model::remote::{Question, Reply};
use tracer_model::{Basis, Report, State};

use super::exec::{self, Place};
use super::{Agent, Silence, SilenceKind};
use crate::api::{Api, inert};

struct Ran {
    code: u8,
    output: Vec<u8>,
    errors: String,
}

impl Ran {
    fn is_too_new(&self) -> bool {
        ["unexpected argument", "unrecognized subcommand"]
            .iter()
            .any(|words| self.errors.contains(words))
    }

    fn failure(&self) -> Reply {
        let problem = inert(self.errors.trim_start_matches("busymount: "));
        if problem.starts_with("no ") && problem.contains(" is called ") {
            Reply::Absent(problem)
        } else {
            Reply::Failed(inert(format_args!(
                "busymount exited with {}: {problem}",
                self.code
            )))
        }
    }
}

pub(super) async fn ask(api: &Api, agent: &Agent, question: &Question) -> Result<Reply, Silence> {
    let run = async |command: &[&str], targets: &[String]| run(api, agent, command, targets).await;
    Ok(match question {
        Question::Status => return Err(Silence::no_port()),
        Question::Why { target, all } => {
            let command = ["why", "--json", "--all"];
            let ran = run(
                &command[..2 + usize::from(*all)],
                std::slice::from_ref(target),
            )
            .await?;
            if ran.output.is_empty() {
                return Ok(ran.failure());
            }
            Reply::Report(report(read(&ran.output)?)?.into())
        }
        Question::Check => check(api, agent).await?,
        // Only those in trouble: the first release has no `list`.
        Question::Volumes => match check(api, agent).await? {
            Reply::Check(Overview { findings, gaps, .. }) => Reply::Volumes {
                volumes: (findings
                    .into_iter()
                    .filter_map(|it| Some((it.volume?, it.state))))
                .collect(),
                gaps,
            },
            other => other,
        },
        Question::History { target } => match run(&["history", "--json"], target.as_slice()).await?
        {
            ran if ran.code > 0 => ran.failure(),
            ran => Reply::History {
                episodes: read_all(&ran.output, episode)?,
                since: None,
            },
        },
        Question::Snapshot { targets } => match run(&["snapshot"], targets).await? {
            ran if ran.is_too_new() => return Err(too_old("is too old to take a snapshot")),
            ran if ran.code > 0 => ran.failure(),
            ran => Reply::Snapshot { file: ran.output },
        },
    })
}

async fn check(api: &Api, agent: &Agent) -> Result<Reply, Silence> {
    Ok(
        match run(api, agent, &["check", "--all", "--json"], &[]).await? {
            ran if ran.is_too_new() => check_devices(api, agent).await?,
            ran if ran.code > 1 => ran.failure(),
            ran => Reply::Check(Overview::of_reports(&read_all(&ran.output, report)?)),
        },
    )
}

/// For the first release. Its agent leaves out a risk that is newer than its grace, which the
/// command sees by itself.
async fn check_devices(api: &Api, agent: &Agent) -> Result<Reply, Silence> {
    let command = ["check", "--at-risk", "--json", "--socket=/nonexistent"];
    let mut reports = Vec::<Report>::new();
    for (command, worst) in [(&command[..3], State::Blocked), (&command, State::AtRisk)] {
        let ran = run(api, agent, command, &[]).await?;
        if ran.code > 1 {
            return Ok(ran.failure());
        }
        let mut found = read_all(&ran.output, report)?;
        found.retain(|new| new.state <= worst && reports.iter().all(|it| it.name() != new.name()));
        reports.append(&mut found);
    }
    Ok(Reply::Check(Overview {
        devices_only: true,
        ..Overview::of_reports(&reports)
    }))
}

fn too_old(lack: &str) -> Silence {
    Silence::new(
        SilenceKind::TooOld,
        format_args!("its agent {lack}. Upgrade it"),
    )
}

fn unreadable(error: impl std::fmt::Display) -> Silence {
    Silence::no_answer(format_args!("cannot read its agent's answer: {error}"))
}

fn read<T: DeserializeOwned>(output: &[u8]) -> Result<T, Silence> {
    serde_json::from_slice(output).map_err(unreadable)
}

fn read_all<T>(output: &[u8], each: fn(Value) -> Result<T, Silence>) -> Result<Vec<T>, Silence> {
    read::<Vec<_>>(output)?.into_iter().map(each).collect()
}

/// Reads `json`, with these fields where it lacks them.
fn filled<T: DeserializeOwned>(
    mut json: Value,
    lacking: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<T, Silence> {
    if let Some(fields) = json.as_object_mut() {
        for (name, value) in lacking {
            fields.entry(name).or_insert(value);
        }
    }
    serde_json::from_value(json).map_err(unreadable)
}

fn basis(json: &Value) -> Value {
    let mut history = json["history"].as_array().into_iter().flatten();
    json!(match json["state"].as_str() {
        Some("leaked") if !history.any(|it| it["event"] == "unmounted") => Basis::Inferred,
        Some("leaked" | "blocked") => Basis::Observed,
        _ => Basis::Proven,
    })
}

fn report(json: Value) -> Result<Report, Silence> {
    let subject = json!({"kind": "device", "name": json["device"]["name"]});
    let lacking = [("subject", subject), ("basis", basis(&json))];
    filled(json, lacking)
}

fn episode(json: Value) -> Result<Episode, Silence> {
    let lacking = [
        ("basis", basis(&json)),
        ("at_least", json!(false)),
        ("timeline", json!([])),
        ("advice", json!([])),
    ];
    filled(json, lacking)
}

async fn run(
    api: &Api,
    agent: &Agent,
    command: &[&str],
    targets: &[String],
) -> Result<Ran, Silence> {
    let mut arguments: Vec<_> = command.iter().map(|&word| word.to_owned()).collect();
    let socket = agent
        .container
        .setting("socket")
        .filter(|_| !command.iter().any(|it| it.starts_with("--socket")));
    arguments.extend(socket.map(|path| format!("--socket={path}")));
    if !targets.is_empty() {
        arguments.push("--".to_owned());
        arguments.extend_from_slice(targets);
    }
    let place = Place {
        namespace: &agent.namespace,
        pod: &agent.pod,
        container: &agent.container.name,
    };
    let process = exec::start(api, &place, &arguments, false).await;
    let process = process.map_err(|silence| match silence.reason {
        SilenceKind::Forbidden => too_old(
            "has no reports port, so asking it takes the right to exec, which the operator role has",
        ),
        _ => silence,
    })?;
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let code = exec::finish(
        process,
        |it| output.extend_from_slice(it),
        |it| errors.extend_from_slice(it),
    )
    .await?;
    Ok(Ran {
        code,
        output,
        errors: String::from_utf8_lossy(&errors).into_owned(),
    })
}
