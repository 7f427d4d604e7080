//! `busymount why`

use anyhow::Result;

use super::flags::{Census, Device, Socket};
use super::{ask_if_possible, deliver};
use crate::agent::protocol::{Answer, Request};
use crate::diagnosis::Detail;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    device: Device,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// List every mount and process, however many there are
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    census: Census,
}

pub fn main(
    Arguments {
        device,
        json,
        all,
        socket,
        census,
    }: Arguments,
) -> Result<u8> {
    let (device, detail) = (
        device.spelling(),
        if all { Detail::All } else { Detail::Grouped },
    );
    match ask_if_possible(
        &socket.socket,
        &Request::Why {
            device: device.clone(),
            detail,
            json,
        },
    ) {
        Some(answer) => deliver(answer),
        None => deliver(Answer::why(&census.inspector()?.why(&device, detail), json)),
    }
}
