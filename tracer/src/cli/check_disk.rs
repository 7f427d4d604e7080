//! `busymount check-disk`

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};
use tracer_model::plan::{DiskCheck, DiskResult, Goal};
use tracer_model::{Subject, Unknown, text};

use super::flags::{NodeFlags, Socket, Target};
use super::typed_settings::TypedSettings;
use super::{fitted, print, source};
use crate::collect::census::Scope;
use crate::release::disk;
use crate::{collect, json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Print an array of findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn main(arguments: &Arguments, typed: &TypedSettings) -> Result<u8> {
    let mut collector = arguments.node.collector()?;
    let query = collect::query(arguments.target.target.as_bytes());
    let (_, held) =
        source::find_held(&arguments.socket.socket, &mut collector, &query, Goal::Free)?;
    let [Subject::Device(key)] = held[..] else {
        return Err(Unknown::NoDevice(query.text).into());
    };
    let census = collector.census(&[Subject::Device(key)], Scope::Holders);
    let device = census.devices.get(&key);
    let device = device.ok_or_else(|| Unknown::missed(&query, &census.gaps))?;
    let (name, mut checks) = (&device.info.name, DiskCheck::needed_for(&census, device));
    if let Some(&gap) = census.gaps.first().filter(|_| checks.is_empty()) {
        return Err(Unknown::NoCensus(query.text, gap).into());
    }
    // A read would hang, and hold the device for as long.
    if !checks.is_empty() && census.health(device).is_sick() {
        bail!("cannot tell: I/O does not get through to {name}, as `busymount why` shows");
    }
    for check in &mut checks {
        disk::check(&collector, check, disk::MAX_WAIT);
    }
    print(if arguments.json {
        json::pretty(&checks)
    } else {
        let mut refused: Vec<_> = checks.iter().filter_map(DiskCheck::refusal).collect();
        typed.add_to(refused.iter_mut().flat_map(|it| &mut it.commands));
        fitted(&text::release::disk_checks(name, &checks, &refused))
    })?;
    Ok(match checks.iter().map(|check| check.result).max() {
        None | Some(DiskResult::Unchanged) => 0,
        Some(DiskResult::WrittenElsewhere) => 1,
        Some(_) => 2,
    })
}
