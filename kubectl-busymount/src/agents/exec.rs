//! Runs `busymount` in a container.

use std::io;

use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncReadExt as _};

use super::{MAX_REPLY, Silence};
use crate::api::Api;

/// Large enough that a chatty command is not read a kilobyte at a time.
const BUFFER: usize = 64 << 10;

pub struct Place<'a> {
    pub namespace: &'a str,
    pub pod: &'a str,
    pub container: &'a str,
}

pub async fn start(
    api: &Api,
    place: &Place<'_>,
    arguments: &[String],
    has_input: bool,
) -> Result<AttachedProcess, Silence> {
    let command = std::iter::once("busymount").chain(arguments.iter().map(String::as_str));
    let parameters = AttachParams::default()
        .container(place.container)
        .stdin(has_input)
        .max_stdout_buf_size(BUFFER);
    let pods = api.pods(place.namespace);
    let exec = pods.exec(place.pod, command.collect::<Vec<_>>(), &parameters);
    Ok(api.call(exec).await?)
}

/// Passes its output on until it ends, and returns its exit code.
pub async fn finish(
    mut process: AttachedProcess,
    output: impl FnMut(&[u8]),
    errors: impl FnMut(&[u8]),
) -> Result<u8, Silence> {
    let lost = || Silence::no_answer("the connection to the node ended before the command did");
    let streams = (process.stdout(), process.stderr(), process.take_status());
    let (Some(stdout), Some(stderr), Some(status)) = streams else {
        return Err(lost());
    };
    let copied = tokio::try_join!(pass_on(stdout, output), pass_on(stderr, errors));
    copied.map_err(|error| Silence::no_answer(format_args!("cannot read the output: {error}")))?;
    let status = status.await.ok_or_else(lost)?;
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let mut causes = status.details.iter().flat_map(|it| &it.causes).flatten();
    let code = causes.find(|it| it.reason.as_deref() == Some("ExitCode"));
    (code.and_then(|it| it.message.as_ref()?.parse().ok()))
        .ok_or_else(|| Silence::no_answer(status.message.unwrap_or_default()))
}

async fn pass_on(from: impl AsyncRead + Unpin, mut to: impl FnMut(&[u8])) -> io::Result<()> {
    let (mut from, mut buffer) = (from.take(MAX_REPLY), vec![0; BUFFER]);
    loop {
        match from.read(&mut buffer).await? {
            0 if from.limit() == 0 => return Err(io::ErrorKind::FileTooLarge.into()),
            0 => return Ok(()),
            length => to(&buffer[..length]),
        }
    }
}
