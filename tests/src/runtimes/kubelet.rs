//! kubelet on containerd.

use std::{fs, sync::Once, thread};

use serde_json::{Value, json};

use super::{IMAGE, IMAGE_ARCHIVE, START_UP, Service, has_unified_cgroups};
use crate::{Pid, sh, shell::write, within};

const MANIFESTS: &str = "/etc/kubernetes/manifests";
const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

/// Starts containerd, unless it runs already. It stays for the rest of the suite.
#[track_caller]
pub fn start_containerd() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let config = format!(
            r#"version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{IMAGE}"
            cni.bin_dir = "/usr/lib/cni"
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            options.SystemdCgroup = {}"#,
            has_unified_cgroups()
        );
        write("/etc/containerd/config.toml", config.as_bytes());
        sh("systemctl start containerd");
    });
}

/// A running kubelet. Dropping it leaves its pods running.
#[must_use]
pub struct Kubelet {
    _service: Service,
}

impl Kubelet {
    /// The node's name, which kubelet appends to the name of a static pod.
    pub const NODE: &str = "node";

    /// With no API server.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with("", |_| {})
    }

    /// With more flags, and changes to its `KubeletConfiguration`.
    #[track_caller]
    pub fn start_with(flags: &str, edit: impl FnOnce(&mut Value)) -> Self {
        start_containerd();
        sh(format!(
            "mkdir -p {MANIFESTS}; ctr --namespace k8s.io images import {IMAGE_ARCHIVE}"
        ));
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "authentication": {"webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": if has_unified_cgroups() { "systemd" } else { "cgroupfs" },
            "enableServer": false,
            "failSwapOn": false,
            "localStorageCapacityIsolation": false,
            "makeIPTablesUtilChains": false,
            "resolvConf": "",
            "staticPodPath": MANIFESTS,
        });
        edit(&mut config);
        write(
            "/etc/kubernetes/kubelet.json",
            config.to_string().as_bytes(),
        );
        let command = format!(
            "kubelet --config /etc/kubernetes/kubelet.json --hostname-override {} {flags}",
            Self::NODE
        );
        Self {
            _service: Service::start("kubelet", &command),
        }
    }

    /// Asks for a pod whose one container, also called `name`, has `hostPath: /` at `/host`.
    /// `propagation` is its `mountPropagation`.
    pub fn pod_with_host_root(
        &self,
        namespace: &str,
        name: &str,
        propagation: Option<&str>,
    ) -> StaticPod<'_> {
        let mount = json!({"name": "root", "mountPath": "/host", "mountPropagation": propagation});
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {
                "hostNetwork": true,
                "terminationGracePeriodSeconds": 0,
                "containers": [{
                    "name": name,
                    "image": IMAGE,
                    "imagePullPolicy": "Never",
                    "volumeMounts": [mount],
                }],
                "volumes": [{"name": "root", "hostPath": {"path": "/"}}],
            },
        });
        // kubelet passes over a file that starts with a dot, and so never reads half of it.
        let draft = format!("{MANIFESTS}/.{name}");
        write(&draft, manifest.to_string().as_bytes());
        fs::rename(draft, format!("{MANIFESTS}/{name}")).expect("it was just written");
        StaticPod {
            name: name.to_owned(),
            _kubelet: self,
        }
    }
}

/// A pod that kubelet runs from a file. Dropping it deletes it, and waits for its container to end.
#[must_use]
pub struct StaticPod<'a> {
    name: String,
    _kubelet: &'a Kubelet,
}

impl StaticPod<'_> {
    /// Waits until its container runs.
    #[track_caller]
    pub fn pid(&self) -> Pid {
        within(START_UP, "the pod to run", || self.running().is_some());
        self.running().expect("it should keep running")
    }

    fn running(&self) -> Option<Pid> {
        fs::read_dir(TASKS).ok()?.flatten().find_map(|task| {
            let config = fs::read(task.path().join("config.json")).ok()?;
            let config: Value = serde_json::from_slice(&config).ok()?;
            let pid = fs::read_to_string(task.path().join("init.pid")).ok()?;
            let pid = Pid(pid.parse().ok()?);
            let ours = config["annotations"]["io.kubernetes.cri.container-name"] == *self.name;
            (ours && pid.command()? == "sleep").then_some(pid)
        })
    }
}

impl Drop for StaticPod<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            fs::remove_file(format!("{MANIFESTS}/{}", self.name)).expect("it should be there");
            within(START_UP, "the pod to end", || self.running().is_none());
        }
    }
}
