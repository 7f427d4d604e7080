//! `busymount list`

use anyhow::{Result, bail};
use tracer_model::text;

use super::flags::{NodeFlags, Socket, StateDirectory};
use super::{fitted, print, source};
use crate::agent::protocol::{Answer, Request};
use crate::collect::Extent;
use crate::json;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print an array of rows as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let list = match source::ask_agent(&arguments.socket.socket, &Request::List) {
        Ok(Answer::List(list)) => list,
        Ok(other) => return Err(other.into_refusal()),
        Err(problem) => {
            let mut collector = arguments.node.collector()?;
            let history = source::saved_history(&arguments.state, &mut collector);
            let background = source::without_agent(&problem, &history);
            let check = collector.check(Extent::OF_LIST, &background);
            collector.list(&check, &background)
        }
    };
    print(if arguments.json {
        json::pretty(&list.rows)
    } else {
        fitted(&text::list(&list))
    })?;
    if !list.gaps.is_empty() {
        bail!(
            "a row or its trouble may be missing: {}",
            text::some_of(&list.gaps, 3)
        );
    }
    Ok(0)
}
