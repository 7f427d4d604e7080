//! A throw-away Kubernetes control plane for one guest, whose kubelet is its only node.
//!
//! It runs on the host's loopback, since an emulated CPU would need minutes to start it.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::network::Network;
use crate::host::{self, Run, conda, tool};

/// Where the guest finds the API server. QEMU relays this address and no other.
const ADDRESS_IN_GUEST: &str = "10.0.2.100";

/// Nothing here watches the nodes' health, so a node that is only an object stays ready.
const CONTROLLERS: [&str; 11] = [
    "attachdetach",
    "daemonset",
    "deployment",
    "garbagecollector",
    "job",
    "persistentvolume-binder",
    "replicaset",
    "resourcequota",
    "root-ca-cert-publisher",
    "serviceaccount",
    "ttl-after-finished",
];

/// Fetches all that [`start`] needs.
pub fn prepare() -> Result<()> {
    host::install(&["curl", "openssl", "socat"])?;
    etcd().and(kubernetes()).map(drop)
}

/// Leaves `kubeconfig`, its certificates, `kubelet-port` and the servers' logs in `share/control-plane`.
pub fn start(share: &Path) -> Result<Network> {
    let directory = share.join("control-plane");
    let [etcd_port, peer_port, api_port, kubelet_port] = free_ports()?;
    host::write(&directory.join("kubelet-port"), kubelet_port.to_string())?;
    write_kubeconfig(&directory.join("kubeconfig"), ADDRESS_IN_GUEST, 6443)?;
    write_kubeconfig(&directory.join("loopback"), "127.0.0.1", api_port)?;
    make_certificates(&directory)?;
    host::write(&directory.join("admission.json"), admission().to_string())?;

    let mut network = Network::default();
    let etcd_url = format!("http://127.0.0.1:{etcd_port}");
    let storage = format!(
        "--listen-client-urls={etcd_url} --advertise-client-urls={etcd_url}
         --listen-peer-urls=http://127.0.0.1:{peer_port} --unsafe-no-fsync"
    );
    network.serve(&directory, &etcd()?, &storage)?;

    // The node calls itself `localhost`, so `kubectl exec` arrives at its forwarded port. No
    // controller here would take the taint off a new node.
    let api = format!(
        "--bind-address=127.0.0.1 --secure-port={api_port} --etcd-servers={etcd_url}
         --advertise-address={ADDRESS_IN_GUEST} --endpoint-reconciler-type=none
         --service-cluster-ip-range=10.96.0.0/24 --authorization-mode=RBAC --allow-privileged
         --tls-cert-file=cert.pem --tls-private-key-file=key.pem --client-ca-file=ca.pem
         --kubelet-client-certificate=cert.pem --kubelet-client-key=key.pem
         --service-account-key-file=cert.pem --service-account-signing-key-file=key.pem
         --service-account-issuer=test --kubelet-preferred-address-types=Hostname
         --disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection
         --admission-control-config-file=admission.json"
    );
    let bin = kubernetes()?;
    network.serve(&directory, &bin.join("kube-apiserver"), &api)?;
    wait_until_ready(&mut network, &directory, api_port)?;

    let client = "--kubeconfig=loopback --leader-elect=false --secure-port=0";
    let controllers = format!(
        "{client} --root-ca-file=ca.pem --controllers={}",
        CONTROLLERS.join(",")
    );
    network.serve(&directory, &bin.join("kube-scheduler"), client)?;
    network.serve(
        &directory,
        &bin.join("kube-controller-manager"),
        &controllers,
    )?;

    network.forwards = vec![
        format!("guestfwd=tcp:{ADDRESS_IN_GUEST}:6443-cmd:socat - TCP:127.0.0.1:{api_port}"),
        format!("hostfwd=tcp:127.0.0.1:{kubelet_port}-:{kubelet_port}"),
    ];
    Ok(network)
}

/// As on GKE, a pod of a system priority class needs a quota.
fn admission() -> Value {
    let classes = ["system-node-critical", "system-cluster-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    let version = "apiserver.config.k8s.io/v1";
    let quota = json!({
        "apiVersion": version,
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
    });
    json!({
        "apiVersion": version,
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": quota}],
    })
}

fn etcd() -> Result<PathBuf> {
    Ok(conda::package("etcd")?.join("bin/etcd"))
}

fn kubernetes() -> Result<PathBuf> {
    Ok(conda::package("kubernetes-server=1.34")?.join("bin"))
}

/// Takes them from below the range that the kernel hands to outgoing connections, which could
/// otherwise get one before its server does.
fn free_ports() -> Result<[u16; 4]> {
    /// Two control planes may start at once, before either has bound its ports.
    static TRIED: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + u16::try_from(std::process::id() % 1000)? * 10;
    let untried = std::iter::repeat_with(|| first + TRIED.fetch_add(1, Ordering::Relaxed));
    let free = (untried.take_while(|&port| port < 32_000))
        .filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
    let ports: Vec<_> = free.take(4).collect();
    ports.try_into().ok().context("no free port on loopback")
}

/// An authority, and one certificate for every server and every client.
fn make_certificates(directory: &Path) -> Result<()> {
    let common = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let signed = format!(
        "-subj /CN=admin/O=system:masters -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem
         -addext basicConstraints=CA:FALSE
         -addext subjectAltName=IP:127.0.0.1,IP:10.96.0.1,IP:{ADDRESS_IN_GUEST}"
    );
    for own in ["-subj /CN=authority -keyout ca.key -out ca.pem", &signed] {
        tool("openssl", "openssl")?
            .args(common.split(' ').chain(own.split_whitespace()))
            .current_dir(directory)
            .read()?;
    }
    Ok(())
}

fn write_kubeconfig(path: &Path, address: &str, port: u16) -> Result<()> {
    let server = format!("https://{address}:{port}");
    let cluster = json!({"server": server, "certificate-authority": "ca.pem"});
    let user = json!({"client-certificate": "cert.pem", "client-key": "key.pem"});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    host::write(path, kubeconfig.to_string())
}

fn wait_until_ready(network: &mut Network, directory: &Path, port: u16) -> Result<()> {
    let deadline = Instant::now() + Duration::from_mins(2);
    let mut curl = tool("curl", "curl")?;
    curl.args(["--fail", "--silent", "--show-error", "--max-time", "10"])
        .args(["--noproxy", "*", "--cacert", "ca.pem"])
        .arg(format!("https://127.0.0.1:{port}/readyz"))
        .current_dir(directory);
    loop {
        match curl.read() {
            Ok(_) => return Ok(()),
            Err(_) if network.is_serving() && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(250));
            }
            Err(error) => {
                let log = fs::read_to_string(directory.join("kube-apiserver.log"))?;
                return Err(error.context(format!("the API server did not start:\n{log}")));
            }
        }
    }
}
