//! The pod or Nomad allocation that a mount point belongs to.

use crate::{Runtime, Workload, name};

/// A UUID, or the hash that stands for one in a static pod.
fn is_id(name: &[u8]) -> bool {
    name.len() >= 32 && name.iter().all(|it| it.is_ascii_hexdigit() || *it == b'-')
}

/// By its id alone. It cannot end while anything is mounted at `path`.
pub fn owner(path: &[u8]) -> Option<Workload> {
    let names: Vec<_> = path.split(|&byte| byte == b'/').collect();
    let pod = |uid| Workload {
        pod_uid: name(uid),
        ..Workload::default()
    };
    names.windows(3).find_map(|window| match *window {
        [
            b"pods",
            uid,
            b"volumes" | b"volume-subpaths" | b"volumeDevices",
        ]
        | [b"kubelet", b"pods", uid] => Some(pod(uid)),
        // A raw block volume is published in the `plugins` directory.
        [b"pods", uid, _] | [b"publish", _, uid] if is_id(uid) => Some(pod(uid)),
        [b"alloc" | b"per-alloc", id, _] if is_id(id) => Some(Workload {
            runtime: Runtime::Nomad,
            allocation: name(id),
            ..Workload::default()
        }),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "ae77e3c5-61b4-4a43-9d0f-0d3b1f5a7c11";

    #[test]
    fn a_path_names_its_pod_or_allocation() {
        let ids = |path: String| owner(path.as_bytes()).map(|it| (it.pod_uid, it.allocation));
        for path in [
            format!("/var/lib/kubelet/pods/{ID}/volumes/kubernetes.io~csi/pv/mount"),
            format!("/data/k/pods/{ID}/volume-subpaths/pv/app/0"),
            format!("/data/k/pods/{ID}/etc-hosts"),
            format!("/k/plugins/kubernetes.io/csi/volumeDevices/publish/pv/{ID}"),
        ] {
            assert_eq!(ids(path), Some((name(ID), None)));
        }
        for path in [
            format!("/opt/nomad/alloc/{ID}/web/secrets"),
            format!("/opt/nomad/client/csi/node/p/per-alloc/{ID}/v/rw-file-system-x"),
        ] {
            assert_eq!(ids(path), Some((None, name(ID))));
        }
        assert_eq!(ids("/srv/pods/photos/2024".to_owned()), None);
    }
}
