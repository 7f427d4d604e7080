//! A Nomad agent that is both server and client, on loopback.

use std::thread;

use serde_json::{Map, Value, json};

use super::{Engine, START_UP, Service};
use crate::{http_get, quote, sh, shell::write, within};

const ADDRESS: &str = "127.0.0.1:4646";

#[must_use]
pub struct Nomad {
    _service: Service,
}

impl Nomad {
    /// Not a usual place, so that nothing finds it by guessing.
    pub const DATA_DIRECTORY: &str = "/srv/scheduler";

    /// Starts it with the exec and Docker drivers, and these host volumes: a name and a path each.
    #[track_caller]
    pub fn start(host_volumes: &[(&str, &str)]) -> Self {
        Engine::Docker.start();
        let host_volumes: Map<_, _> = host_volumes
            .iter()
            .map(|&(name, path)| (name.to_owned(), json!({ "path": path })))
            .collect();
        // Left to itself it would look for updates, for Consul, and for clouds' metadata servers.
        let config = json!({
            "data_dir": Self::DATA_DIRECTORY,
            "bind_addr": "127.0.0.1",
            "advertise": {"http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1"},
            "disable_update_check": true,
            "consul": {"auto_advertise": false, "client_auto_join": false, "server_auto_join": false},
            "server": {"enabled": true, "bootstrap_expect": 1, "heartbeat_grace": "10m"},
            "client": {
                "enabled": true,
                "chroot_env": {"/bin/busybox": "/bin/busybox"},
                "cpu_total_compute": 2000,
                "host_volume": host_volumes,
                "network_interface": "lo",
                "options": {
                    "driver.allowlist": "docker,exec",
                    "fingerprint.allowlist": "arch,cgroup,cpu,host,memory,network,nomad,signal,storage",
                    "fingerprint.denylist": "consul,env_aws,env_azure,env_digitalocean,env_gce,vault",
                },
            },
            "plugin": [{"docker": {"config": [{
                "gc": [{"image": false}],
                // As docs/deploy.md has it for a Docker of this age.
                "allow_caps": ["sys_admin", "sys_ptrace", "dac_read_search"],
            }]}}],
        });
        write("/etc/nomad.json", config.to_string().as_bytes());
        // A job that comes before the node has registered waits for it.
        let service = Service::start("nomad", "nomad agent -config /etc/nomad.json");
        within(START_UP, "Nomad to have a leader", || {
            get("/v1/status/leader")
                .as_str()
                .is_some_and(|leader| !leader.is_empty())
        });
        Self { _service: service }
    }

    /// Runs a job of one group, given as the API has it, and waits until all its tasks run.
    #[track_caller]
    pub fn run(&self, id: &str, group: &Value) -> Job<'_> {
        let body = json!({"Job": {"ID": id, "TaskGroups": [group]}}).to_string();
        sh(format!(
            "curl --silent --fail-with-body --data {} {ADDRESS}/v1/jobs >&2",
            quote(&body)
        ));
        self.once_running(id)
    }

    /// The same for a job file, given as arguments of `nomad job run`.
    #[track_caller]
    pub fn run_file(&self, id: &str, arguments: &str) -> Job<'_> {
        sh(format!("nomad job run -detach {arguments}"));
        self.once_running(id)
    }

    #[track_caller]
    fn once_running(&self, id: &str) -> Job<'_> {
        let job = Job {
            id: id.to_owned(),
            _nomad: self,
        };
        within(START_UP, "the job to run", || job.all_tasks_are("running"));
        job
    }
}

/// Dropping it stops it, and waits for its tasks to end.
#[must_use]
pub struct Job<'a> {
    id: String,
    _nomad: &'a Nomad,
}

impl Job<'_> {
    #[track_caller]
    pub fn allocation_id(&self) -> String {
        let id = self.allocation()["ID"].as_str().map(str::to_owned);
        id.expect("a running job has an allocation")
    }

    fn allocation(&self) -> Value {
        get(&format!("/v1/job/{}/allocations", self.id))[0].clone()
    }

    fn all_tasks_are(&self, state: &str) -> bool {
        let allocation = self.allocation();
        let tasks = allocation["TaskStates"].as_object();
        tasks.is_some_and(|tasks| {
            !tasks.is_empty() && tasks.values().all(|task| task["State"] == state)
        })
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            sh(format!(
                "curl --silent --fail --request DELETE {ADDRESS}/v1/job/{}",
                self.id
            ));
            within(START_UP, "the job to end", || self.all_tasks_are("dead"));
        }
    }
}

fn get(path: &str) -> Value {
    let body = http_get(ADDRESS, path).unwrap_or_default().1;
    serde_json::from_str(&body).unwrap_or_default()
}
