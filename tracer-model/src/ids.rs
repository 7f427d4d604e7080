//! The kernel's names for things, each a type of its own.

use std::cell::RefCell;
use std::fmt;
use std::str::FromStr;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, Serializer, ser};

/// One object in the kernel: a mount, superblock, dentry, file, namespace or task.
///
/// In the process that took the census this is the object's address, which must never leave that
/// process. So it cannot be displayed, and it is serialised only as a serial number, while a
/// snapshot is being written. Nothing may depend on the order of ids.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct ObjectId(pub u64);

thread_local! {
    /// The serial numbers given so far, during [`ObjectId::renumbered`].
    static SERIALS: RefCell<Option<FxHashMap<ObjectId, usize>>> = const { RefCell::new(None) };
}

impl ObjectId {
    pub const NULL: Self = Self(0);

    /// Runs `serialise`, during which ids are written as 1, 2, 3 and so on. Null stays 0.
    pub(crate) fn renumbered<T>(serialise: impl FnOnce() -> T) -> T {
        SERIALS.set(Some(FxHashMap::from_iter([(Self::NULL, 0)])));
        let serialised = serialise();
        SERIALS.set(None);
        serialised
    }
}

impl Serialize for ObjectId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let serial = SERIALS.with_borrow_mut(|serials| {
            let serials = serials.as_mut()?;
            let next = serials.len();
            Some(*serials.entry(*self).or_insert(next))
        });
        serial
            .ok_or_else(|| ser::Error::custom("a kernel address must not be written"))?
            .serialize(serializer)
    }
}

impl fmt::Debug for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("ObjectId(..)")
    }
}

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )*};
}

numbers! {
    /// A process or thread id in the node's own pid namespace.
    Pid;
    /// The first column of `mountinfo`. The kernel reuses these.
    MountId;
    /// The number in `mnt:[4026531841]`. The kernel reuses these.
    NamespaceInode;
}

impl Pid {
    /// Added to the machine's own id of a process that is outside a node which is a container.
    pub const OUTSIDE_NODE: u32 = 1_000_000_000;

    /// That id, for such a process. Nothing on the node can signal it, or find it under `/proc`.
    pub fn outside_node(self) -> Option<u32> {
        self.0.checked_sub(Self::OUTSIDE_NODE)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

impl DeviceNumber {
    /// From the kernel's own `dev_t`, which is not packed as that of `stat` is. See `MINORBITS` in
    /// <https://github.com/torvalds/linux/blob/v6.12/include/linux/kdev_t.h>.
    pub fn from_kernel(packed: u32) -> Self {
        Self {
            major: packed >> 20,
            minor: packed & 0xf_ffff,
        }
    }

    pub fn to_kernel(self) -> u32 {
        self.major << 20 | self.minor
    }
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.major, self.minor)
    }
}

impl FromStr for DeviceNumber {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (major, minor) = text.split_once(':').ok_or(())?;
        Ok(Self {
            major: major.parse().map_err(drop)?,
            minor: minor.parse().map_err(drop)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_written_as_a_serial_number_or_not_at_all() {
        let ids = [
            0xffff_8880_0000_1000,
            0,
            0xffff_8880_0000_0008,
            0xffff_8880_0000_1000,
        ]
        .map(ObjectId);
        let written = ObjectId::renumbered(|| serde_json::to_string(&ids));
        assert_eq!(written.unwrap(), "[1,0,2,1]");
        assert!(serde_json::to_string(&ids).is_err());
    }
}
