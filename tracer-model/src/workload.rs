//! A workload: what an operator calls a group of processes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Printable;

/// Longer than any name that Kubernetes, systemd or CSI allows.
const MAX_NAME: usize = 256;
const MAX_PATH: usize = 512;
const MAX_BINDS: usize = 128;

/// Somebody else's name for something, made safe to keep and show. An empty one is none.
pub fn name(bytes: impl AsRef<[u8]>) -> Option<Printable> {
    let bytes = bytes.as_ref();
    (!bytes.is_empty()).then(|| Printable::within(bytes, MAX_NAME))
}

/// What started the processes. A pod has its container runtime here, and so has a Nomad task that
/// runs under Docker or Podman.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    Containerd,
    #[serde(rename = "cri-o")]
    CriO,
    Docker,
    Podman,
    Nomad,
    Systemd,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A pod's container, a plain container, a Nomad task or a systemd unit.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub runtime: Runtime,
    /// The Kubernetes or Nomad namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_uid: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_id: Option<Printable>,
    /// Beside a container, the unit that owns it: a Podman quadlet, or a user's service manager.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Printable>,
    /// Reports leave these out, and snapshots keep them apart.
    #[serde(skip)]
    pub binds: Vec<Bind>,
}

/// A directory of the node that a workload asked to have: a hostPath, a `-v`, a host volume.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bind {
    pub source: Printable,
    pub destination: Printable,
    /// As `mount --make-…` spells it: `rprivate`, `rslave`, `rshared`, or those without the `r`.
    pub propagation: Printable,
}

impl Bind {
    pub fn new(source: &str, destination: &str, propagation: &str) -> Self {
        Self {
            source: Printable::within(source.as_bytes(), MAX_PATH),
            destination: Printable::within(destination.as_bytes(), MAX_PATH),
            propagation: Printable::within(propagation.as_bytes(), "runbindable".len()),
        }
    }

    /// Whether the workload asked to see the node's mounts and unmounts below this bind.
    pub fn receives(&self) -> bool {
        self.propagation.ends_with("slave") || self.shares()
    }

    /// Whether it also asked that its own mounts reach the node.
    pub fn shares(&self) -> bool {
        self.propagation.ends_with("shared")
    }
}

impl Workload {
    pub fn namespace_and_pod(&self) -> Option<(&Printable, &Printable)> {
        self.namespace.as_ref().zip(self.pod.as_ref())
    }

    /// The declared bind under which a path inside the workload lies.
    pub fn carrier(&self, path_inside: &str) -> Option<&Bind> {
        self.binds
            .iter()
            .filter(|bind| {
                let mut inside = segments(path_inside);
                segments(&bind.destination).all(|segment| inside.next() == Some(segment))
            })
            .max_by_key(|bind| segments(&bind.destination).count())
    }

    /// Whether it asked for a mount at this very path.
    pub fn declares(&self, path_inside: &str) -> bool {
        self.binds
            .iter()
            .any(|bind| segments(&bind.destination).eq(segments(path_inside)))
    }

    /// Whether [`Self::declares`] may miss a bind: it has too many to keep, or it is a container
    /// whose record was not found. One with no bind at all has no copy of the node's mounts.
    pub(crate) fn has_unknown_binds(&self) -> bool {
        self.binds.len() > MAX_BINDS || self.container_id.is_some() && self.binds.is_empty()
    }

    pub fn is_pod(&self) -> bool {
        self.pod.is_some() || self.pod_uid.is_some()
    }

    /// Whether it runs under a user's own service manager. That user names its cgroups, so the
    /// ids in them prove nothing, and root's runtimes do not know them.
    pub fn is_rootless(&self) -> bool {
        self.unit
            .as_ref()
            .is_some_and(|unit| unit.starts_with("user@"))
    }

    /// The container's name, or else the start of its id, which the runtimes' commands accept too.
    pub fn container_name(&self) -> Option<&str> {
        let id = self.container_id.as_deref().map(|id| start(id, 12));
        self.container.as_deref().or(id)
    }

    /// A name that its replicas and successors share across a fleet: `node-tuning/tuned` for the
    /// pod `tuned-x7k2p`. A login session has none.
    pub fn family(&self) -> Option<String> {
        let name = (self.pod.as_deref().map(without_generated_suffix))
            .or(self.job.as_deref())
            .or(self.container_name())
            .or(self
                .unit
                .as_deref()
                .filter(|unit| unit.ends_with(".service")))?;
        Some(match &self.namespace {
            Some(namespace) => format!("{namespace}/{name}"),
            None => name.to_owned(),
        })
    }

    /// Every name by which an operator might list it, each also with its namespace before it.
    pub fn names(&self) -> Vec<String> {
        let (pod, unit) = (self.pod.as_deref(), self.unit.as_deref());
        let names = [
            pod,
            pod.map(without_generated_suffix),
            self.job.as_deref(),
            self.task.as_deref(),
            self.container_name(),
            unit,
            unit.and_then(|unit| unit.strip_suffix(".service")),
        ];
        let both = |name: &str| {
            let qualified = self.namespace.as_ref().map(|it| format!("{it}/{name}"));
            [name.to_owned()].into_iter().chain(qualified)
        };
        names.into_iter().flatten().flat_map(both).collect()
    }

