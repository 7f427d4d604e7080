//! The ids in a cgroup path, under cgroup v1 or v2 and the cgroupfs or the systemd driver.

use super::{Runtime, Workload, name};

const MAX_NESTING: usize = 4;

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

/// The workloads that a task is in, outermost first, with ids but no names yet.
///
/// Under cgroup v1 a runtime may leave the task in the runtime's own unit in some hierarchies, so
/// the path that says most wins.
pub fn workloads(cgroups: &[Vec<u8>]) -> Vec<Workload> {
    let detail = |nested: &Vec<Workload>| {
        let outermost = nested.first()?;
        Some((
            outermost.container_id.is_some(),
            outermost.runtime != Runtime::Systemd,
        ))
    };
    let parsed = cgroups.iter().rev().map(|path| parse(path));
    parsed.max_by_key(detail).unwrap_or_default()
}

fn parse(path: &[u8]) -> Vec<Workload> {
    let mut nested = Vec::new();
    let (mut unit, mut pod_uid) = (None::<String>, None);
    let mut parent = String::new();
    // When runc is given a systemd-style `slice:prefix:id` but does not use systemd, that whole
    // string becomes one directory.
    for segment in path.split(|&byte| byte == b'/').filter_map(name) {
        let (slice, leaf) = match segment.split(':').collect::<Vec<_>>()[..] {
            [slice, prefix, id] => (slice, format!("{prefix}-{id}")),
            _ => (segment.as_str(), segment.clone()),
        };
        pod_uid = pod(slice).or(pod_uid);
        if let Some(mut workload) = container(&leaf, &parent).or_else(|| nomad_task(&segment)) {
            workload.unit.clone_from(&unit);
            if !workload.is_rootless() {
                workload.pod_uid = pod_uid.take();
                if !leaf.starts_with("libpod-payload-") {
                    workload.unit = None;
                }
            }
            nested.push(workload);
        } else if unit.is_none() && is_unit(&segment) {
            // systemd puts `_` before a name that could be taken for a controller's file.
            unit = Some(segment.strip_prefix('_').unwrap_or(&segment).to_owned());
        }
        if nested.len() == MAX_NESTING {
            break;
        }
        parent = segment;
    }
    if nested.is_empty() && unit.is_some() {
        nested.push(Workload {
            runtime: Runtime::Systemd,
            unit,
            ..Workload::default()
        });
    }
    nested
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
            container_id: Some(id.to_owned()),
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
        allocation: Some(allocation.to_owned()),
        task: Some(task.to_owned()),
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
    use crate::identity::fixtures::{ID, UID, expand};

    fn shown(paths: &[&str]) -> Vec<String> {
        let paths: Vec<_> = paths.iter().map(|path| expand(path).into_bytes()).collect();
        workloads(&paths).iter().map(ToString::to_string).collect()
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
            assert_eq!(parse(expand(path).as_bytes()), [expected], "{path}");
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
            let nested = parse(&[path.as_bytes(), &tail].concat());
            prop_assert!(nested.len() <= MAX_NESTING);
            for text in nested.iter().map(ToString::to_string) {
                prop_assert!(text.len() < 400 && !text.contains(char::is_control));
            }
        }
    }
}
