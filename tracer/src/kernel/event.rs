//! The probes' records, decoded. `tracer_ebpf::record` has their layout.

use tracer_ebpf::dm::DEFERRED_REMOVE;
use tracer_ebpf::record::{self, ANCESTORS, CGROUP_PATH, NO_DEVICE, PLACE_NAME, PRIVILEGED, kind};
use zerocopy::FromBytes;

use super::{Address, BootTime, DeviceNumber, MountId, NamespaceInode, Pid};
use tracer_model::{Printable, printable, until_nul};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: BootTime,
    pub origin: Origin,
    pub kind: EventKind,
}

/// The task in which an event happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub pid: Pid,
    pub tid: Pid,
    pub cgroups: Address,
    pub cgroup_id: u32,
    pub command: [u8; 16],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    Created {
        filesystem: Address,
        device: DeviceNumber,
    },
    Mounted {
        mount: Mount,
        namespace_mounts: u32,
    },
    MountRefused {
        source: Vec<u8>,
        result: i32,
    },
    /// `privileged` is told only of a failure.
    Unmounted {
        mount: Mount,
        flags: u32,
        privileged: bool,
        on_device: bool,
    },
    /// The device and path of the thread's next mount or unmount.
    Path {
        device: Printable,
        path: Printable,
    },
    Released {
        filesystem: Address,
        device: DeviceNumber,
    },
    NamespaceCopied(Namespace),
    NamespaceEnded,
    /// Some of the cgroup paths of the thread's next command or removal.
    Cgroups(Vec<Vec<u8>>),
    CommandStarted(Box<Command>),
    CommandEnded {
        status: i32,
    },
    Removal {
        name: Vec<u8>,
        refused: bool,
        deferred: bool,
    },
    DeviceAdded(DeviceNumber),
    DeviceGone(DeviceNumber),
    Opened {
        device: DeviceNumber,
        file: Address,
    },
    Closed {
        device: DeviceNumber,
        file: Address,
    },
    Claimed(DeviceNumber),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mount {
    pub filesystem: Address,
    pub address: Address,
    /// Its filesystem's number. `None` unless the probes follow that from its start to its end.
    pub device: Option<DeviceNumber>,
    pub id: MountId,
    pub namespace: NamespaceInode,
    pub parent_group: u32,
    /// Zero, or a negative error number.
    pub result: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    pub serial: u64,
    pub inode: NamespaceInode,
    pub parent: NamespaceInode,
    pub mounts: u32,
    pub result: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// The `vfsmount` and `dentry` of its root directory.
    pub root: [Address; 2],
    pub cwd: [Address; 2],
    pub ancestors: [Pid; ANCESTORS],
    pub script: bool,
    /// Whole arguments only, the program's own name first.
    pub arguments: Vec<Vec<u8>>,
}

impl Event {
    /// `None` for a record that is cut short or of an unknown kind.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (header, rest) = split::<record::Header>(bytes)?;
        Some(Self {
            time: BootTime(header.time),
            origin: Origin {
                pid: Pid(header.pid),
                tid: Pid(header.tid),
                cgroups: Address(header.cgroups),
                cgroup_id: header.cgroup_id,
                command: header.command,
            },
            kind: body(header.kind, rest)?,
        })
    }
}

/// The structure at the start of `bytes`, and what follows it.
fn split<T: FromBytes>(bytes: &[u8]) -> Option<(T, &[u8])> {
    // The error says only that there are too few bytes.
    T::read_from_prefix(bytes).ok()
}

fn read<T: FromBytes>(bytes: &[u8]) -> Option<T> {
    split(bytes).map(|(value, _)| value)
}

