//! From whatever an operator has at hand to one subject.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use tracer_model::history::History;
use tracer_model::plan::Goal;
use tracer_model::{
    Clock, Detail, DeviceInfo, DeviceKey, DeviceKind, Gap, NamespaceInode, Printable, Query,
    Snapshot, Subject, Unknown, Volume, printable,
};

use super::census::{Finder, Scope};
use super::{BATCH, Collector, subjects};

/// A TARGET argument, with where it was typed. Whoever answers looks it up.
pub fn query(word: &[u8]) -> Query {
    // Neither of these asks a filesystem that could hang.
    let directory = std::env::current_dir().ok();
    let namespace = std::fs::metadata("/proc/self/ns/mnt").ok();
    Query {
        namespace: namespace
            .and_then(|it| it.ino().try_into().ok())
            .map(NamespaceInode),
        ..Query::typed_in(word, directory.as_ref().map(|it| it.as_os_str().as_bytes()))
    }
}

/// What the query may have been before it was pasted: with `findmnt`'s subvolume, the colon of an
/// error message or white space after it, with the escapes of `mountinfo`, or with those of a report.
fn other_spellings(query: &Query) -> Vec<Query> {
    type Respell = fn(&[u8]) -> Vec<u8>;
    let respell: [Respell; 4] = [
        |it| {
            it.split(|&byte| byte == b'[')
                .next()
                .filter(|_| it.starts_with(b"/dev/"))
                .unwrap_or(it)
                .to_vec()
        },
        |it| {
            it.trim_ascii()
                .strip_suffix(b":")
                .unwrap_or(it.trim_ascii())
                .to_vec()
        },
        crate::octal::unescape,
        |it| {
            let shown = String::from_utf8_lossy(it).parse::<Printable>();
            shown.map_or_else(|_| it.to_vec(), |shown| shown.to_bytes())
        },
    ];
    let respelled = respell.into_iter().map(|respell| {
        let text = printable(respell(&query.text.to_bytes()));
        let path = query
            .path
            .as_ref()
            .map(|path| printable(respell(&path.to_bytes())));
        Query {
            path: text.starts_with('/').then(|| text.clone()).or(path),
            text,
            namespace: query.namespace,
        }
    });
    respelled
        .filter(|it| it.text != query.text && !it.text.is_empty() && !query.text.is_cut())
        .chain(query.tidied())
        .collect()
}

/// The one that was found, if any. Several are an error.
fn only(query: &Query, found: Vec<(Subject, Printable)>) -> Result<Option<Subject>, Unknown> {
    match found[..] {
        [] => Ok(None),
        [(only, _)] => Ok(Some(only)),
        _ => Err(Unknown::Ambiguous(
            query.text.clone(),
            found.into_iter().map(|it| it.1).collect(),
        )),
    }
}

impl Collector {
    pub fn find(&mut self, query: &Query, history: &History) -> Result<Subject, Unknown> {
        self.find_as_spelled(query, history).or_else(|unknown| {
            let mut others = other_spellings(query).into_iter();
            others
                .find_map(|other| self.find_as_spelled(&other, history).ok())
                .ok_or(unknown)
        })
    }

    /// The devices and filesystems that a release of the subject is for.
    pub fn held_in(&mut self, subject: Subject, goal: Goal) -> Vec<Subject> {
        if subject.device().is_some() {
            return vec![subject];
        }
        let subject = subject.filesystem().map_or(subject, Subject::Filesystem);
        let census = self.census(&[subject], Scope::Holders);
        let mut snapshot = Snapshot::new(
            vec![subject],
            census,
            &History::default(),
            Clock::default(),
            Detail::Grouped,
        );
        snapshot
            .volume_directories
            .clone_from(&self.settings.volume_directories);
        snapshot.held_in(subject, goal)
    }

    /// The devices that a query stands for now, if it stands for anything.
    pub fn devices_meant(&mut self, query: &Query, history: &History) -> Vec<DeviceKey> {
        let subject = self
            .find(query, history)
            .ok()
            .filter(|it| !matches!(it, Subject::File(_)));
        let held = subject.map(|subject| self.held_in(subject, Goal::Free));
        held.into_iter()
            .flatten()
            .filter_map(Subject::device)
            .collect()
    }

