//! The ids in a cgroup path, under cgroup v1 or v2 and the cgroupfs or the systemd driver.
//!
//! A unit or a container may be allowed to make cgroups below its own, and can call them anything.
//! So a name counts only as far down the path as root chose it. A container further down is a
//! claim, for its runtime's record to confirm.

use super::{Runtime, Workload, name};

/// Room for a pod on a node that is itself in containers, and a bound on what is remembered.
const MAX_PATH: usize = 1024;

/// What the cgroupfs driver has in place of slices: directories that only a runtime writes to.
const GROUPS: [&str; 12] = [
    "besteffort",
    "burstable",
    "default",
    "docker",
    "k8s.io",
    "kubelet",
    "kubepods",
    "libpod_parent",
    "moby",
    "nomad",
    "reserve",
    "share",
];

/// How the names begin of the services that may have root's containers below them.
const RUNTIME_SERVICES: [&str; 10] = [
    "containerd.",
    "crio.",
    "docker.",
    "k0s",
    "k3s",
    "kubelet.",
    "nomad.",
    "rke2-",
    "snap.docker.",
    "snap.microk8s.",
];

/// How each runtime begins the name of a container's cgroup. A monitor's, such as
/// `crio-conmon-ID`, leaves more than an id after the prefix, and so counts as a plain unit.
const PREFIXES: [(&str, Runtime); 7] = [
    ("cri-containerd-", Runtime::Containerd),
    ("nerdctl-", Runtime::Containerd),
    ("crio-", Runtime::CriO),
    ("docker-", Runtime::Docker),
    ("libpod-", Runtime::Podman),
    ("libpod-payload-", Runtime::Podman),
    ("", Runtime::Unknown),
];

/// A workload with ids but no names yet, and the start of the path that is its own cgroup.
pub struct Member<'a> {
    pub workload: Workload,
    pub cgroup: &'a [u8],
}

/// What a cgroup path says of the tasks in it.
#[derive(Default)]
pub struct Membership<'a> {
    /// The unit, container or Nomad task that they are certainly in.
    pub certain: Option<Member<'a>>,
    /// A container below a unit, as a quadlet's is, or below a parent of unknown kind.
    pub claimed: Option<Member<'a>>,
}

/// The path that says most, as far as its last segment that could name a workload.
///
/// Under cgroup v1 a runtime may leave the task in the runtime's own unit in some hierarchies.
pub fn most_telling(cgroups: &[Vec<u8>]) -> Option<&[u8]> {
    let detail = |path: &&[u8]| {
        let Membership { certain, claimed } = parse(path);
        let certain = certain.map(|member| member.workload);
        (
            certain.as_ref().is_some_and(|it| it.container_id.is_some()),
            certain
                .as_ref()
                .is_some_and(|it| it.runtime != Runtime::Systemd),
            claimed.is_some(),
            certain.is_some(),
        )
    };
    let paths = cgroups.iter().rev().filter_map(|path| {
        let named = segments(path)
            .filter(|(segment, _)| is_unit(segment) || contained(segment, "").is_some());
        named.last().map(|(_, cgroup)| cgroup)
    });
    paths.max_by_key(detail)
}

/// Each segment, and the path as far as its end.
fn segments(path: &[u8]) -> impl Iterator<Item = (String, &[u8])> {
    let mut start = 0;
    path.split(|&byte| byte == b'/')
        .map_while(move |segment| {
            let end = start + segment.len();
            start = end + 1;
            (end <= MAX_PATH).then(|| (segment, &path[..end]))
        })
        .filter_map(|(segment, cgroup)| Some((name(segment)?.to_string(), cgroup)))
}

