//! What a filesystem's number or source, or a pod's UID, stands for.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::census::Dentry;
use tracer_model::volume::volume_path;
use tracer_model::{DeviceNumber, Printable, Subject};

use super::Finder;
use crate::collect::census::context::Context;
use crate::collect::census::superblocks::source_of;
use crate::kernel::Address;

/// How many of a filesystem's mounts outside the node are asked for their source and their path.
const SAMPLE: usize = 8;

impl Finder<'_> {
    pub fn numbered(&self, number: DeviceNumber) -> Option<Subject> {
        let mut all = self.context.superblocks.all().iter();
        let found = all.find(|it| it.device == number && number != DeviceNumber::default());
        found.map(|found| Subject::Filesystem(found.address))
    }

    /// The node's mounts of each filesystem that is on no device, or a few others where it has none.
    fn without_device(&mut self) -> Vec<Address> {
        let (mut all, mut counts) = (self.all_mounts(), FxHashMap::default());
        let Context {
            census,
            superblocks,
            ..
        } = &self.context;
        all.retain(|found| {
            let count: &mut usize = counts.entry(found.filesystem).or_default();
            *count += 1;
            let is_left = census.node.mounts_of(found.filesystem).is_empty();
            superblocks
                .get(found.filesystem)
                .is_some_and(|it| !it.is_on_device())
                && (census.is_on_node(found.mount) || is_left && *count <= SAMPLE)
        });
        let mounts: Vec<_> = all.into_iter().map(|found| found.mount).collect();
        self.context.load_mounts(&mounts);
        mounts
    }

    /// The filesystems that were mounted from what the query names, each with its number and a path.
    pub fn mounted_from(&mut self) -> Vec<(Subject, Printable)> {
        let mut mounts = self.without_device();
        let (context, table, mut seen) = (
            &self.context,
            &self.context.census.mounts,
            FxHashSet::default(),
        );
        mounts.retain(|&mount| self.query.is_source(&source_of(context.kernel, mount)));
        let found = mounts.into_iter().filter_map(|mount| {
            let id = Some(table.get(mount)?.filesystem).filter(|&id| seen.insert(id))?;
            let name = format!(
                "{} ({})",
                context.superblocks.get(id)?.device,
                table.path(mount).printable()
            );
            Some((Subject::Filesystem(id), name.parse().ok()?))
        });
        found.collect()
    }

    /// The mounts in a volume's directory of the filesystems that are on no device, with their paths.
    pub fn volume_mounts(&mut self) -> Vec<(Subject, Vec<u8>)> {
        let mounts = self.without_device().into_iter();
        let paths = mounts
            .filter_map(|it| Some((self.mount(it)?, self.context.census.mounts.path(it).bytes)));
        paths
            .filter(|(_, path)| volume_path(path).is_some())
            .collect()
    }

    /// The directory of the pod or allocation that has this id, if anything is mounted below it, or
    /// it is in kubelet's usual place.
    pub fn pod_directory(&mut self) -> Option<Subject> {
        let start = self.query.shortened_from();
        let id = start.unwrap_or(&self.query.text).to_ascii_lowercase();
        if id.contains('/') || id.trim_matches('.').is_empty() {
            return None;
        }
        self.all_mounts();
        let dentries = &self.context.census.mounts.dentries;
        let is_it = |found: &Dentry| {
            let parent = dentries.get(&found.parent).map(|it| &*it.name);
            (*found.name == *id.as_bytes()
                || start.is_some() && found.name.starts_with(id.as_bytes()))
                && matches!(parent, Some(b"pods" | b"per-alloc"))
        };
        let mut all = dentries.iter().filter(|(_, found)| is_it(found));
        let first = all
            .next()
            .filter(|(_, first)| all.all(|(_, it)| it.name == first.name));
        let dentry = first.map(|(&dentry, _)| dentry);
        let at = dentry.and_then(|dentry| self.on_node(dentry)).or_else(|| {
            let root = self.context.node_root()?;
            self.context
                .follow_path(root, format!("/var/lib/kubelet/pods/{id}").as_bytes())
                .ok()
        });
        self.subject_at(at?)
    }
}
