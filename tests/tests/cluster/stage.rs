//! The cluster that the scenarios share, since a node takes long to join.

use std::{
    io,
    net::{Shutdown, TcpListener, TcpStream},
    ops::Deref,
    sync::{Mutex, OnceLock},
    thread,
};

use scenarios::runtimes::{Cluster, IMAGE, Pod, Service};
use scenarios::{Metrics, http_get, sh};
use serde_json::{Value, json};

use crate::{NODE, OTHER_NODE};

const CHART: &str =
    "busymount /checkout/deploy/helm/busymount --values /checkout/tests/tests/cluster/values.yaml";
pub const AGENTS: &str = "/api/v1/pods?labelSelector=app.kubernetes.io/name=busymount";
const HOLDERS: &str = "/apis/apps/v1/namespaces/monitoring/daemonsets";

struct Shared {
    cluster: Cluster,
    agent: Pod,
    _driver: Service,
}

/// One scenario's use of it. This node takes pods, and the other does not yet.
pub struct Stage(&'static Shared);

impl Stage {
    pub fn set() -> Self {
        static SHARED: OnceLock<Shared> = OnceLock::new();
        let stage = Self(SHARED.get_or_init(start));
        stage.cordon(NODE, false);
        stage.cordon(OTHER_NODE, true);
        stage
    }

    pub fn cordon(&self, node: &str, is_closed: bool) {
        self.patch(
            &format!("/api/v1/nodes/{node}"),
            &json!({"spec": {"unschedulable": is_closed}}),
        );
    }

    pub fn drain(&self) {
        self.cordon(OTHER_NODE, false);
        self.kubectl(&format!("drain {NODE} --ignore-daemonsets"));
    }

    pub fn metrics(&self) -> Metrics {
        let address = format!("{}:10116", self.0.agent.address);
        Metrics::parse(http_get(&address, "/metrics").unwrap().1)
    }

    /// A DaemonSet with `hostPath: /`, and no propagation.
    pub fn start_holder(&self) -> Pod {
        let labels = json!({"app": "log-shipper"});
        let pod = json!({
            "automountServiceAccountToken": false,
            "hostNetwork": true,
            "nodeSelector": {"kubernetes.io/hostname": NODE},
            "containers": [{"name": "ship", "image": IMAGE, "volumeMounts": [{"name": "host", "mountPath": "/host"}]}],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        });
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        self.post(
            HOLDERS,
            &json!({"metadata": {"name": "log-shipper"}, "spec": spec}),
        );
        self.ready_pod("log-shipper-")
    }

    pub fn stop_holder(&self) {
        self.remove(HOLDERS);
        self.wait_until(
            "the holder to go",
            "/api/v1/namespaces/monitoring/pods",
            <[_]>::is_empty,
        );
    }

    /// Waits for an Event with this reason, on an object of this kind whose name starts so.
    #[track_caller]
    pub fn event(&self, reason: &str, kind: &str, name: &str) -> Value {
        let path =
            format!("/api/v1/events?fieldSelector=reason={reason},involvedObject.kind={kind}");
        self.wait_for(&format!("{reason} on the {kind} {name}"), &path, |event| {
            event["involvedObject"]["name"]
                .as_str()
                .unwrap()
                .starts_with(name)
        })
    }
}

impl Deref for Stage {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0.cluster
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_logs();
        }
    }
}

fn start() -> Shared {
    sh(
        "tar -xf /opt/dist/kubectl-busymount-*.tar.gz -C /usr/local/bin; mkdir -p /var/lib/kubelet/plugins_registry",
    );
    let driver = Service::start("csi-driver", "csi-driver");
    let cluster = Cluster::join("/opt/dist/busymount.oci.tar");
    ServiceAddress::start();
    for name in ["prod", "monitoring"] {
        cluster.post("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }
    let managed = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "allocatable": {"cpu": "4", "memory": "4Gi", "pods": "100"},
        "capacity": {"cpu": "4", "memory": "4Gi", "pods": "100"},
    });
    let metadata = json!({"name": OTHER_NODE, "annotations": managed});
    cluster.post(
        "/api/v1/nodes",
        &json!({"metadata": metadata, "status": status}),
    );
    cluster.helm(&format!("install {CHART}"));
    let agent = cluster.wait_for("the agent", AGENTS, |_| true);
    Shared {
        agent: cluster.ready_pod(agent["metadata"]["name"].as_str().unwrap()),
        cluster,
        _driver: driver,
    }
}

/// Stands in for kube-proxy: it relays the address at which pods look for the API server.
pub struct ServiceAddress;

/// The connections so far, or `None` during an outage.
static CLIENTS: Mutex<Option<Vec<TcpStream>>> = Mutex::new(Some(Vec::new()));

impl ServiceAddress {
    fn start() {
        sh("ip address add 10.96.0.1/32 dev lo");
        let listener = TcpListener::bind("10.96.0.1:443").unwrap();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Some(clients) = &mut *CLIENTS.lock().unwrap() {
                    let server = TcpStream::connect(Cluster::API_SERVER).unwrap();
                    relay(&client, &server);
                    relay(&server, &client);
                    clients.push(client);
                }
            }
        });
    }

    pub fn cut_off() {
        for client in CLIENTS.lock().unwrap().take().into_iter().flatten() {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn restore() {
        CLIENTS.lock().unwrap().get_or_insert_default();
    }
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}
