//! The reports port, where `kubectl busymount` asks through a port-forward.
//!
//! Reports have paths, so it is on loopback and answers root alone, as whom a container runtime
//! forwards. With the node's network, loopback is open to every user of the node.

use std::fs::File;
use std::io::{self, BufRead};
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tracer_model::overview::Overview;
use tracer_model::remote::{Question, Reply};
use tracer_model::{Check, Detail, Others, Query, Unknown, printable};

use super::inbox::{Ask, Inbox};
use super::protocol::{ANSWER_PATIENCE, Answer, LONGEST_ANSWER, MAX_REQUEST, Request};
use super::status::{SharedStatus, Status};
use crate::collect::Extent;
use crate::connections::{ACCEPT_PAUSE, Connections};
use crate::{json, trust};

const MAX_CLIENTS: usize = 16;

pub(super) async fn serve(listener: TcpListener, inbox: Arc<Inbox>, shared: Arc<SharedStatus>) {
    let mut connections = Connections::new(MAX_CLIENTS, LONGEST_ANSWER);
    loop {
        match accept(&listener).await {
            Ok(Some(client)) => {
                let conversation = converse(client, inbox.clone(), shared.clone());
                connections.serve(conversation).await;
            }
            // So that other users cannot keep the agent reading the table.
            Ok(None) => sleep(ACCEPT_PAUSE).await,
            Err(error) => {
                tracing::debug!(%error, "cannot accept a client of the reports port");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// `None` for a client that is not root.
async fn accept(listener: &TcpListener) -> io::Result<Option<TcpStream>> {
    let (client, peer) = listener.accept().await?;
    let (SocketAddr::V4(peer), SocketAddr::V4(own)) = (peer, client.local_addr()?) else {
        return Ok(None);
    };
    let look = move || {
        owner(
            io::BufReader::new(File::open("/proc/net/tcp").ok()?),
            peer,
            own,
        )
    };
    // A table that changes between two reads can skip a line.
    let uid = tokio::task::spawn_blocking(move || look().or_else(look)).await?;
    Ok(uid.is_some_and(trust::is_trusted).then_some(client))
}

/// Whose socket is connected from `local` to `remote`. One that has been closed shows as root's.
/// See <https://docs.kernel.org/networking/proc_net_tcp.html>.
fn owner(table: impl BufRead, local: SocketAddrV4, remote: SocketAddrV4) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let [local, remote] = [local, remote].map(|address| {
        let host = u32::from_ne_bytes(address.ip().octets());
        format!("{host:08X}:{:04X}", address.port())
    });
    table.lines().map_while(Result::ok).find_map(|line| {
        match line.split_whitespace().take(8).collect::<Vec<_>>()[..] {
            [_, from, to, ESTABLISHED, _, _, _, uid] if from == local && to == remote => {
                uid.parse().ok()
            }
            _ => None,
        }
    })
}

async fn converse(
    mut client: TcpStream,
    inbox: Arc<Inbox>,
    shared: Arc<SharedStatus>,
) -> io::Result<()> {
    let (from, mut to) = client.split();
    let (mut from, mut line) = (BufReader::new(from.take(MAX_REQUEST)), Vec::new());
    timeout(ANSWER_PATIENCE, from.read_until(b'\n', &mut line)).await??;
    let question = serde_json::from_slice(&line);
    let status = shared.read();
    let mut turn = None;
    let work = async {
        let reply = match question {
            Err(_) => failed("this agent does not know the question. Upgrade it"),
            Ok(_) if status.hung || !status.up => failed(format_args!(
                "the agent is not tracing: {}",
                status.problem.as_deref().unwrap_or("it is starting")
            )),
            Ok(question) => {
                if matches!(
                    question,
                    Question::Check | Question::Volumes | Question::Snapshot { .. }
                ) {
                    turn = Some(inbox.turn().await?);
                }
                reply(&question, &inbox, &status)
                    .await
                    .unwrap_or_else(failed)
            }
        };
        let send = async {
            to.write_all((json::line(&reply) + "\n").as_bytes()).await?;
            match &reply {
                Reply::Snapshot { file } => to.write_all(file).await,
                _ => Ok(()),
            }
        };
        timeout(ANSWER_PATIENCE, send).await?
    };
    // The client closes first: a forwarder may drop what it has not passed on when this end does.
    let mut sink = tokio::io::sink();
    tokio::select! {
        sent = work => sent?,
        _ = tokio::io::copy(&mut from, &mut sink) => return Ok(()),
    }
    drop(turn);
    timeout(ANSWER_PATIENCE, tokio::io::copy(&mut from, &mut sink))
        .await?
        .map(drop)
}

fn failed(problem: impl std::fmt::Display) -> Reply {
    let problem = problem.to_string();
    Reply::Failed(problem.parse().unwrap_or_else(|_| printable(problem)))
}

async fn reply(question: &Question, inbox: &Inbox, status: &Status) -> io::Result<Reply> {
    let query = |word: &String| Query::new(word.as_bytes());
    let request = match question {
        Question::Status => {
            return Ok(Reply::Status {
                stuck: status.devices.stuck.len() + status.filesystems.stuck.len(),
            });
        }
        Question::Why { target, all } => Request::Why {
            target: query(target),
            detail: if *all { Detail::All } else { Detail::Grouped },
        },
        Question::Check => Request::Check(Extent {
            at_risk: true,
            others: Others::Shown,
            with_holders: false,
        }),
        Question::Volumes => Request::List,
        Question::History { target } => Request::History {
            target: target.as_ref().map(query),
        },
        Question::Snapshot { targets } => Request::Snapshot {
            targets: targets.iter().map(query).collect(),
        },
    };
    let mut answer = ask(inbox, request.clone()).await?;
    if let Answer::Check(first) = &answer
        && first.needs_second_look()
    {
        sleep(Check::CONFIRM_AFTER).await;
        let mut second = ask(inbox, request).await?;
        if let Answer::Check(second) = &mut second {
            second.confirm_by(first);
        }
        answer = second;
    }
    Ok(match answer {
        Answer::Report(report) => Reply::Report(report),
        Answer::Check(check) => Reply::Check(Overview::of_check(&check)),
        Answer::List(list) => Reply::Volumes {
            volumes: (list
                .rows
                .into_iter()
                .filter_map(|it| Some((it.volume?, it.state))))
            .collect(),
            gaps: list
                .gaps
                .iter()
                .map(|it| printable(it.to_string()))
                .collect(),
        },
        Answer::History {
            episodes, since, ..
        } => Reply::History {
            episodes,
            since: Some(since),
        },
        Answer::Snapshot { file } => Reply::Snapshot { file },
        Answer::Unknown(Unknown::Absent(name) | Unknown::Misspelt(name, _)) => Reply::Absent(name),
        other => failed(other.into_refusal()),
    })
}

async fn ask(inbox: &Inbox, request: Request) -> io::Result<Answer> {
    let mut ask = Ask::New(request);
    loop {
        let step = inbox.step(ask).await?;
        let Some((pause, rest)) = step.rest else {
            return step.says.ok_or(io::ErrorKind::UnexpectedEof.into());
        };
        sleep(pause).await;
        ask = Ask::GoOn(rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_has_an_owner_only_while_it_is_open() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (Ok(SocketAddr::V4(local)), Ok(SocketAddr::V4(remote))) =
            (client.local_addr(), client.peer_addr())
        else {
            panic!("both ends should be on IPv4");
        };
        let found = || owner(&std::fs::read("/proc/net/tcp").unwrap()[..], local, remote);

        assert_eq!(found(), Some(rustix::process::geteuid().as_raw()));
        drop(client);
        assert_eq!(found(), None);
    }
}
