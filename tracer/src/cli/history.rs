//! `busymount history`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow};
use tracer_model::text;

use super::flags::Socket;
use super::{print, source};
use crate::agent::protocol::{self, Answer, Request};
use crate::collect;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this device or volume, by any name that it had
    device: Option<OsString>,
    /// Print an array of episodes as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: Socket,
}

pub fn main(
    Arguments {
        device,
        json,
        socket,
    }: &Arguments,
) -> Result<u8> {
    let request = Request::History {
        device: device.as_ref().map(|word| collect::query(word.as_bytes())),
    };
    let answer = protocol::ask(&socket.socket, &request).map_err(|problem| {
        anyhow!(
            "{problem} at {}, and only the agent keeps history. Start `busymount run`; its log has the earlier episodes",
            socket.socket.display()
        )
    })?;
    let Answer::History {
        episodes,
        since,
        now,
    } = answer
    else {
        return Err(source::refusal(answer));
    };
    print(if *json {
        crate::json::pretty(&episodes)
    } else {
        text::history(&episodes, since, now)
    })
    .map(|()| 0)
}
