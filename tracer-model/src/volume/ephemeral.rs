//! Mounts that come and go with a pod or container. A copy that is left of one blocks nothing: it
//! goes when the directory is removed, and no storage waits for it.

/// kubelet's plugins that keep a volume in memory.
const PLUGINS: [&[u8]; 5] = [
    b"kubernetes.io~configmap",
    b"kubernetes.io~downward-api",
    b"kubernetes.io~empty-dir",
    b"kubernetes.io~projected",
    b"kubernetes.io~secret",
];

/// Only the end of `path` counts, so it may be that of a copy.
pub fn is_ephemeral(path: &[u8], fs_type: &str) -> bool {
    let names: Vec<_> = path.split(|&byte| byte == b'/').collect();
    match (fs_type, &names[..]) {
        ("tmpfs", [.., b"pods", _, b"volumes", plugin, _]) => PLUGINS.contains(plugin),
        (
            "tmpfs",
            [.., b"pods", _, b"volume-subpaths", _, _, _]
            | [.., b"shm"]
            // A task's directories under Nomad.
            | [.., b"alloc", _, _, b"secrets" | b"private"],
        )
        | ("overlay", [.., b"rootfs" | b"merged"])
        | ("nsfs", _) => true,
        _ => false,
    }
}
