//! A pod that cannot end, because a service on the node has a file open in its volume.

use scenarios::runtimes::Service;
use scenarios::{Volume, eventually};

use crate::database::Database;
use crate::plugin;
use crate::stage::Stage;

#[test]
fn its_event_and_its_report_name_the_service_and_no_release_is_made() {
    let stage = Stage::set();
    let volume = Volume::unmounted();
    let database = Database::on_csi(&stage, "reports", &volume);
    let pod = &database.pod;
    let file = format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~csi/pv-reports/mount/scanned",
        pod.uid
    );
    let scanner = Service::start("av-scan", &format!("sh -c 'exec sleep inf 5>{file}'"));
    eventually("the file to be open", || std::fs::exists(&file).unwrap());
    stage.cordon(crate::NODE, true);

    stage.ask_to_delete(pod);

    let event = stage.event("VolumeStuck", "Pod", &pod.name);
    assert!(
        event["message"]
            .as_str()
            .unwrap()
            .contains("held by unit av-scan.service"),
        "{event}"
    );
    let why = plugin("viewer", &format!("why pod/{} -n prod", pod.name))
        .expect_code(1)
        .expect_text(&format!(
            "pod prod/{}, to end on the node localhost",
            pod.name
        ));
    assert_eq!(
        why.stdout.matches("systemctl stop av-scan.service").count(),
        1
    );
    plugin("operator", "release pvc/reports -n prod --apply")
        .expect_code(1)
        .expect_text("no release would free: kubectl busymount why pvc/reports");

    drop(scanner);
    stage.wait_until_gone(pod);
    eventually("the volume to be flushed", || !volume.exists());
    database.remove();
}
