//! The fixed words of a report, as JSON and metrics have them.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

/// In rising order of trouble.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum State {
    Free,
    InUse,
    AtRisk,
    Leaked,
    Blocked,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Cause {
    PrivateCopy,
    PrivateParent,
    ChildMount,
    TrappedMount,
    NodeMount,
    LazyUnmount,
    DetachedTree,
    OverlayLayer,
    Frozen,
    RawOpen,
    StackedDevice,
    LoopDevice,
    Swap,
    NoPaths,
    StuckUnmount,
    Transient,
    Unexplained,
    MountBelow,
    InKernel,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum FaultKind {
    NoPaths,
    Suspended,
    Detached,
    ShutDown,
    Disconnected,
    Unresponsive,
    Stale,
    DuplicateUuid,
    MountStorm,
}

/// What a verdict rests on, the weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The likeliest reading of the kernel's present state, which allows another.
    #[default]
    Inferred,
    /// An agent saw it happen.
    Observed,
    /// The kernel's present state shows it.
    Proven,
}

/// How a process holds something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Member,
    Fd,
    Cwd,
    Root,
    Executable,
    Mapping,
    Socket,
    InFlight,
    IoUring,
    Unmounting,
    Mounting,
    Waiting,
    Serving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Why,
    Retry,
    First,
    Now,
    Later,
    ForGood,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryKind {
    Mounted,
    Copied,
    Unmounted,
    Released,
}

impl HistoryKind {
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Mounted => "mounted",
            Self::Copied => "copied",
            Self::Unmounted => "unmounted on the node",
            Self::Released => "filesystem released",
        }
    }
}

impl State {
    /// The worst that applies.
    pub fn worst(facts: impl IntoIterator<Item = (Self, bool)>) -> Self {
        let applying = facts.into_iter().filter(|&(_, applies)| applies);
        applying.map(|(state, _)| state).max().unwrap_or(Self::Free)
    }
}
