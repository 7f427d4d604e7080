//! How an operator names a subject.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::text::some_of;
use crate::{DeviceInfo, Gap, NamespaceInode, Printable, Volume, printable};

const MAX_QUERY: usize = 512;
const MAX_PATH: usize = 4096;
const MAX_SUGGESTIONS: usize = 5;
/// Less than this of a volume's name is more likely a slip than an abbreviation.
const MIN_PREFIX: usize = 4;
/// The `…` of a shortened name, as a [`Printable`] has it.
const ELLIPSIS: &str = "\\xe2\\x80\\xa6";

/// A TARGET argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub text: Printable,
    /// The same as an absolute path, if it can be one.
    pub path: Option<Printable>,
    /// The mount namespace in which it was typed.
    pub namespace: Option<NamespaceInode>,
}

/// Why there is no report on what was named.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Unknown {
    #[error(
        "no device, path, filesystem, volume or pod is called \"{0}\". `lsblk` lists the devices, \
         `findmnt` the mounts, and `busymount history` the devices that were stuck"
    )]
    Absent(Printable),
    #[error("no device, path, filesystem, volume or pod is called \"{0}\". The nearest are: {names}", names = listed(.1))]
    Misspelt(Printable, Vec<Printable>),
    #[error("\"{0}\" could be more than one thing. Name one of these: {names}", names = listed(.1))]
    Ambiguous(Printable, Vec<Printable>),
    #[error(
        "{0} is not in the kernel's cache of names, and a look-up could hang or make an unmount fail. Unless it \
         is a link, or is spelled otherwise there, nothing has it open and nothing is mounted on it"
    )]
    NotLookedUp(Printable),
    #[error(
        "{0} is a symbolic link, and reading it could hang, or make an unmount fail. Name what it leads to"
    )]
    UnreadLink(Printable),
    #[error(
        "\"{0}\" was shortened for a terminal, and fits nothing. In a pipe, as with `| cat`, names and paths are whole"
    )]
    Shortened(Printable),
    #[error("\"{0}\" has too many levels of symbolic links")]
    LinkLoop(Printable),
    #[error("\"{0}\" is not on a block device, or is on more than one. Name the device")]
    NoDevice(Printable),
    #[error("cannot take a census of \"{0}\": {1}. Try again")]
    NoCensus(Printable, Gap),
    #[error(
        "the snapshot has nothing called \"{0}\". It has: {names}. \
         `busymount snapshot TARGET` on the node takes one of anything else",
        names = listed(.1)
    )]
    NotInSnapshot(Printable, Vec<Printable>),
}

fn listed(names: &[Printable]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        some_of(names, MAX_SUGGESTIONS)
    }
}

impl Unknown {
    /// For a subject that a census with these gaps did not find.
    pub fn missed(query: &Query, gaps: &BTreeSet<Gap>) -> Self {
        match gaps.first() {
            Some(&gap) => Self::NoCensus(query.text.clone(), gap),
            None if query.text.contains(ELLIPSIS) => Self::Shortened(query.text.clone()),
            None => Self::Absent(query.text.clone()),
        }
    }
}

impl Query {
    pub fn new(word: &[u8]) -> Self {
        Self::typed_in(word, None)
    }

    /// `directory` is the working directory, from which a relative path starts.
    pub fn typed_in(word: &[u8], directory: Option<&[u8]>) -> Self {
        let path = match word {
            [] => None,
            [b'/', ..] => Some(word.to_vec()),
            _ => directory.map(|directory| [directory, b"/", word].concat()),
        };
        Self {
            text: Printable::within(word, MAX_QUERY),
            path: path.filter(|path| path.len() <= MAX_PATH).map(printable),
            namespace: None,
        }
    }

    /// Whether it is more likely a path than a name. `tank/media` and `vg/lv` are names.
    pub fn is_path(&self) -> bool {
        self.text.starts_with(['/', '.'])
    }

