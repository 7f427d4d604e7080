//! The kernel's names for things, each a type of its own.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// An address in the kernel. It cannot be displayed or serialised: it never leaves the process.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    /// The member at `offset` of the structure here.
    #[must_use]
    pub fn member(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    /// The structure whose member at `offset` is here.
    #[must_use]
    pub fn container(self, offset: u32) -> Self {
        Self(self.0.wrapping_sub(offset.into()))
    }

    /// Whether a structure could be here: not null, list poison, an error number or a small integer.
    pub fn is_plausible(self) -> bool {
        self.0 >> 56 == 0xff && self.0 < u64::MAX - 4095 && self.0.is_multiple_of(8)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Address(..)")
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
    /// As far as this process's own pid namespace shows.
    pub fn is_alive(self) -> bool {
        std::path::Path::new(&format!("/proc/{self}")).exists()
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
    /// From the kernel's own `dev_t`, which is not packed as that of `stat` is.
    pub fn from_kernel(packed: u32) -> Self {
        Self {
            major: packed >> 20,
            minor: packed & 0xf_ffff,
        }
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

/// Nanoseconds since boot: the probes' clock, which no one can set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BootTime(pub u64);

impl BootTime {
    pub fn now() -> Self {
        Self::default() + Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl std::ops::Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(
            self.0
                .saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)),
        )
    }
}
