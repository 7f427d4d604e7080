//! kubelet's own iSCSI plugin runs `multipath -f`. If that fails it logs out all the same, and removes
//! the volume's directory. That takes the holder's copy along, and kubelet hangs in the last unmount.

use scenarios::{Cleanup, MOUNT_CONFIGFS, Scratch, eventually, sh};
use serde_json::{Value, json};

use crate::database::Database;
use crate::stage::Stage;
use crate::{NODE, OTHER_NODE, advised, plugin};

const IQN: &str = "iqn.2025-01.com.example:array";
const PORTALS: [&str; 2] = ["127.0.0.1:3260", "127.0.0.2:3260"];

#[test]
fn kubelets_own_failed_flush_is_traced_to_the_claim_that_waits() {
    let stage = Stage::set();
    let _target = serve_a_disk();
    let source = json!({"targetPortal": PORTALS[0], "portals": PORTALS, "iqn": IQN, "lun": 0, "fsType": "ext4"});
    let database = Database::on_iscsi(&stage, "ledger", source);
    stage.start_holder();
    let node = || stage.get(&format!("/api/v1/nodes/{NODE}"));
    assert_eq!(
        node()["status"]["volumesAttached"][0]["name"],
        format!("kubernetes.io/iscsi/{}:{IQN}:0", PORTALS[0])
    );

    stage.cordon(OTHER_NODE, false);
    stage.cordon(NODE, true);
    stage.delete(&database.pod);

    let waiting = database.replacement_on(OTHER_NODE);
    eventually("kubelet to hang", || {
        stage.metrics().has("busymount_device_blocked", &[])
            && plugin("viewer", "why pv/pv-ledger")
                .stdout
                .contains("is unmounting it")
    });
    let why = plugin("viewer", &format!("why pod/{waiting} -A -o json")).expect_code(1);
    let why: Value = serde_json::from_str(&why.stdout).unwrap();
    let found = &why["reports"][0];
    assert_eq!(
        (&found["node"], &found["claim"]),
        (&json!(NODE), &json!("prod/ledger"))
    );
    assert_eq!(found["waiting"][0]["name"], waiting);
    assert_eq!(found["report"]["state"], "blocked");
    let attempt = &found["report"]["attempts"][0];
    assert_eq!(
        (&attempt["tool"], &attempt["workload"]["unit"]),
        (&json!("multipath"), &json!("kubelet.service"))
    );
    plugin("viewer", &format!("history --node {NODE} pv-ledger"))
        .expect_text("monitoring/log-shipper");
    plugin("viewer", &format!("release --node {NODE}"))
        .expect_code(1)
        .expect_text("cannot be released safely");

    let why =
        plugin("viewer", "why pvc/ledger -n prod").expect_text("for root on the node localhost");
    sh(advised(&why, "dmsetup message", "fail_if_no_path"));
    stage.wait_for("the volume to move", "/api/v1/nodes", |it| {
        it["metadata"]["name"] == OTHER_NODE && it["status"]["volumesAttached"].is_array()
    });
    // No object ties the volume to this node now, and its dead map is still there.
    assert_eq!(node()["status"]["volumesInUse"], Value::Null);
    plugin("viewer", "why pvc/ledger -n prod")
        .expect_code(1)
        .expect_text("Node      localhost")
        .expect_text("multipath -f");

    database.remove();
    stage.stop_holder();
    sh("multipath -F");
    eventually("the node to be clear", || {
        plugin("viewer", &format!("check {NODE}")).code == 0
    });
}

/// The kernel's iSCSI target, with one LUN behind both portals.
fn serve_a_disk() -> Cleanup {
    let (file, target) = (
        format!("{}/disk", Scratch::new()),
        "/sys/kernel/config/target",
    );
    let (store, group) = (
        format!("{target}/core/fileio_0/disk"),
        format!("{target}/iscsi/{IQN}/tpgt_1"),
    );
    sh(format!(
        "modprobe --all sd_mod dm_multipath dm_service_time iscsi_tcp iscsi_target_mod target_core_file; {MOUNT_CONFIGFS}
         cp /var/lib/blank/ext4 {file}
         mkdir -p {store}; echo fd_dev_name={file},fd_dev_size=$(stat -c %s {file}) >{store}/control
         echo 0123456789 >{store}/wwn/vpd_unit_serial; echo 1 >{store}/enable
         mkdir -p {group}/lun/lun_0; ln -s {store} {group}/lun/lun_0/disk; cd {group}
         for portal in {}; do mkdir np/$portal; done
         echo 0 >attrib/authentication; echo 0 >attrib/demo_mode_write_protect
         echo 1 >attrib/generate_node_acls; echo 1 >enable
         mkdir -p /etc/multipath/conf.d; printf 'overrides {{\\nno_path_retry queue\\n}}\\n' >/etc/multipath/conf.d/queue.conf
         systemctl start iscsid multipathd",
        PORTALS.join(" ")
    ));
    Cleanup::new(format!(
        "systemctl stop iscsid.socket iscsid multipathd.socket multipathd; echo 0 >{group}/enable; rm -r /etc/multipath/conf.d"
    ))
}