    fn find_as_spelled(&mut self, query: &Query, history: &History) -> Result<Subject, Unknown> {
        self.sysfs.refresh();
        let found = self.listed(query);
        if found.iter().all(|info| self.sysfs.is_current(info))
            && let Some(info) = query.only(&found)?
        {
            return Ok(Subject::Device(info.key));
        }
        let sources = self.sources();
        let mut finder = Finder::new(&sources, query);
        let at_path = finder.at_path(history);
        if let Ok(Some(mount @ Subject::Mount { filesystem, .. })) = at_path
            && query.is_path()
        {
            let devices = finder.devices_of(filesystem);
            self.refresh_names(&devices);
            return Ok(mount);
        }
        // It may be the new name of a map.
        self.sysfs.reload();
        if let Some(info) = query.only(&self.listed(query))? {
            return Ok(Subject::Device(info.key));
        }
        if let Ok(Some(subject)) = at_path
            && query.is_path()
        {
            return Ok(subject);
        }
        // A relative path comes after the names of devices, and unless something is mounted there,
        // after all other names.
        let (mut gaps, devices) = self.all_devices();
        let infos = devices.iter().map(|(info, _)| info);
        let called: Vec<_> = infos
            .filter(|info| query.is_exactly(info, self.volume_of(info)))
            .collect();
        if let Some(info) = query.only(&called)? {
            return Ok(Subject::Device(info.key));
        }
        let at_path = match at_path {
            Ok(Some(subject)) if subject.location().is_none() => return Ok(subject),
            other => other,
        };
        let mut volumes = Vec::new();
        if let Some(subject) = self.by_other_names(query, devices, &mut gaps, &mut volumes)? {
            return Ok(subject);
        }
        match (at_path, self.nearest(&query.text, &volumes)) {
            (Ok(Some(subject)), _) => Ok(subject),
            (Err(unknown), _) if query.is_path() => Err(unknown),
            (_, nearest) if gaps.is_empty() && !nearest.is_empty() => {
                Err(Unknown::Misspelt(query.text.clone(), nearest))
            }
            (Err(unknown), _) if query.text.contains('/') => Err(unknown),
            _ => Err(Unknown::missed(query, &gaps)),
        }
    }

    fn listed(&self, query: &Query) -> Vec<&Arc<DeviceInfo>> {
        let has_wwid = |info: &&Arc<DeviceInfo>| {
            let mut ids = ["wwid", "device/wwid"]
                .into_iter()
                .filter_map(|name| self.sysfs.attribute(info, name));
            info.kind == DeviceKind::Disk && ids.any(|wwid| query.is_wwid(&wwid))
        };
        let devices = self.sysfs.all();
        let found = query.best(&devices);
        if found.is_empty() {
            devices.filter(has_wwid).collect()
        } else {
            found
        }
    }

    /// Also those that have gone from under their filesystems, each with its volume.
    fn all_devices(&mut self) -> (BTreeSet<Gap>, Vec<(Arc<DeviceInfo>, Volume)>) {
        let mut summary = self.node_summary();
        self.name_volumes(summary.devices.values());
        let mut unnamed = self.orphans(&summary);
        self.read_unread_volumes();
        unnamed.retain(|key| !self.learnt.volumes.get(key).is_some_and(Volume::has_a_name));
        for batch in unnamed.chunks(BATCH) {
            summary
                .gaps
                .extend(self.census(&subjects(batch), Scope::Holders).gaps);
        }
        summary
            .gaps
            .extend(self.has_unread_volumes().then_some(Gap::VolumeName));
        let devices = summary.devices.into_values().map(|device| {
            let volume = self.volume_of(&device.info).cloned();
            (device.info, volume.unwrap_or_default())
        });
        (summary.gaps, devices.collect())
    }

    /// A filesystem's number or source, a pod's UID, a volume on no device, or the start of any
    /// volume's name. `volumes` gets all that it has seen.
    fn by_other_names(
        &mut self,
        query: &Query,
        devices: Vec<(Arc<DeviceInfo>, Volume)>,
        gaps: &mut BTreeSet<Gap>,
        volumes: &mut Vec<Volume>,
    ) -> Result<Option<Subject>, Unknown> {
        let sources = self.sources();
        let mut finder = Finder::new(&sources, query);
        let numbered = query
            .text
            .parse()
            .ok()
            .and_then(|number| finder.numbered(number));
        if let Some(subject) = numbered
            .or(only(query, finder.mounted_from())?)
            .or_else(|| finder.pod_directory())
        {
            return Ok(Some(subject));
        }
        let mounts = finder.volume_mounts();
        gaps.extend(finder.gap());
        self.names.start();
        let mut named = Vec::new();
        for (mount, path) in mounts {
            let (volume, is_read) = self.names.volume(std::slice::from_ref(&path));
            gaps.extend((!is_read).then_some(Gap::VolumeName));
            named.extend(volume.map(|volume| (mount, printable(path), volume)));
        }
        let mut all: Vec<_> = (devices.into_iter())
            .map(|(info, volume)| ((Subject::Device(info.key), info.node()), volume))
            .collect();
        // The mounts of one filesystem are next to each other. It stands for a volume unless it is
        // shared, as an NFS export is by the volumes that are its directories.
        for mounts in named.chunk_by(|a, b| a.0.filesystem() == b.0.filesystem()) {
            let whole = mounts[0].0.filesystem().map(Subject::Filesystem);
            match whole.zip(Volume::common_to(mounts.iter().map(|it| &it.2))) {
                Some((whole, volume)) => all.push(((whole, mounts[0].1.clone()), volume)),
                None => all.extend(
                    mounts
                        .iter()
                        .cloned()
                        .map(|(mount, path, volume)| ((mount, path), volume)),
                ),
            }
        }
        volumes.extend(all.iter().map(|(_, volume)| volume.clone()));
        only(
            query,
            query
                .best_volumes(all)
                .into_iter()
                .map(|(found, _)| found)
                .collect(),
        )
    }

    fn nearest(&self, text: &str, volumes: &[Volume]) -> Vec<Printable> {
        let of_devices = self
            .sysfs
            .all()
            .flat_map(|info| [Some(info.name.as_str()), info.wwid()]);
        super::nearest::nearest(
            text,
            of_devices
                .flatten()
                .chain(volumes.iter().flat_map(Volume::names)),
        )
    }
}
