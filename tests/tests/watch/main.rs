//! What the agent exports of failed unmounts, of volumes on no block device and of faults, and
//! what `check --all` and `list` show.

mod blocked;
mod faults;
mod no_device;
mod quiet;

use std::fs;

use scenarios::{Agent, busymount, eventually, sh};
use serde_json::Value;

const BLOCKED: &str = "busymount_filesystem_blocked";
const LEAKED: &str = "busymount_filesystem_leaked";
const FAULT: &str = "busymount_fault";

/// A pod as kubelet's directories show it.
struct Pod {
    uid: String,
}

impl Pod {
    fn called(name: &str) -> Self {
        let uid = fs::read_to_string("/proc/sys/kernel/random/uuid")
            .unwrap()
            .trim()
            .to_owned();
        fs::create_dir_all(format!("/var/log/pods/prod_{name}_{uid}")).unwrap();
        Self { uid }
    }

    /// The directory is made.
    fn path(&self, below: &str) -> String {
        let path = format!(
            "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~{below}",
            self.uid
        );
        fs::create_dir_all(&path).unwrap();
        path
    }
}

/// Where kubelet stages this volume. The directory is made.
fn staging(name: &str) -> String {
    let path = format!("/var/lib/kubelet/plugins/kubernetes.io/csi/pv/{name}/globalmount");
    fs::create_dir_all(&path).unwrap();
    path
}

/// The number of the filesystem at `path`, which is not asked.
fn number(path: &str) -> String {
    sh(format!(
        "awk '$5 == \"{path}\" {{ n = $3 }} END {{ print n }}' /proc/self/mountinfo"
    ))
}

/// The row of `list` that has this name.
#[track_caller]
fn row(name: &str) -> Value {
    let listed = busymount(&["list", "--json"]).expect_success();
    let rows: Vec<Value> = serde_json::from_str(&listed.stdout).unwrap();
    rows.into_iter()
        .find(|it| it["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {listed}"))
}

/// The names of the series that tell of trouble with a filesystem.
fn alarms(agent: &Agent) -> Vec<String> {
    let starts = [
        "busymount_filesystem_",
        "busymount_workload_filesystems_",
        FAULT,
    ];
    let names = agent
        .metrics()
        .samples()
        .iter()
        .map(|it| it.name.clone())
        .collect::<Vec<_>>();
    names
        .into_iter()
        .filter(|name| starts.iter().any(|it| name.starts_with(it)))
        .collect()
}

#[track_caller]
fn wait_until_clear(agent: &Agent) {
    eventually("the series to go", || alarms(agent).is_empty());
}
