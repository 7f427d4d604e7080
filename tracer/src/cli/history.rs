//! `busymount history`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow};

use super::deliver;
use super::flags::Socket;
use crate::agent::protocol::{self, Request};
use crate::inspector::DeviceQuery;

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
        device: device.as_ref().map(|word| DeviceQuery::of(word.as_bytes())),
        json: *json,
    };
    deliver(protocol::ask(&socket.socket, &request).map_err(|problem| {
        anyhow!(
            "{problem} at {}, and only the agent keeps history. Start `busymount run`; its log has the earlier episodes",
            socket.socket.display()
        )
    })?)
}
