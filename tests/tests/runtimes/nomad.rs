use scenarios::{
    Agent, Volume,
    runtimes::{IMAGE, Nomad},
    sh,
};
use serde_json::json;

use crate::names::{expect_workloads, text_report};

#[test]
fn tasks_are_named_with_their_job_under_the_exec_and_docker_drivers() {
    let volume = Volume::unmounted();
    let plugins = format!("{}/client/csi", Nomad::DATA_DIRECTORY);
    let staging =
        format!("{plugins}/node/san/staging/default/orders/rw-file-system-single-node-writer");
    sh(format!(
        "mkdir -p {staging}; mount {} {staging}",
        volume.path()
    ));
    // The exec driver's binds are not recursive, so its task takes the volume itself.
    let nomad = Nomad::start(&[("plugins", &plugins), ("orders", &staging)]);
    let host_volume = |name| json!({"Name": name, "Type": "host", "Source": name});
    let group = json!({
        "Name": "backend",
        "Volumes": {"plugins": host_volume("plugins"), "orders": host_volume("orders")},
        "Tasks": [
            {
                "Name": "db",
                "Driver": "exec",
                "KillSignal": "SIGKILL",
                "Config": {"command": "/bin/busybox", "args": ["sleep", "inf"]},
                "Env": {"PASSWORD": "swordfish"},
                "VolumeMounts": [{"Volume": "orders", "Destination": "/data"}],
                "LogConfig": {"Disabled": true},
            },
            {
                "Name": "backup",
                "Driver": "docker",
                "KillSignal": "SIGKILL",
                "Config": {"image": IMAGE, "network_mode": "host"},
                "Env": {"PASSWORD": "swordfish"},
                "VolumeMounts": [{"Volume": "plugins", "Destination": "/volumes"}],
                "LogConfig": {"Disabled": true},
            },
        ],
    });
    let job = nomad.run("shop", &group);
    let agent = Agent::start();

    sh(format!("umount {staging}"));
    volume.flush().expect_busy();

    let report = agent.why("orders");
    let allocation = job.allocation_id();
    let task = |runtime, task| json!({"runtime": runtime, "job": "shop", "allocation": allocation, "task": task});
    expect_workloads(&report, &[task("nomad", "db"), task("docker", "backup")]);
    text_report(&volume)
        .expect_text("orders (san)")
        .expect_text(&format!(
            "Nomad job shop, task db (allocation {})",
            &allocation[..8]
        ))
        .expect_text(r#"propagation_mode = "host-to-task" on the task's volume_mount at /volumes"#);
    assert!(!format!("{report}{}{}", agent.log(), agent.metrics()).contains("swordfish"));

    drop(job);
    volume.flush().expect_success();
}
