//! Volumes published and torn down in kubelet's order, under a root of its own choosing.

use std::fs;

use scenarios::{Agent, Cause, Cleanup, Namespace, Propagation, Scratch, Volume, sh, why};
use serde_json::json;

use crate::names::text_report;

const POD_UID: &str = "6f1c2a9e-3b7d-4e55-9a10-c0ffee000002";

fn metadata(volume: &Volume, pv: &str) -> String {
    json!({"driverName": Volume::DRIVER, "volumeHandle": volume.handle(), "specVolID": pv})
        .to_string()
}

#[test]
fn the_pv_name_outlives_the_pod_directory() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let _holder = Namespace::copy(Propagation::Private);
    let root = Scratch::new();
    let pod = format!("pods/{POD_UID}/volumes/kubernetes.io~csi/pvc-81f3c2");
    root.write(
        &format!("{pod}/vol_data.json"),
        metadata(&volume, "pvc-81f3c2"),
    );

    // Nobody asks the agent anything while the name is on disk.
    sh(format!(
        "cd {root}; mkdir {pod}/mount; mount --bind {} {pod}/mount
         umount {pod}/mount; rm -r pods",
        volume.mount_point()
    ));
    volume.unmount();
    volume.flush().expect_busy();

    for name in ["pvc-81f3c2", &volume.handle()] {
        assert_eq!(agent.why(name).device_name(), volume.name());
    }
    text_report(&volume).expect_text(&format!("pvc-81f3c2 ({})", Volume::DRIVER));
    let labels = [
        ("device", volume.name()),
        ("driver", Volume::DRIVER),
        ("volume_handle", &volume.handle()),
        ("persistentvolume", "pvc-81f3c2"),
    ];
    agent.metrics_with("busymount_device_volume_info", &labels);
}

#[test]
fn a_block_volume_is_named_by_the_bind_of_its_device_node() {
    let volume = Volume::unmounted();
    let root = Scratch::new();
    let devices = "plugins/kubernetes.io/csi/volumeDevices/pvc-5d07aa";
    root.write(
        &format!("{devices}/data/vol_data.json"),
        metadata(&volume, "pvc-5d07aa"),
    );
    let map = root.write(&format!("{devices}/dev/{POD_UID}"), "");
    // kubelet locks the device with a loop device on that bind.
    let lock = sh(format!(
        "mount --bind {} {map}; losetup --find --show {map}",
        volume.path()
    ));
    let _unlock = Cleanup::new(format!("losetup --detach {lock}"));

    for name in ["pvc-5d07aa", &volume.handle()] {
        assert_eq!(why(name).device_name(), volume.name());
    }

    let agent = Agent::start();
    sh(format!("umount --lazy {map}"));
    fs::remove_dir_all(format!("{root}/plugins")).unwrap();
    volume.flush().expect_busy();

    assert_eq!(agent.why("pvc-5d07aa").causes(), [Cause::LoopDevice]);
    text_report(&volume).expect_text(&format!("pvc-5d07aa ({})", Volume::DRIVER));
}
