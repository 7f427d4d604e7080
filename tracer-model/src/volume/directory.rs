//! A mount point in one of the layouts.

use super::{Volume, VolumePath, block, nomad, pod, staging};

const MAX_PATH: usize = 4096;
/// How many leading segments may be the holder's own, as `/host` is.
const MAX_PREFIX: usize = 6;
const DEFAULT_ROOT: [&[u8]; 3] = [b"var", b"lib", b"kubelet"];

pub struct VolumeDirectory {
    pub kind: VolumePath,
    /// What the path alone says.
    pub volume: Volume,
    /// The directory that has the metadata, and how many of its segments are kubelet's root.
    metadata: Option<(Vec<u8>, usize)>,
}

fn segments(path: &[u8]) -> Vec<&[u8]> {
    let mut segments = Vec::with_capacity(16);
    segments.extend(path.split(|&byte| byte == b'/').filter(|it| !it.is_empty()));
    segments
}

impl VolumeDirectory {
    pub fn of(path: &[u8]) -> Option<Self> {
        if path.len() > MAX_PATH {
            return None;
        }
        let segments = segments(path);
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
        self.metadata = Some(([root, directory].concat().join(&b'/'), root.len()));
        self
    }

    pub fn has_metadata(&self) -> bool {
        self.metadata.is_some()
    }

    /// Where on the node kubelet's `vol_data.json` for it may be, the likeliest first.
    pub fn metadata_paths(&self) -> Vec<Vec<u8>> {
        let Some((path, root_length)) = &self.metadata else {
            return Vec::new();
        };
        let segments = segments(path);
        let (root, directory) = segments.split_at(*root_length);
        // A kubelet root inside a volume is not the node's, and the way to it may hang.
        if (1..=root.len()).any(|end| Self::parse(&root[..end]).is_some()) {
            return Vec::new();
        }
        let roots = (0..root.len().min(MAX_PREFIX)).map(|prefix| &root[prefix..]);
        let file = |root| [root, directory, &[b"vol_data.json"]].concat().join(&b'/');
        roots.chain([&DEFAULT_ROOT[..]]).map(file).collect()
    }
}