fn body(kind: u32, bytes: &[u8]) -> Option<EventKind> {
    Some(match kind {
        kind::CREATED | kind::MOUNTED | kind::UNMOUNTED | kind::RELEASED => {
            mount(kind, &read(bytes)?)
        }
        kind::NAMESPACE_COPIED => {
            let copy: record::Namespace = read(bytes)?;
            EventKind::NamespaceCopied(Namespace {
                serial: copy.serial,
                inode: NamespaceInode(copy.inode),
                parent: NamespaceInode(copy.parent),
                mounts: copy.mounts,
                result: copy.result,
            })
        }
        kind::NAMESPACE_ENDED => EventKind::NamespaceEnded,
        kind::CGROUPS => {
            let paths: record::Cgroups = read(bytes)?;
            EventKind::Cgroups(paths.iter().filter_map(cgroup_path).collect())
        }
        kind::COMMAND_STARTED => EventKind::CommandStarted(Box::new(command(bytes)?)),
        kind::COMMAND_ENDED => EventKind::CommandEnded {
            status: read::<i64>(bytes)?.try_into().unwrap_or(i32::MIN),
        },
        kind::REMOVAL => {
            let removal: record::Removal = read(bytes)?;
            EventKind::Removal {
                deferred: removal.flags & DEFERRED_REMOVE != 0,
                refused: removal.result != 0,
                name: until_nul(&removal.name).to_vec(),
            }
        }
        kind::DEVICE_ADDED..=kind::CLAIMED => {
            let record::Device { file, device } = read(bytes)?;
            let file = Address(file);
            // The probes widen a 32-bit number, so only a damaged record is refused here.
            let device = DeviceNumber::from_kernel(device.try_into().ok()?);
            match kind {
                kind::DEVICE_ADDED => EventKind::DeviceAdded(device),
                kind::DEVICE_GONE => EventKind::DeviceGone(device),
                kind::OPENED => EventKind::Opened { device, file },
                kind::CLOSED => EventKind::Closed { device, file },
                _ => EventKind::Claimed(device),
            }
        }
        kind::PLACE => path(&read(bytes)?),
        kind::MOUNT_REFUSED => {
            let refused: record::Refused = read(bytes)?;
            EventKind::MountRefused {
                result: refused.result.try_into().unwrap_or(i32::MIN),
                source: until_nul(&refused.source).to_vec(),
            }
        }
        _ => return None,
    })
}

fn mount(kind: u32, record: &record::Mount) -> EventKind {
    let (filesystem, detail) = (Address(record.filesystem), record.detail);
    let device = (record.device != 0).then(|| DeviceNumber::from_kernel(record.device));
    let mount = Mount {
        filesystem,
        address: Address(record.mount),
        device,
        id: MountId(record.id),
        namespace: NamespaceInode(record.namespace),
        parent_group: record.parent_group,
        result: record.result,
    };
    match kind {
        kind::CREATED => EventKind::Created {
            filesystem,
            device: device.unwrap_or_default(),
        },
        kind::MOUNTED => EventKind::Mounted {
            mount,
            namespace_mounts: detail,
        },
        kind::UNMOUNTED => EventKind::Unmounted {
            mount,
            flags: detail & !(PRIVILEGED | NO_DEVICE),
            on_device: detail & NO_DEVICE == 0,
            privileged: detail & PRIVILEGED != 0,
        },
        _ => EventKind::Released {
            filesystem,
            device: device.unwrap_or_default(),
        },
    }
}

fn command(bytes: &[u8]) -> Option<Command> {
    // The short and the long record differ only in the room for arguments, which comes last.
    let (record, arguments) = split::<record::Command<0>>(bytes)?;
    let length = (record.length as usize).min(arguments.len().saturating_sub(1));
    // An argument without its NUL was cut, and might name another device.
    let arguments = arguments[..length].split_inclusive(|&byte| byte == 0);
    let arguments = arguments
        .filter_map(|word| word.strip_suffix(b"\0"))
        .map(<[u8]>::to_vec);
    let [root, cwd] = record.directories.map(|directory| directory.map(Address));
    Some(Command {
        root,
        cwd,
        ancestors: record.ancestors.map(Pid),
        script: record.script != 0,
        arguments: arguments.collect(),
    })
}

/// `None` for the root, and for a path that did not fit.
fn cgroup_path(record: &record::CgroupPath) -> Option<Vec<u8>> {
    let names = record.names[..CGROUP_PATH].get(..record.length.try_into().ok()?)?;
    let names = names.strip_suffix(b"\0")?.rsplit(|&byte| byte == 0);
    Some(names.flat_map(|name| [b"/", name].concat()).collect())
}

/// A name that fills its slot may have been longer.
fn is_cut(name: &[u8]) -> bool {
    name.len() >= PLACE_NAME - 1
}

