//! `busymount release`

use std::io::{self, Write as _};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::flags::{self, Census, Device, Socket};
use super::{ask_if_possible, print};
use crate::agent::protocol::{self, Request};
use crate::diagnosis::plan::Witness;
use crate::export::{self, log};
use crate::kernel::privileges;
use crate::release::{self, Outcome, Release, plan_text, result_text};

/// How many actions go to the agent's log, which keeps the request within its limit.
const MAX_FORWARDED: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    device: Device,
    /// Do it. Without this, only the plan is printed
    #[arg(long)]
    apply: bool,
    /// Print the plan and its result as JSON
    #[arg(long)]
    json: bool,
    /// How long the unmounts may take in all
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    timeout: Duration,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    census: Census,
}

pub fn main(
    Arguments {
        device,
        apply,
        json,
        timeout,
        socket,
        census,
    }: Arguments,
) -> Result<u8> {
    let mut inspector = census.inspector()?;
    let device = device.spelling();
    let answer = ask_if_possible(
        &socket.socket,
        &Request::Witness {
            device: Some(device.clone()),
        },
    );
    let witness: Witness = answer
        .and_then(|answer| serde_json::from_str(&answer.text).ok())
        .unwrap_or_default();
    let mut release = Release::plan(&mut inspector, &device, &witness)?;

    let mut text = plan_text(&release, apply);
    if apply && release.outcome == Outcome::Planned {
        if let Some(missing) = privileges::missing(release::CAPABILITIES) {
            bail!(
                "--apply needs {missing}. Run it as root on the node, or set the chart's release.enabled"
            );
        }
        // Nothing is done that the operator has not been shown.
        let shown = if json {
            io::stderr().write_all(text.as_bytes())
        } else {
            writeln!(io::stdout(), "{text}")
        };
        shown.context("cannot show the plan, so nothing was changed")?;
        let (name, mut actions) = (release.device.name.clone(), Vec::new());
        release.apply(&mut inspector, &witness, timeout, |action| {
            tracing::info!(event = "release", device = name, "{action}");
            actions.push(action);
        });
        log::flush(Duration::from_secs(1));
        actions.truncate(MAX_FORWARDED);
        // The log above is the record; the agent's is a second copy.
        let _ = protocol::ask(
            &socket.socket,
            &Request::Released {
                device: name,
                actions,
            },
        );
        text = result_text(&release);
    }
    print(if json { export::json(&release) } else { text })?;
    Ok(match release.outcome {
        Outcome::Free | Outcome::Planned | Outcome::Released => 0,
        Outcome::Refused => 1,
        Outcome::Failed => 2,
    })
}