    /// Whether it is a pod, a task or a container of which only the ids are known.
    pub fn lacks_name(&self) -> bool {
        self.pod_uid.is_some() && self.pod.is_none()
            || self.allocation.is_some() && self.job.is_none()
            || self.container_id.is_some() && self.container.is_none() && self.job.is_none()
    }

    pub fn set_binds(&mut self, binds: impl IntoIterator<Item = Bind>) {
        self.binds = binds
            .into_iter()
            .filter(|bind| bind.destination.starts_with('/'))
            .take(MAX_BINDS + 1)
            .collect();
    }

    fn fmt_pod(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.namespace, &self.pod, &self.pod_uid) {
            (Some(namespace), Some(pod), _) => write!(f, "pod {namespace}/{pod}")?,
            (None, Some(pod), _) => write!(f, "pod {pod}")?,
            (_, None, uid) => write!(f, "pod with uid {}", uid.as_deref().unwrap_or("unknown"))?,
        }
        self.container_name()
            .map_or(Ok(()), |container| write!(f, ", container {container}"))
    }

    fn fmt_task(&self, allocation: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Nomad ")?;
        match (&self.job, self.namespace.as_deref()) {
            (Some(job), None | Some("default")) => write!(f, "job {job}, ")?,
            (Some(job), Some(namespace)) => write!(f, "job {namespace}/{job}, ")?,
            (None, _) => {}
        }
        let allocation = start(allocation, 8);
        match &self.task {
            Some(task) => write!(f, "task {task} (allocation {allocation})"),
            None => write!(f, "allocation {allocation}"),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_pod() {
            return self.fmt_pod(f);
        }
        if let Some(allocation) = &self.allocation {
            return self.fmt_task(allocation, f);
        }
        let runtime = match self.runtime {
            Runtime::Containerd => "containerd ",
            Runtime::CriO => "CRI-O ",
            Runtime::Docker => "Docker ",
            Runtime::Podman => "Podman ",
            Runtime::Nomad | Runtime::Systemd | Runtime::Unknown => "",
        };
        match (self.container_name(), &self.unit) {
            (Some(name), Some(unit)) => write!(f, "{runtime}container {name} in unit {unit}"),
            (Some(name), None) => write!(f, "{runtime}container {name}"),
            (None, Some(unit)) => write!(f, "unit {unit}"),
            (None, None) => f.write_str("unknown workload"),
        }
    }
}

/// Controllers add an ordinal, or five random characters with a template's hash or a time before.
fn without_generated_suffix(pod: &str) -> &str {
    fn strip(name: &str, lengths: std::ops::RangeInclusive<usize>) -> Option<&str> {
        // Kubernetes leaves out the vowels, and the digits that look like them.
        let random = |end: &str| {
            end.chars()
                .all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c))
        };
        let (rest, end) = name.rsplit_once('-')?;
        (lengths.contains(&end.len()) && random(end) || end.parse::<u32>().is_ok()).then_some(rest)
    }
    strip(pod, 5..=5).map_or(pod, |rest| strip(rest, 6..=10).unwrap_or(rest))
}

/// The names in a Linux path, whatever system this runs on.
fn segments(path: &str) -> impl Iterator<Item = &[u8]> {
    let all = path.as_bytes().split(|&byte| byte == b'/');
    all.filter(|segment| !matches!(*segment, b"" | b"."))
}

fn start(id: &str, length: usize) -> &str {
    id.get(..length).unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_bind_carries_a_path() {
        let mut workload = Workload::default();
        workload.set_binds([
            Bind::new("/var/lib", "/host/var/lib/", "rslave"),
            Bind::new("/", "/host", "rprivate"),
            Bind::new("/nowhere", "", "rprivate"),
        ]);
        let source = |path| workload.carrier(path).map(|bind| bind.source.as_str());
        assert_eq!(source("/host/var/lib/kubelet"), Some("/var/lib"));
        assert_eq!(source("/host/var/library"), Some("/"));
        assert_eq!(source("/host"), Some("/"));
        assert_eq!(source("/hostile"), None);
    }

    #[test]
    fn a_pods_family_is_its_name_without_what_a_controller_added() {
        for (pod, family) in [
            ("tuned-x7k2p", "tuned"),
            ("web-7d9c8b6f5d-x7k2p", "web"),
            ("backup-29012345-bq2zx", "backup"),
            ("postgres-0", "postgres"),
            ("kube-proxy", "kube-proxy"),
        ] {
            assert_eq!(without_generated_suffix(pod), family);
        }
    }

    #[test]
    fn json_has_only_what_is_known() {
        let json = r#"{"runtime":"cri-o","pod":"tuned"}"#;
        let mut workload: Workload = serde_json::from_str(json).unwrap();
        workload.set_binds([Bind::new("/", "/host", "rprivate")]);
        assert_eq!(serde_json::to_string(&workload).unwrap(), json);
    }
}
