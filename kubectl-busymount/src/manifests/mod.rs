//! The manifests that make volumes stick: which mounts are at fault, whose they are, and the patch.

mod fixes;
mod held;
mod owner;
mod rule;

pub use self::fixes::{Fix, Fixes, Level};
pub use self::held::HolderPod;
pub use self::owner::{Owner, Owners};
pub use self::rule::{KubeletDirectories, PrivateMount, is_allowed, private_mounts};
