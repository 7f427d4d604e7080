//! Which lines concern the one target that is traced.

use tracer_model::census::Census;
use tracer_model::history::History;
use tracer_model::{DeviceKey, ObjectId, Printable, Query, Subject, Unknown, printable};

use super::line::Line;
use crate::collect::Collector;
use crate::collect::census::Scope;

/// A line passes by its device or by its path.
pub struct Filter {
    /// A device's name, so that it is still traced when it has been made again, or the number of a
    /// filesystem that is on none.
    pub(super) name: Option<Printable>,
    /// That filesystem.
    pub(super) filesystem: Option<ObjectId>,
    path: Option<Query>,
}

impl Filter {
    pub fn of(collector: &mut Collector, query: &Query) -> Result<Self, Unknown> {
        let subject = collector.find(query, &History::default())?;
        let census = collector.census(&[subject], Scope::Holders);
        Self::in_census(&census, subject).ok_or_else(|| Unknown::missed(query, &census.gaps))
    }

    fn in_census(census: &Census, subject: Subject) -> Option<Self> {
        let table = &census.mounts;
        let (path, is_whole) = match subject {
            Subject::Mount { filesystem, id } => {
                let mount = census.mount_by_id(filesystem, id)?;
                // A bind of one directory does not stand for its whole disk.
                (
                    Some(table.path(mount)),
                    table.path_within(table.get(mount)?.root).bytes == b"/",
                )
            }
            Subject::Directory(at) | Subject::File(at) => (Some(table.path_of(at)), false),
            Subject::Device(_) | Subject::Filesystem(_) => (None, true),
        };
        let whole = Some(census.whole_of(subject)).filter(|_| is_whole);
        let of_device = |key: DeviceKey| Some(census.devices.get(&key)?.info.name.clone());
        let filesystem = whole.and_then(Subject::filesystem);
        let number = filesystem
            .and_then(|id| Some(printable(census.filesystems.get(&id)?.device.to_string())));
        let name = whole
            .and_then(Subject::device)
            .and_then(of_device)
            .or(number);
        let path = path.map(|path| Query::new(&path.bytes));
        (name.is_some() || path.is_some()).then_some(Self {
            name,
            filesystem,
            path,
        })
    }

    /// Whether filesystems that are on no block device concern it.
    pub fn needs_all_filesystems(&self) -> bool {
        self.filesystem.is_some() || self.path.is_some()
    }

    pub(super) fn passes(&self, line: &Line) -> bool {
        let mut paths = line
            .path
            .iter()
            .flat_map(|it| [it.as_str(), it.trim_start_matches("/host")]);
        self.name.is_some() && line.device == self.name
            || self
                .path
                .as_ref()
                .is_some_and(|own| paths.any(|path| own.leads_to(path)))
    }
}
