//! `busymount check`

use std::time::Duration;

use anyhow::{Result, ensure};

use super::flags::{Census, Socket};
use super::{ask_if_possible, deliver};
use crate::agent::protocol::{Answer, Request};
use crate::diagnosis::{Detail, State};
use crate::inspector::{Finding, Inspector};

/// Without an agent there is no grace, so a finding must at least last this long.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);
const SURVEYS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also list the workloads that can block a drain, with their volumes
    #[arg(long)]
    at_risk: bool,
    /// Print an array of reports as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    census: Census,
}

pub fn main(
    Arguments {
        at_risk,
        json,
        socket,
        census,
    }: Arguments,
) -> Result<u8> {
    match ask_if_possible(&socket.socket, &Request::Check { at_risk, json }) {
        Some(answer) => deliver(answer),
        None => deliver(Answer::check(
            &alone(&mut census.inspector()?, at_risk)?,
            at_risk,
            json,
            false,
        )),
    }
}

fn alone(inspector: &mut Inspector, at_risk: bool) -> Result<Vec<Finding>> {
    let least = if at_risk {
        State::AtRisk
    } else {
        State::Leaked
    };
    let mut summary = inspector.summary();
    for _ in 1..SURVEYS {
        if !summary.gaps.is_empty() {
            summary = inspector.summary();
        }
    }
    ensure!(
        summary.gaps.is_empty(),
        "cannot scan the node: {}. Try again",
        Vec::from_iter(summary.gaps).join("; ")
    );
    let mut suspects = inspector.orphans(&summary);
    if at_risk {
        suspects.extend(inspector.doubtful(&inspector.staged(&summary)));
    }
    suspects.sort_unstable();
    suspects.dedup();

    let mut first = inspector.examine(&suspects, |_, _| None);
    first.retain(|finding| finding.standing.state() >= least);
    if first.is_empty() {
        return Ok(first);
    }
    std::thread::sleep(CONFIRM_AFTER);
    inspector.refresh();
    let suspects: Vec<_> = first.iter().map(|finding| finding.info.key).collect();
    let mut second = inspector.examine(&suspects, |_, _| Some(Detail::Grouped));
    second.retain_mut(|finding| {
        let Some(earlier) = first
            .iter()
            .find(|earlier| earlier.info.key == finding.info.key)
        else {
            return false;
        };
        finding.endangerers.retain(|now| {
            earlier
                .endangerers
                .iter()
                .any(|then| then.serial == now.serial)
        });
        finding.standing.leaked || at_risk && !finding.endangerers.is_empty()
    });
    Ok(second)
}