pub fn parse(path: &[u8]) -> Membership<'_> {
    let mut found = Membership::default();
    let (mut parent, mut pod_uid) = (String::new(), None);
    let mut named_by_root = true;
    for (segment, cgroup) in segments(path) {
        pod_uid = pod(slice_and_leaf(&segment).0).or(pod_uid);
        if let Some(mut workload) = contained(&segment, &parent) {
            let unit = found.certain.as_ref().map(|unit| &unit.workload);
            let is_rootless = unit.is_some_and(Workload::is_rootless);
            if is_rootless || segment.starts_with("libpod-payload-") {
                workload.unit = unit.and_then(|unit| unit.unit.clone());
            }
            workload.pod_uid = pod_uid.as_deref().filter(|_| !is_rootless).map(Into::into);
            let is_container = workload.container_id.is_some();
            let member = Some(Member { workload, cgroup });
            // A rootless container is shown with its user's unit, and no command is advised for it.
            if named_by_root || is_rootless && is_container {
                found.certain = member;
            } else if is_container {
                found.claimed = member;
            }
            break;
        }
        if named_by_root && found.certain.is_none() && is_unit(&segment) {
            // systemd puts `_` before a name that could be taken for a controller's file.
            let unit = segment.strip_prefix('_').unwrap_or(&segment);
            named_by_root = RUNTIME_SERVICES.iter().any(|start| unit.starts_with(start));
            let workload = Workload {
                runtime: Runtime::Systemd,
                unit: unit.parse().ok(),
                ..Workload::default()
            };
            found.certain = Some(Member { workload, cgroup });
        } else {
            named_by_root &= is_group(&segment, &parent);
        }
        parent = segment;
    }
    found
}

/// When runc is given a systemd-style `slice:prefix:id` but does not use systemd, that whole
/// string becomes one directory.
fn slice_and_leaf(segment: &str) -> (&str, String) {
    match segment.split(':').collect::<Vec<_>>()[..] {
        [slice, prefix, id] => (slice, format!("{prefix}-{id}")),
        _ => (segment, segment.to_owned()),
    }
}

fn contained(segment: &str, parent: &str) -> Option<Workload> {
    if is_podman_pod(segment, parent) {
        return None;
    }
    container(&slice_and_leaf(segment).1, parent).or_else(|| nomad_task(segment))
}

/// Whether the cgroup only gathers others, and so is given to no workload.
fn is_group(segment: &str, parent: &str) -> bool {
    // Under cgroup v1, a Nomad task called `slice` has the cgroup `ALLOCATION.slice`.
    segment
        .strip_suffix(".slice")
        .is_some_and(|stem| !is_uuid(stem))
        || GROUPS.contains(&segment)
        || pod(segment).is_some()
        || is_podman_pod(segment, parent)
}

fn is_podman_pod(segment: &str, parent: &str) -> bool {
    parent == "libpod_parent" && is_hex(segment, 64)
}

/// `podUID`, or `kubepods-burstable-podUID.slice` with underscores for the uid's dashes.
fn pod(segment: &str) -> Option<String> {
    let uid = match segment.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => segment.strip_prefix("pod")?.to_owned(),
    };
    // A static pod's uid is a bare hash.
    (is_uuid(&uid) || is_hex(&uid, 32)).then_some(uid)
}

fn container(segment: &str, parent: &str) -> Option<Workload> {
    let leaf = segment.strip_suffix(".scope").unwrap_or(segment);
    PREFIXES.iter().find_map(|&(prefix, runtime)| {
        let id = leaf.strip_prefix(prefix).filter(|id| is_hex(id, 64))?;
        Some(Workload {
            runtime: match runtime {
                Runtime::Unknown if parent == "docker" => Runtime::Docker,
                _ => runtime,
            },
            container_id: id.parse().ok(),
            ..Workload::default()
        })
    })
}

/// `ALLOCATION.TASK`, with `.scope` under cgroup v2.
fn nomad_task(segment: &str) -> Option<Workload> {
    let leaf = segment.strip_suffix(".scope").unwrap_or(segment);
    let (allocation, task) = leaf.split_once('.')?;
    (is_uuid(allocation) && task != "service" && task != "slice").then(|| Workload {
        runtime: Runtime::Nomad,
        allocation: allocation.parse().ok(),
        task: task.parse().ok(),
        ..Workload::default()
    })
}

