//! The `vol_data.json` that kubelet keeps beside a volume's mount point.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use serde::Deserialize;
use tracer_model::Volume;
use tracer_model::volume::VolumeDirectory;

use super::cache::Found;
use super::files::Files;
use super::name;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    driver_name: Option<String>,
    volume_handle: Option<String>,
    #[serde(rename = "specVolID")]
    name: Option<String>,
    volume_lifecycle_mode: Option<String>,
}

/// What the path says of the volume, with what its metadata adds.
pub(super) fn read(directory: VolumeDirectory, files: &Files) -> Found<Volume> {
    let metadata = metadata(&directory, files);
    let complete = metadata.is_some();
    let mut volume = directory.volume;
    if let Some(metadata) = metadata {
        volume.driver = metadata.driver_name.and_then(name).or(volume.driver);
        volume.volume_handle = metadata.volume_handle.and_then(name);
        volume.persistentvolume = match metadata.volume_lifecycle_mode.as_deref() {
            // An inline volume has a name in its pod, but no PV.
            Some("Ephemeral") => None,
            _ => metadata.name.and_then(name).or(volume.persistentvolume),
        };
    }
    Found {
        value: volume,
        complete,
    }
}

fn metadata(directory: &VolumeDirectory, files: &Files) -> Option<Metadata> {
    let mut paths = directory.metadata_paths().into_iter();
    paths.find_map(|path| files.json(OsStr::from_bytes(&path)))
}

#[cfg(test)]
mod tests;
