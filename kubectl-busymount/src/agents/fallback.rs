//! Asks an agent that has no reports port, by running its commands. That takes the right to `exec`.
//!
//! The first release has neither `check --all` nor snapshots, and its reports have no `subject`.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracer_model::Report;
use tracer_model::overview::Overview;
use tracer_model::remote::{Question, Reply};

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
        Question::Check => {
            let mut ran = run(&["check", "--all", "--json"], &[]).await?;
            let devices_only = ran.is_too_new();
            if devices_only {
                ran = run(&["check", "--at-risk", "--json"], &[]).await?;
            }
            if ran.code > 1 {
                return Ok(ran.failure());
            }
            let reports = read::<Vec<Value>>(&ran.output)?.into_iter().map(report);
            let overview = Overview::of_reports(&reports.collect::<Result<Vec<_>, _>>()?);
            Reply::Check(Overview {
                devices_only,
                ..overview
            })
        }
        Question::History { target } => {
            let ran = run(&["history", "--json"], target.as_slice()).await?;
            if ran.code > 0 {
                return Ok(ran.failure());
            }
            let episodes =
                read(&ran.output).map_err(|_| too_old("has its history in an older form"))?;
            Reply::History {
                episodes,
                since: None,
            }
        }
        Question::Snapshot { targets } => match run(&["snapshot"], targets).await? {
            ran if ran.is_too_new() => return Err(too_old("is too old to take a snapshot")),
            ran if ran.code > 0 => ran.failure(),
            ran => Reply::Snapshot { file: ran.output },
        },
    })
}

fn too_old(lack: &str) -> Silence {
    Silence::new(
        SilenceKind::TooOld,
        format_args!("its agent {lack}. Upgrade it"),
    )
}

fn unreadable(error: serde_json::Error) -> Silence {
    Silence::no_answer(format_args!("cannot read its agent's answer: {error}"))
}

fn read<T: DeserializeOwned>(output: &[u8]) -> Result<T, Silence> {
    serde_json::from_slice(output).map_err(unreadable)
}

fn report(mut json: Value) -> Result<Report, Silence> {
    let subject = json!({"kind": "device", "name": json["device"]["name"]});
    if let Some(fields) = json.as_object_mut() {
        fields.entry("subject").or_insert(subject);
    }
    serde_json::from_value(json).map_err(unreadable)
}

async fn run(
    api: &Api,
    agent: &Agent,
    command: &[&str],
    targets: &[String],
) -> Result<Ran, Silence> {
    let mut arguments: Vec<_> = command.iter().map(|&word| word.to_owned()).collect();
    arguments.extend((agent.container.setting("socket")).map(|path| format!("--socket={path}")));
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