fn path(record: &record::Place) -> EventKind {
    let whole = record.whole != 0;
    let names = record.names.iter().rev().map(|name| until_nul(name));
    let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();

    let top = if whole {
        Printable::default()
    } else {
        Printable::start_of(b"")
    };
    let shown = names.iter().map(|name| {
        if is_cut(name) {
            Printable::start_of(name)
        } else {
            printable(name)
        }
    });
    let mut parts: Vec<_> = std::iter::once(top).chain(shown).collect();
    if whole && names.is_empty() {
        parts.push(Printable::default());
    }
    EventKind::Path {
        device: printable(until_nul(&record.device)),
        path: Printable::join(&parts.iter().collect::<Vec<_>>(), "/"),
    }
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;
    use zerocopy::{FromZeros, IntoBytes};

    use super::*;

    fn header(kind: u32) -> Vec<u8> {
        let header = record::Header {
            kind,
            pid: 4711,
            ..FromZeros::new_zeroed()
        };
        header.as_bytes().to_vec()
    }

    /// Whether the path is cut, and how it is shown.
    fn decoded_place(last_name_first: &[&str], whole: bool) -> (bool, String) {
        let mut place = record::Place::new_zeroed();
        place.whole = whole.into();
        for (slot, name) in place.names.iter_mut().zip(last_name_first) {
            slot[..name.len()].copy_from_slice(name.as_bytes());
        }
        let event = Event::decode(&[&header(kind::PLACE), place.as_bytes()].concat()).unwrap();
        let EventKind::Path { path, .. } = event.kind else {
            panic!("{event:?}")
        };
        (path.is_cut(), path.to_string())
    }

    #[test]
    fn a_cut_path_says_so_and_no_name_passes_for_one() {
        assert_eq!(decoded_place(&[], true), (false, "/".into()));
        assert_eq!(
            decoded_place(&["", "b…", "a"], true),
            (false, r"/a/b\xe2\x80\xa6".into())
        );
        assert_eq!(
            decoded_place(&["b", "", "a"], false),
            (true, "…/a/b".into())
        );
        let long = "x".repeat(PLACE_NAME - 1);
        assert_eq!(
            decoded_place(&["b", &long], true),
            (true, format!("/{long}…/b"))
        );
    }

    #[test]
    fn a_cgroup_path_is_whole_or_left_out() {
        let decoded = |names: &[u8], length: usize| {
            let mut path = record::CgroupPath::new_zeroed();
            path.names[..names.len()].copy_from_slice(names);
            path.length = length as u64;
            cgroup_path(&path)
        };
        let names = b"a.service\0system.slice\0stale\0";
        assert_eq!(decoded(names, 23).unwrap(), b"/system.slice/a.service");
        for length in [0, 22, CGROUP_PATH + 1, usize::MAX] {
            assert_eq!(decoded(names, length), None, "{length}");
        }
    }

    #[test]
    fn a_cut_argument_is_dropped() {
        let mut bytes = header(kind::COMMAND_STARTED);
        bytes.put_bytes(0, std::mem::offset_of!(record::Command<0>, length));
        bytes.put_u32_ne(9999);
        bytes.put_slice(b"dmsetup\0remove\0mpatha\0");
        let event = Event::decode(&bytes).unwrap();
        let EventKind::CommandStarted(command) = event.kind else {
            panic!("{event:?}")
        };
        assert_eq!(event.origin.pid, Pid(4711));
        assert_eq!(command.arguments, [&b"dmsetup"[..], b"remove"]);
    }

    #[test]
    fn a_mount_record_needs_exactly_its_bytes() {
        let mut bytes = header(kind::UNMOUNTED);
        bytes.resize(size_of::<record::Record<record::Mount>>(), 1);
        assert!(Event::decode(&bytes).is_some());
        assert_eq!(Event::decode(&bytes[..bytes.len() - 1]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_body_decodes_or_is_refused(kind in 0..20u32, body: Vec<u8>) {
            if let Some(event) = Event::decode(&[header(kind), body].concat()) {
                prop_assert!((1..=kind::CGROUPS).contains(&kind));
                prop_assert_eq!(event.origin.pid, Pid(4711));
            }
        }
    }
}