fn is_unit(segment: &str) -> bool {
    segment
        .rsplit_once('.')
        .is_some_and(|(_, kind)| ["service", "scope", "socket", "mount", "swap"].contains(&kind))
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_uuid(text: &str) -> bool {
    let mut groups = text.split('-');
    let mut next_is = |length| groups.next().is_some_and(|group| is_hex(group, length));
    [8, 4, 4, 4, 12].into_iter().all(&mut next_is) && groups.next().is_none()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::collect::identity::fixtures::{ID, UID, expand};

    fn shown(paths: &[&str]) -> Vec<String> {
        let paths: Vec<_> = paths.iter().map(|path| expand(path).into_bytes()).collect();
        let found = most_telling(&paths).map(parse).unwrap_or_default();
        let innermost = found.claimed.or(found.certain);
        innermost
            .iter()
            .map(|member| member.workload.to_string())
            .collect()
    }

    #[test]
    fn a_pod_is_found_under_either_driver() {
        for (path, runtime) in [
            ("/kubepods/burstable/pod$UID/$ID", Runtime::Unknown),
            ("/kubepods/pod$UID/crio-$ID", Runtime::CriO),
            (
                "/kubepods.slice/kubepods-pod$U_ID.slice/crio-$ID.scope/container",
                Runtime::CriO,
            ),
            (
                "/kubepods.slice/kubepods-burstable-pod$U_ID.slice/cri-containerd-$ID.scope",
                Runtime::Containerd,
            ),
            (
                "/system.slice/containerd.service/kubepods-pod$U_ID.slice:cri-containerd:$ID",
                Runtime::Containerd,
            ),
            (
                "/kubepods.slice/kubepods-pod$U_ID.slice/docker-$ID.scope",
                Runtime::Docker,
            ),
        ] {
            let expected = Workload {
                runtime,
                pod_uid: Some(UID.into()),
                container_id: Some(ID.into()),
                ..Workload::default()
            };
            let path = expand(path);
            let certain = parse(path.as_bytes()).certain.unwrap();
            assert_eq!(certain.workload, expected, "{path}");
        }
    }

    #[test]
    fn other_workloads_are_told_apart() {
        let task = "Nomad task web.1 (allocation 1a2b3c4d)";
        for (path, expected) in [
            ("/docker/$ID", "Docker container 0123456789ab"),
            (
                "/system.slice/docker-$ID.scope",
                "Docker container 0123456789ab",
            ),
            ("/libpod_parent/libpod-$ID", "Podman container 0123456789ab"),
            (
                "/libpod_parent/$ID/libpod-$ID",
                "Podman container 0123456789ab",
            ),
            (
                "/machine.slice/libpod-$ID.scope/container",
                "Podman container 0123456789ab",
            ),
            (
                "/system.slice/db.service/libpod-payload-$ID",
                "Podman container 0123456789ab in unit db.service",
            ),
            (
                "/machine.slice/libpod-conmon-$ID.scope",
                "unit libpod-conmon-$ID.scope",
            ),
            ("/nomad.slice/share.slice/$UID.web.1.scope", task),
            ("/nomad/$UID.web.1", task),
            (
                "/system.slice/systemd-udevd.service/udev",
                "unit systemd-udevd.service",
            ),
            ("/system.slice/_cpu.service", "unit cpu.service"),
            (
                "/user.slice/user@7.service/app.slice/ssh.service",
                "unit user@7.service",
            ),
        ] {
            assert_eq!(shown(&[path]), [expand(expected)], "{path}");
        }
        assert!(shown(&["/", "/system.slice", ""]).is_empty());
    }

    #[test]
    fn the_most_telling_v1_hierarchy_wins() {
        let paths = [
            "/",
            "/system.slice/containerd.service",
            "/docker/$ID",
            "/x.service",
        ];
        assert_eq!(shown(&paths), ["Docker container 0123456789ab"]);
        assert_eq!(shown(&paths[..2]), ["unit containerd.service"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_path_gives_bounded_text(
            path in "(/(pod|crio-|x:|\n|é)?([0-9a-f]{64}|[0-9a-f]{32}|.{0,300})(\\.scope|\\.slice)?){0,8}",
            tail: Vec<u8>,
        ) {
            let paths = [[path.as_bytes(), &tail].concat()];
            let path = most_telling(&paths).unwrap_or_default();
            prop_assert!(path.len() <= MAX_PATH);
            let Membership { certain, claimed } = parse(path);
            for text in certain.iter().chain(&claimed).map(|member| member.workload.to_string()) {
                prop_assert!(text.len() < 400 && !text.contains(char::is_control));
            }
        }
    }
}