    /// Its path without doubled or trailing slashes, `.` and `..`, going by the text alone.
    pub fn clean_path(&self) -> Option<Printable> {
        let mut names = Vec::new();
        for name in self.path.as_ref()?.split('/') {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                _ => names.push(name),
            }
        }
        format!("/{}", names.join("/")).parse().ok()
    }

    /// Whether `path` is at or below the directory that it names, or in the pod of that UID.
    pub fn leads_to(&self, path: &str) -> bool {
        let is_below = |directory: Printable| {
            let on_node = directory
                .strip_prefix("/host")
                .filter(|it| it.starts_with('/'));
            on_node
                .into_iter()
                .chain([directory.as_str()])
                .any(|directory| {
                    let rest = path.strip_prefix(directory.trim_end_matches('/'));
                    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                })
        };
        self.clean_path().is_some_and(is_below) || path.contains(&format!("/pods/{}/", self.text))
    }

    /// Whether a mount was made from this, as in `tank/media` or `10.1.2.3:/export`.
    pub fn is_source(&self, source: &str) -> bool {
        !source.is_empty() && source.trim_end_matches('/') == self.text.trim_end_matches('/')
    }

    /// Those of `all` whose volume has this name, or else one that begins with it.
    pub fn best_volumes<T>(&self, all: Vec<(T, Volume)>) -> Vec<(T, Volume)> {
        let (exact, mut others): (Vec<_>, Vec<_>) =
            (all.into_iter()).partition(|(_, volume)| volume.answers_to(&self.text));
        let start = self.text.trim_end_matches(ELLIPSIS);
        others.retain(|(_, volume)| {
            start.len() >= MIN_PREFIX && volume.names().any(|name| name.starts_with(start))
        });
        if exact.is_empty() { others } else { exact }
    }

    /// The devices that fit best: a map's WWID is also that of each of its paths.
    pub fn best<'a>(
        &self,
        devices: &(impl Iterator<Item = &'a Arc<DeviceInfo>> + Clone),
    ) -> Vec<&'a Arc<DeviceInfo>> {
        let tests: [&dyn Fn(&DeviceInfo) -> bool; 2] =
            [&|info| self.is_name_of(info), &|info| self.is_id_of(info)];
        let mut tiers = tests.iter().map(|fits| {
            devices
                .clone()
                .filter(|info| fits(info))
                .collect::<Vec<_>>()
        });
        tiers.find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// The one device that was found, if any. Several are an error.
    pub fn only(&self, found: &[&Arc<DeviceInfo>]) -> Result<Option<Arc<DeviceInfo>>, Unknown> {
        if let [] | [_] = found {
            return Ok(found.first().copied().cloned());
        }
        let names = found.iter().map(|info| {
            let number = format!("({})", info.key.number);
            Printable::join(&[&info.node(), &number.as_str().into()], " ")
        });
        Err(Unknown::Ambiguous(self.text.clone(), names.collect()))
    }

    /// The start of a name that was pasted with the `…` of its short form.
    pub fn shortened_from(&self) -> Option<&str> {
        let start = self.text.strip_suffix(ELLIPSIS);
        start.filter(|it| it.len() >= MIN_PREFIX)
    }

    /// What may have been meant, if it names nothing as it is: the same without the quotes and
    /// punctuation of a message and without needless slashes, and a name in lower case.
    pub fn tidied(&self) -> Vec<Self> {
        let bare = self.text.trim().trim_start_matches(['"', '\'', '`', '(']);
        let bare = bare.trim_end_matches(['"', '\'', '`', ')', ':', ',', ';']);
        let names: Vec<_> = bare.split('/').filter(|it| !it.is_empty()).collect();
        let is_absolute = bare.starts_with('/');
        let clean = if is_absolute { "/" } else { "" }.to_owned() + &names.join("/");
        let lower = (!is_absolute || bare.starts_with("/dev/")).then(|| clean.to_ascii_lowercase());
        let mut texts: Vec<_> = [clean].into_iter().chain(lower).collect();
        texts.dedup();
        texts.retain(|it| !names.is_empty() && it != self.text.as_str() && !self.text.is_cut());
        let texts = texts.into_iter().flat_map(|it| it.parse::<Printable>());
        let queries = texts.map(|text| Self {
            path: is_absolute.then(|| text.clone()),
            text,
            namespace: self.namespace,
        });
        queries.collect()
    }

    /// Whether it can be meant for the device, however it was typed.
    pub fn fits(&self, info: &DeviceInfo, volume: Option<&Volume>) -> bool {
        self.is_somehow(|it| it.is_exactly(info, None) || it.is_short_for(&info.name))
            || volume.is_some_and(|it| self.fits_volume(it))
    }

    pub fn fits_volume(&self, volume: &Volume) -> bool {
        self.is_somehow(|it| {
            volume.answers_to(&it.text) || volume.names().any(|name| it.is_short_for(name))
        })
    }

    fn is_somehow(&self, fits: impl Fn(&Self) -> bool) -> bool {
        fits(self) || self.tidied().iter().any(fits)
    }

    fn is_short_for(&self, name: &str) -> bool {
        self.shortened_from().is_some_and(|it| name.starts_with(it))
    }

    /// Whether it is a name that the device has, or had, by itself or as a volume.
    pub fn is_exactly(&self, info: &DeviceInfo, volume: Option<&Volume>) -> bool {
        self.is_name_of(info)
            || self.is_id_of(info)
            || volume.is_some_and(|volume| volume.answers_to(&self.text))
    }

    fn is_name_of(&self, info: &DeviceInfo) -> bool {
        let text = self.text.as_str();
        let in_dev = text.strip_prefix("/dev/").unwrap_or(text);
        info.name == text
            || info.sysfs_name == in_dev
            || info.is_map() && in_dev.strip_prefix("mapper/") == Some(&info.name)
            || text.parse() == Ok(info.key.number)
            || in_dev.split_once('/').is_some_and(|(group, volume)| {
                info.logical_volume() == Some((group.into(), volume.into()))
            })
    }

    /// udev's links are read by their names too: a container has none of them.
    fn is_id_of(&self, info: &DeviceInfo) -> bool {
        let id = self
            .text
            .strip_prefix("/dev/disk/by-id/")
            .unwrap_or(&self.text);
        let uuid = id.strip_prefix("dm-uuid-").unwrap_or(id);
        info.is_map() && id.strip_prefix("dm-name-") == Some(&info.name)
            || info
                .uuid
                .as_ref()
                .is_some_and(|own| own.eq_ignore_ascii_case(uuid))
            || info.wwid().is_some_and(|wwid| self.is_wwid(wwid))
    }

    /// An array shows an NAA id bare, sysfs with `naa.`, udev with `wwn-0x` and multipath with `3`.
    pub fn is_wwid(&self, wwid: &str) -> bool {
        let bare = |id: &str| {
            let id = id
                .trim_start_matches("/dev/disk/by-id/")
                .trim_start_matches("scsi-")
                .to_ascii_lowercase();
            let prefixes = ["naa.", "wwn-0x", "0x", "3"];
            prefixes
                .iter()
                .find_map(|prefix| id.strip_prefix(prefix))
                .unwrap_or(&id)
                .to_owned()
        };
        bare(&self.text) == bare(wwid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DeviceKey, DeviceKind, DeviceNumber};

    fn fits(text: &str, name: &str, uuid: &str, kind: DeviceKind) -> bool {
        let key = DeviceKey {
            number: DeviceNumber {
                major: 253,
                minor: 3,
            },
            generation: 1,
        };
        let info = DeviceInfo {
            key,
            name: name.into(),
            sysfs_name: "dm-3".into(),
            uuid: Some(uuid.into()),
            kind,
        };
        Query::new(text.as_bytes()).fits(&info, None)
    }

    #[test]
    fn a_map_answers_to_each_of_its_names_and_to_no_other() {
        let is_map = |text| fits(text, "mpatha", "mpath-3600a09ff", DeviceKind::Multipath);
        for text in [
            "mpatha",
            "/dev/mapper/mpatha",
            "dm-3",
            "/dev/dm-3",
            "253:3",
            "mpatha/",
            "/dev//mapper/mpatha/",
            "DM-3",
            "/dev/DM-3",
            " \"mpatha\":",
            "(mpatha),",
            "mpat…",
            "3600A09FF",
            "600a09ff",
            "naa.600a09ff",
            "/dev/disk/by-id/wwn-0x600a09ff",
            "/dev/disk/by-id/scsi-3600a09ff",
            "/dev/disk/by-id/dm-name-mpatha",
            "/dev/disk/by-id/dm-uuid-mpath-3600a09ff",
        ] {
            assert!(is_map(text), "{text}");
        }
        for text in [
            "",
            "mpath",
            "/dev/mpatha",
            "dm-30",
            "253:30",
            "3600a09f",
            "3",
        ] {
            assert!(!is_map(text), "{text}");
        }
    }

    #[test]
    fn a_path_is_the_same_however_it_is_spelled() {
        for word in [
            "/mnt/a",
            "//mnt//a/",
            "/mnt/./b/../a",
            "a",
            "./a/.",
            "../mnt/a",
        ] {
            let query = Query::typed_in(word.as_bytes(), Some(b"/mnt"));
            assert_eq!(query.clean_path(), Some("/mnt/a".into()), "{word}");
        }
        assert_eq!(Query::typed_in(b"", Some(b"/mnt")).clean_path(), None);
    }

    #[test]
    fn a_volumes_whole_name_beats_the_start_of_anothers() {
        let found = |word: &str| {
            let volumes = ["pvc-1", "pvc-10", "pvc-22"].map(|name| {
                let volume = Volume {
                    persistentvolume: Some(name.into()),
                    volume_handle: Some(format!("handle-of-{name}").as_str().into()),
                    driver: Some("csi.example.com".into()),
                };
                (name, volume)
            });
            let found = Query::new(word.as_bytes()).best_volumes(volumes.into());
            found.into_iter().map(|(name, _)| name).collect::<Vec<_>>()
        };
        assert_eq!(found("pvc-1"), ["pvc-1"]);
        assert_eq!(found("pvc-2"), ["pvc-22"]);
        assert_eq!(found("pvc-2…"), ["pvc-22"]);
        assert_eq!(found("pvc-").len(), 3);
        assert_eq!(
            found("kubernetes.io/csi/csi.example.com^handle-of-pvc-1"),
            ["pvc-1"]
        );
        assert!(found("kubernetes.io/csi/other^handle-of-pvc-1").is_empty());
        assert!(found("p").is_empty());
    }

    #[test]
    fn a_logical_volumes_hyphens_are_its_own() {
        let is_volume = |text| fits(text, "my--vg-data", "LVM-x", DeviceKind::Lvm);
        assert!(is_volume("my-vg/data") && is_volume("/dev/my-vg/data"));
        assert!(!is_volume("my/vg-data"));
    }
}
