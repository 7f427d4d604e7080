//! A CSI node plugin for kubelet to drive. A volume's handle is `lun-` and a multipath map's name. That map
//! is flushed as the volume is unstaged, which fails for as long as the flush does.

mod grpc;

use std::{fs, os::unix::net::UnixListener, thread};

use prost::Message;
use scenarios::{Volume, quote, try_sh};

/// kubelet finds it here, and with no other endpoint named, also calls it here.
const SOCKET: &str = "/var/lib/kubelet/plugins_registry/block.sock";

#[derive(Message)]
struct PluginInfo {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "4")]
    supported_versions: Vec<String>,
}

/// Any message whose first field, and no other, is set.
#[derive(Message)]
struct First {
    #[prost(bytes = "vec", tag = "1")]
    field: Vec<u8>,
}

#[derive(Message)]
struct Rpc {
    #[prost(int32, tag = "1")]
    kind: i32,
}

#[derive(Message)]
struct Stage {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "3")]
    staging_path: String,
}

#[derive(Message)]
struct Publish {
    #[prost(string, tag = "3")]
    staging_path: String,
    #[prost(string, tag = "4")]
    target_path: String,
}

/// To unstage, or to unpublish.
#[derive(Message)]
struct Undo {
    #[prost(string, tag = "1")]
    volume: String,
    #[prost(string, tag = "2")]
    path: String,
}

fn main() {
    let _ = fs::remove_file(SOCKET);
    for client in UnixListener::bind(SOCKET).unwrap().incoming().flatten() {
        thread::spawn(|| grpc::serve(client, answer));
    }
}

fn answer(method: &str, request: &[u8]) -> Result<Vec<u8>, String> {
    const STAGE_UNSTAGE_VOLUME: i32 = 1;
    let first = |field| First { field }.encode_to_vec();
    let unmount = |path: &str| format!("! mountpoint -q {0} || umount {0}", quote(path));
    let script = match method.rsplit('/').next().unwrap_or_default() {
        "GetInfo" => {
            let info = PluginInfo {
                kind: "CSIPlugin".into(),
                name: Volume::DRIVER.into(),
                supported_versions: vec!["1.0.0".into()],
            };
            return Ok(info.encode_to_vec());
        }
        "NotifyRegistrationStatus" => return Ok(Vec::new()),
        "NodeGetInfo" => return Ok(first("localhost".into())),
        "NodeGetCapabilities" => {
            let kind = STAGE_UNSTAGE_VOLUME;
            return Ok(first(first(Rpc { kind }.encode_to_vec())));
        }
        "NodeStageVolume" => {
            let request = Stage::decode(request).unwrap();
            let (map, path) = (map(&request.volume), quote(&request.staging_path));
            format!("mountpoint -q {path} || mount -t ext4 /dev/mapper/{map} {path}")
        }
        "NodePublishVolume" => {
            let request = Publish::decode(request).unwrap();
            let (from, to) = (quote(&request.staging_path), quote(&request.target_path));
            format!("mkdir -p {to}; mountpoint -q {to} || mount --bind {from} {to}")
        }
        "NodeUnpublishVolume" => {
            let Undo { path, .. } = Undo::decode(request).unwrap();
            format!(
                "{}; rmdir {1} || [ ! -e {1} ]",
                unmount(&path),
                quote(&path)
            )
        }
        "NodeUnstageVolume" => {
            let Undo { volume, path } = Undo::decode(request).unwrap();
            let map = map(&volume);
            format!(
                "{}; [ ! -e /dev/mapper/{map} ] || multipath -f {map}",
                unmount(&path)
            )
        }
        other => return Err(format!("{other} is not implemented")),
    };
    let outcome = try_sh(script);
    (outcome.code == 0).then(Vec::new).ok_or(outcome.text())
}

fn map(handle: &str) -> String {
    quote(handle.trim_start_matches("lun-"))
}
