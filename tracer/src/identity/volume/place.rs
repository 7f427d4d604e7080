//! A mount point in one of the layouts, and the `vol_data.json` that kubelet keeps beside it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use serde::Deserialize;

use super::{Volume, VolumePath, block, nomad, pod, staging};
use crate::identity::cache::Found;
use crate::identity::files::Files;
use crate::identity::name;

const MAX_PATH: usize = 4096;
/// How many leading segments may be the holder's own, as `/host` is.
const MAX_PREFIX: usize = 6;
const DEFAULT_ROOT: [&[u8]; 3] = [b"var", b"lib", b"kubelet"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    driver_name: Option<String>,
    volume_handle: Option<String>,
    #[serde(rename = "specVolID")]
    name: Option<String>,
    volume_lifecycle_mode: Option<String>,
}

pub struct Place {
    pub kind: VolumePath,
    /// What the path alone says.
    pub volume: Volume,
    /// The directory that has the metadata, and how many of its segments are kubelet's root.
    metadata: Option<(Vec<Vec<u8>>, usize)>,
}

impl Place {
    pub fn of(path: &[u8]) -> Option<Self> {
        if path.len() > MAX_PATH {
            return None;
        }
        let segments = path.split(|&byte| byte == b'/');
        let segments: Vec<_> = segments.filter(|segment| !segment.is_empty()).collect();
        Self::parse(&segments).or_else(|| staging::unnamed(&segments))
    }

    fn parse(path: &[&[u8]]) -> Option<Self> {
        block::parse(path)
            .or_else(|| staging::parse(path))
            .or_else(|| pod::parse(path))
            .or_else(|| nomad::parse(path))
    }

    pub(super) fn new(kind: VolumePath, volume: Volume) -> Self {
        Self {
            kind,
            volume,
            metadata: None,
        }
    }

    pub(super) fn with_metadata(mut self, root: &[&[u8]], directory: &[&[u8]]) -> Self {
        let segments = root.iter().chain(directory).map(|segment| segment.to_vec());
        self.metadata = Some((segments.collect(), root.len()));
        self
    }

    pub fn has_metadata(&self) -> bool {
        self.metadata.is_some()
    }

    pub fn read(self, files: &Files) -> Found<Volume> {
        let metadata = self.metadata(files);
        let complete = metadata.is_some();
        let mut volume = self.volume;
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

    fn metadata(&self, files: &Files) -> Option<Metadata> {
        let (segments, root_length) = self.metadata.as_ref()?;
        let segments: Vec<_> = segments.iter().map(Vec::as_slice).collect();
        let (root, directory) = segments.split_at(*root_length);
        // A kubelet root inside a volume is not the node's, and the way to it may hang.
        if (1..=root.len()).any(|end| Self::parse(&root[..end]).is_some()) {
            return None;
        }
        let roots = (0..root.len().min(MAX_PREFIX)).map(|prefix| &root[prefix..]);
        roots.chain([&DEFAULT_ROOT[..]]).find_map(|root| {
            let path = [root, directory, &[b"vol_data.json"]].concat().join(&b'/');
            files.json(OsStr::from_bytes(&path))
        })
    }
}
