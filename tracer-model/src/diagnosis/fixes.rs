//! Which workload's mount of the host must be fixed, in words that can be labels.

use super::{Detail, HolderSummary, tree};
use crate::report::{Holder, Kind};
use crate::{Cause, ObjectId, Report, Snapshot};

/// Where a workload's mount of the host is, as seen from kubelet's directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum HostPath {
    Root,
    AboveKubelet,
    Kubelet,
    BelowKubelet,
    Other,
    Unknown,
}

impl HostPath {
    fn of(source: &str) -> Self {
        let names: Vec<_> = source.split('/').filter(|it| !it.is_empty()).collect();
        match names[..] {
            [] => Self::Root,
            ["var"] | ["var", "lib"] => Self::AboveKubelet,
            [.., "kubelet"] => Self::Kubelet,
            _ if names.contains(&"kubelet") => Self::BelowKubelet,
            _ => Self::Other,
        }
    }
}

/// A workload whose propagation is wrong.
#[derive(Clone, Debug)]
pub struct Fix {
    pub holder: HolderSummary,
    pub host_path: HostPath,
}

impl Fix {
    pub fn all_in(report: &Report) -> impl Iterator<Item = Self> {
        report.all_holders().filter_map(Self::of)
    }

    pub fn of_risky_copy(snapshot: &Snapshot, copy: ObjectId) -> Option<Self> {
        Self::of(&tree::Builder::new(snapshot, Detail::Grouped).risky_copy(copy))
    }

    fn of(holder: &Holder) -> Option<Self> {
        let (Kind::Mount(mount), Cause::PrivateCopy | Cause::TrappedMount) =
            (&holder.kind, holder.cause?)
        else {
            return None;
        };
        // A volume that the workload asked for is no mistake in its manifest.
        let is_asked_for = mount.own && holder.cause == Some(Cause::PrivateCopy);
        let process = holder
            .process()
            .filter(|_| !is_asked_for && mount.survives_unmount != Some(false))?;
        Some(Self {
            holder: HolderSummary::default().with_process(process),
            host_path: (mount.carrier.as_ref())
                .map_or(HostPath::Unknown, |it| HostPath::of(&it.source)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::HostPath;

    #[test]
    fn a_host_path_is_placed_against_kubelets_directory() {
        let paths = [
            "/",
            "/var/lib/",
            "/data/kubelet",
            "/var/lib/kubelet/pods",
            "/var/log",
        ];
        assert_eq!(
            paths.map(|it| HostPath::of(it).into_str()),
            ["root", "above_kubelet", "kubelet", "below_kubelet", "other"]
        );
    }
}
