//! As much of gRPC as small calls, one at a time, take.
//!
//! kubelet gives a plugin's socket path as the authority of its requests, which the `h2` crate,
//! and so `tonic`, refuses. See <https://www.rfc-editor.org/rfc/rfc9113> for the frames.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
};

use httlib_hpack::{Decoder, Encoder};

const PREFACE: usize = 24;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// Takes the method's path and the request's message.
type Answer = fn(&str, &[u8]) -> Result<Vec<u8>, String>;

pub fn serve(mut client: UnixStream, answer: Answer) -> io::Result<()> {
    client.read_exact(&mut [0; PREFACE])?;
    send(&client, SETTINGS, 0, [0; 4], &[])?;
    let (mut decoder, mut method, mut body) = (Decoder::default(), String::new(), Vec::new());
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head)?;
        let [high, middle, low, kind, flags, stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        client.read_exact(&mut payload)?;
        match kind {
            SETTINGS if flags & ACK == 0 => send(&client, SETTINGS, ACK, stream, &[])?,
            PING if flags & ACK == 0 => send(&client, PING, ACK, stream, &payload)?,
            HEADERS => {
                let mut fields = Vec::new();
                decoder
                    .decode(&mut payload, &mut fields)
                    .map_err(io::Error::other)?;
                let path = fields.iter().find(|field| field.0 == b":path");
                method = String::from_utf8_lossy(&path.unwrap().1).into_owned();
            }
            DATA => {
                body.append(&mut payload);
                if flags & END_STREAM != 0 {
                    // A message comes after a flag and its length.
                    reply(
                        &client,
                        stream,
                        answer(&method, &std::mem::take(&mut body)[5..]),
                    )?;
                }
            }
            _ => {}
        }
    }
}

fn reply(client: &UnixStream, stream: [u8; 4], result: Result<Vec<u8>, String>) -> io::Result<()> {
    let head = fields(&[(":status", "200"), ("content-type", "application/grpc")]);
    send(client, HEADERS, END_HEADERS, stream, &head)?;
    let trailers = match result {
        Ok(message) => {
            let length = u32::try_from(message.len()).unwrap().to_be_bytes();
            send(
                client,
                DATA,
                0,
                stream,
                &[&[0][..], &length, &message].concat(),
            )?;
            fields(&[("grpc-status", "0")])
        }
        Err(text) => fields(&[
            ("grpc-status", "13"),
            ("grpc-message", text.replace('\n', " ").trim()),
        ]),
    };
    send(client, HEADERS, END_HEADERS | END_STREAM, stream, &trailers)
}

fn fields(all: &[(&str, &str)]) -> Vec<u8> {
    let mut block = Vec::new();
    for &(name, value) in all {
        let field = (Vec::from(name), Vec::from(value), 0);
        Encoder::default().encode(field, &mut block).unwrap();
    }
    block
}

fn send(
    mut client: &UnixStream,
    kind: u8,
    flags: u8,
    stream: [u8; 4],
    payload: &[u8],
) -> io::Result<()> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    client.write_all(&[&length[1..], &[kind, flags], &stream, payload].concat())
}
