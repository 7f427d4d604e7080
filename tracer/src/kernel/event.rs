//! The probes' records, decoded. `tracer_ebpf::record` has their layout.

use bytes::{Buf, TryGetError};
use tracer_ebpf::record::{ANCESTORS, PLACE_NAME, PRIVILEGED, kind};

use super::{Address, BootTime, DeviceNumber, MountId, NamespaceInode, Pid};
use tracer_model::until_nul;

const DM_DEFERRED_REMOVE: u32 = 1 << 17;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: BootTime,
    pub origin: Origin,
    pub what: What,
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
pub enum What {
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
    },
    /// The device and path of the thread's next mount or unmount.
    Place {
        device: Vec<u8>,
        path: Vec<u8>,
    },
    Released {
        filesystem: Address,
        device: DeviceNumber,
    },
    NamespaceCopied(Namespace),
    NamespaceEnded,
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
    /// `None` for a filesystem on no block device.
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

type Decoded<T> = Result<T, TryGetError>;

impl Event {
    /// `None` for a record that is cut short or of an unknown kind.
    pub fn decode(mut record: &[u8]) -> Option<Self> {
        let record = &mut record;
        let mut header = || -> Decoded<_> {
            let kind = record.try_get_u32_ne()?;
            let (pid, tid) = (Pid(record.try_get_u32_ne()?), Pid(record.try_get_u32_ne()?));
            let cgroup_id = record.try_get_u32_ne()?;
            let time = BootTime(record.try_get_u64_ne()?);
            let cgroups = address(record)?;
            let command = record.try_get_u128_ne()?.to_ne_bytes();
            Ok((
                kind,
                time,
                Origin {
                    pid,
                    tid,
                    cgroups,
                    cgroup_id,
                    command,
                },
            ))
        };
        let (kind, time, origin) = header().ok()?;
        Some(Self {
            time,
            origin,
            what: body(kind, record).ok()??,
        })
    }
}

fn body(kind: u32, record: &mut &[u8]) -> Decoded<Option<What>> {
    Ok(Some(match kind {
        kind::CREATED | kind::MOUNTED | kind::UNMOUNTED | kind::RELEASED => mount(kind, record)?,
        kind::NAMESPACE_COPIED => What::NamespaceCopied(Namespace {
            serial: record.try_get_u64_ne()?,
            inode: NamespaceInode(record.try_get_u32_ne()?),
            parent: NamespaceInode(record.try_get_u32_ne()?),
            mounts: record.try_get_u32_ne()?,
            result: record.try_get_i32_ne()?,
        }),
        kind::NAMESPACE_ENDED => What::NamespaceEnded,
        kind::COMMAND_STARTED => What::CommandStarted(Box::new(command(record)?)),
        kind::COMMAND_ENDED => What::CommandEnded {
            status: record.try_get_i32_ne()?,
        },
        kind::REMOVAL => What::Removal {
            deferred: record.try_get_u32_ne()? & DM_DEFERRED_REMOVE != 0,
            refused: record.try_get_i32_ne()? != 0,
            name: until_nul(record).to_vec(),
        },
        kind::DEVICE_ADDED..=kind::CLAIMED => {
            let file = address(record)?;
            let device = DeviceNumber::from_kernel(record.try_get_u32_ne()?);
            match kind {
                kind::DEVICE_ADDED => What::DeviceAdded(device),
                kind::DEVICE_GONE => What::DeviceGone(device),
                kind::OPENED => What::Opened { device, file },
                kind::CLOSED => What::Closed { device, file },
                _ => What::Claimed(device),
            }
        }
        kind::PLACE => place(record)?,
        kind::MOUNT_REFUSED => What::MountRefused {
            result: record.try_get_i64_ne()?.try_into().unwrap_or(i32::MIN),
            source: until_nul(record).to_vec(),
        },
        _ => return Ok(None),
    }))
}

fn address(record: &mut &[u8]) -> Decoded<Address> {
    record.try_get_u64_ne().map(Address)
}

fn mount(kind: u32, record: &mut &[u8]) -> Decoded<What> {
    let (filesystem, address) = (address(record)?, address(record)?);
    let device = record.try_get_u32_ne()?;
    let id = MountId(record.try_get_u32_ne()?);
    let namespace = NamespaceInode(record.try_get_u32_ne()?);
    let (parent_group, detail) = (record.try_get_u32_ne()?, record.try_get_u32_ne()?);
    let result = record.try_get_i32_ne()?;
    let device = (device != 0).then(|| DeviceNumber::from_kernel(device));
    let mount = Mount {
        filesystem,
        address,
        device,
        id,
        namespace,
        parent_group,
        result,
    };
    Ok(match kind {
        kind::CREATED => What::Created {
            filesystem,
            device: device.unwrap_or_default(),
        },
        kind::MOUNTED => What::Mounted {
            mount,
            namespace_mounts: detail,
        },
        kind::UNMOUNTED => What::Unmounted {
            mount,
            flags: detail & !PRIVILEGED,
            privileged: detail & PRIVILEGED != 0,
        },
        _ => What::Released {
            filesystem,
            device: device.unwrap_or_default(),
        },
    })
}

fn command(record: &mut &[u8]) -> Decoded<Command> {
    let root = [address(record)?, address(record)?];
    let cwd = [address(record)?, address(record)?];
    let mut ancestors = [Pid(0); ANCESTORS];
    for pid in &mut ancestors {
        *pid = Pid(record.try_get_u32_ne()?);
    }
    let script = record.try_get_u32_ne()? != 0;
    let length = (record.try_get_u32_ne()? as usize).min(record.len().saturating_sub(1));
    // An argument without its NUL was cut, and might name another device.
    let arguments = record[..length].split_inclusive(|&byte| byte == 0);
    let arguments = arguments
        .filter_map(|word| word.strip_suffix(b"\0"))
        .map(<[u8]>::to_vec);
    Ok(Command {
        root,
        cwd,
        ancestors,
        script,
        arguments: arguments.collect(),
    })
}

fn place(record: &mut &[u8]) -> Decoded<What> {
    let mut device = [0; 32];
    record.try_copy_to_slice(&mut device)?;
    let whole = record.try_get_u64_ne()? != 0;
    let mut path = if whole { Vec::new() } else { "…".into() };
    for name in record.chunks_exact(PLACE_NAME).rev().map(until_nul) {
        if !name.is_empty() {
            path.push(b'/');
            path.extend(name);
        }
        if name.len() == PLACE_NAME - 1 {
            path.extend("…".as_bytes());
        }
    }
    if path.is_empty() {
        path.push(b'/');
    }
    Ok(What::Place {
        device: until_nul(&device).to_vec(),
        path,
    })
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;
    use tracer_ebpf::record;

    use super::*;

    fn header(kind: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u32_ne(kind);
        bytes.put_u32_ne(4711);
        bytes.resize(size_of::<record::Header>(), 0);
        bytes
    }

    #[test]
    fn a_cut_argument_is_dropped() {
        let mut bytes = header(kind::COMMAND_STARTED);
        bytes.put_bytes(0, std::mem::offset_of!(record::Command<0>, length));
        bytes.put_u32_ne(9999);
        bytes.put_slice(b"dmsetup\0remove\0mpatha\0");
        let event = Event::decode(&bytes).unwrap();
        let What::CommandStarted(command) = event.what else {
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
                prop_assert!((1..=kind::MOUNT_REFUSED).contains(&kind));
                prop_assert_eq!(event.origin.pid, Pid(4711));
            }
        }
    }
}
