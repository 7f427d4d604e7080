//! What Docker and Podman must both pass.

use scenarios::{Agent, Cause, Volume, runtimes::Engine, sh};
use serde_json::json;

use crate::names::{expect_remover, expect_workloads, text_report};

/// A CSI plugin whose directory is bound rprivate keeps a copy of a volume that was staged before
/// it started, and traps the one that it stages itself.
pub fn a_plugin_bound_rprivate_is_named(engine: Engine) {
    let (copied, trapped) = (Volume::staged(), Volume::staged());
    trapped.unmount();
    let kubelet = "-v /var/lib/kubelet:/var/lib/kubelet";
    let _as_advised = engine.run("backup", &format!("{kubelet}:rslave"));
    let plugin = engine.run(
        "csi-plugin",
        &format!("--privileged --ipc host {kubelet}:rprivate -v /:/host:rslave"),
    );
    let workload = json!({
        "runtime": engine.to_string(), "container": "csi-plugin", "container_id": plugin.id(),
    });
    let agent = Agent::start();

    copied.unmount();
    plugin
        .try_sh(format!(
            "mount -t ext4 /host/dev/{} {}
             busybox chroot /host /sbin/multipath -f {copied}",
            trapped.sysfs_name(),
            trapped.mount_point()
        ))
        .expect_busy();
    trapped.flush().expect_busy();

    let report = agent.why(&copied);
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(report.pids(), [plugin.pid()]);
    expect_workloads(&report, std::slice::from_ref(&workload));
    expect_remover(&report, &workload);
    text_report(&copied)
        .expect_text(&format!("{engine:?} container csi-plugin"))
        .expect_text(&format!("{kubelet}:rslave"));

    let report = agent.why(&trapped);
    assert_eq!(report.causes(), [Cause::TrappedMount]);
    expect_workloads(&report, &[workload]);
    text_report(&trapped).expect_text(&format!("{kubelet}:rshared"));

    sh(format!("{engine} stop csi-plugin"));
    copied.flush().expect_success();
    trapped.flush().expect_success();
}
