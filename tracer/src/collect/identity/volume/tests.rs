use proptest::prelude::*;

use super::*;
use crate::collect::identity::fixtures::{Node, expand, in_time};
use tracer_model::volume::VolumePath::{Block, Nomad, Pod, Staging};
use tracer_model::volume::volume_path;

const STAGED: &str = "plugins/kubernetes.io/csi/csi.example.com/$ID";
const PUBLISHED: &str = "pods/$UID/volumes/kubernetes.io~csi/data";
const DEVICES: &str = "plugins/kubernetes.io/csi/volumeDevices";
const HANDLE: &str = r#"{"driverName": "csi.example.com", "volumeHandle": "lun-7"}"#;
const ALL: &str =
    r#"{"driverName": "csi.example.com", "volumeHandle": "lun-7", "specVolID": "data"}"#;

fn volume(driver: &str, handle: &str, pv: &str) -> Volume {
    let name = |text: &str| (!text.is_empty()).then(|| text.into());
    Volume {
        driver: name(driver),
        volume_handle: name(handle),
        persistentvolume: name(pv),
    }
}

#[test]
fn kubelet_layouts_are_read_under_any_root_and_prefix() {
    let old = "plugins/kubernetes.io/csi/pv/data";
    let device = format!("{DEVICES}/data/data");
    let layouts = [
        (Staging, format!("{STAGED}/globalmount"), STAGED, HANDLE, ""),
        (
            Staging,
            format!("{STAGED}/globalmount/lun-7"),
            STAGED,
            HANDLE,
            "",
        ),
        (Staging, format!("{old}/globalmount"), old, HANDLE, "data"),
        (Pod, format!("{PUBLISHED}/mount"), PUBLISHED, ALL, "data"),
        (
            Pod,
            "pods/$UID/volume-subpaths/data/app/0".into(),
            PUBLISHED,
            ALL,
            "data",
        ),
        (
            Block,
            format!("{DEVICES}/staging/data"),
            &device,
            ALL,
            "data",
        ),
        (
            Block,
            format!("{DEVICES}/publish/data/$UID"),
            &device,
            ALL,
            "data",
        ),
        (
            Block,
            format!("{DEVICES}/data/dev/$UID"),
            &device,
            ALL,
            "data",
        ),
    ];
    for (root, seen_as) in [
        ("/var/lib/kubelet", "/var/lib/kubelet"),
        ("/var/lib/kubelet", "/bound-here"),
        ("/data/k0s/agent", "/run/host/data/k0s/agent"),
    ] {
        for (kind, mount, directory, metadata, pv) in &layouts {
            let node = Node::new();
            node.write(&format!("{root}/{directory}/vol_data.json"), metadata);
            let path = format!("{seen_as}/{mount}");
            assert_eq!(volume_path(path.as_bytes()), Some(*kind), "{path}");
            let expected = volume("csi.example.com", "lun-7", pv);
            assert_eq!(node.volume(&[&path]), Some(expected), "{path}");
        }
    }
}

#[test]
fn nomad_layouts_need_no_file() {
    let usage = "rw-file-system-single-node-writer";
    for (directory, driver) in [
        ("/opt/nomad/client/csi/node/ceph/staging/db", "ceph"),
        ("/host/n/client/csi/monolith/ceph/staging/prod/db", "ceph"),
        ("/n/client/csi/node/ceph/staging/staging/db", "ceph"),
        ("/n/client/csi/node/ceph/per-alloc/$UID/db", "ceph"),
        ("/local/csi/staging/prod/db", ""),
    ] {
        for path in [
            format!("{directory}/{usage}"),
            format!("{directory}/{usage}/0001"),
        ] {
            assert_eq!(volume_path(path.as_bytes()), Some(Nomad), "{path}");
            assert_eq!(Node::new().volume(&[&path]), Some(volume(driver, "db", "")));
        }
    }
}

#[test]
fn other_mounts_get_no_name() {
    for (path, kind) in [
        ("/var/lib/kubelet", None),
        ("/var/lib/kubelet/plugins/csi.example.com", None),
        ("/var/lib/kubelet/pods/$UID/etc-hosts", None),
        ("/srv/staging/db/current", None),
        (
            "/k/pods/$UID/volumes/kubernetes.io~csi/data/mount/child",
            None,
        ),
        ("/k/pods/$UID/volume-subpaths/config/app/0", Some(Pod)),
        (
            "/k/pods/$UID/volumes/kubernetes.io~local-volume/dir",
            Some(Pod),
        ),
        (
            "/k/plugins/kubernetes.io/iscsi/iface-default/lun-0",
            Some(Staging),
        ),
    ] {
        assert_eq!(volume_path(path.as_bytes()), kind, "{path}");
        assert_eq!(Node::new().volume(&[path]), None, "{path}");
    }
}

#[test]
fn bad_metadata_leaves_what_the_paths_say() {
    let node = Node::new();
    node.fifo(&format!("/k/{STAGED}/vol_data.json"));
    node.write(&format!("/k/{PUBLISHED}/vol_data.json"), &ALL[..40]);
    let paths = [
        format!("/k/{STAGED}/globalmount"),
        format!("/k/{PUBLISHED}/mount"),
    ];
    let found = node.volume(&[&paths[0], &paths[1]]).unwrap();
    assert_eq!(found.to_string(), "data (csi.example.com)");
    let in_tree = node.volume(&["/k/pods/$UID/volumes/kubernetes.io~fc/data"]);
    assert_eq!(in_tree.unwrap().to_string(), "data (kubernetes.io/fc)");
}

#[test]
fn an_inline_volume_has_no_pv() {
    let node = Node::new();
    let inline = ALL.replace('}', r#", "volumeLifecycleMode": "Ephemeral"}"#);
    node.write(&format!("/k/{PUBLISHED}/vol_data.json"), &inline);
    let found = node.volume(&[&format!("/k/{PUBLISHED}/mount")]).unwrap();
    assert_eq!(found.to_string(), "lun-7 (csi.example.com)");
}

#[test]
fn no_file_inside_a_volume_is_read() {
    let node = Node::new();
    let inner = format!("/k/{PUBLISHED}/mount/kubelet/{STAGED}");
    node.write(&format!("{inner}/vol_data.json"), HANDLE);
    let found = node.volume(&[&format!("{inner}/globalmount")]);
    assert_eq!(found, Some(volume("csi.example.com", "", "")));
}

#[test]
fn a_handle_outlives_its_file() {
    let node = Node::new();
    let file = format!("/k/{STAGED}/vol_data.json");
    node.write(&file, HANDLE);
    let mut identifier = node.identifier();
    let paths = [expand(&format!("/k/{STAGED}/globalmount")).into()];
    identifier.volume(&paths, in_time());
    std::fs::remove_file(node.path(&file)).unwrap();
    assert!(
        identifier
            .volume(&paths, in_time())
            .unwrap()
            .answers_to("lun-7")
    );
}

#[test]
fn the_pv_name_is_kept_until_the_device_is_another_volume() {
    let mut known = volume("d", "lun-7", "data");
    known.merge(volume("d", "lun-7", ""));
    assert!(known.answers_to("data") && known.answers_to("pv/data") && !known.answers_to("d"));
    known.merge(volume("d", "lun-8", ""));
    assert_eq!(known, volume("d", "lun-8", ""));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_prefix_changes_nothing(prefix: Vec<u8>, pv in "[^/]{1,300}") {
        let path = format!("/pods/x/volumes/kubernetes.io~csi/{pv}/mount");
        let place = VolumeDirectory::of(&[&prefix, path.as_bytes()].concat()).unwrap();
        prop_assert_eq!(place.kind, Pod);
        prop_assert_eq!(place.volume.persistentvolume, name(pv));
    }

    #[test]
    fn any_path_gives_bounded_text(
        path in "(/(plugins/kubernetes\\.io/csi|volumeDevices|staging|globalmount|dev|pods|volumes|volume-subpaths|x~fc|ro-file-system-|\\.\\.|(?s).{0,90})){0,9}",
    ) {
        let shown = Node::new().volume(&[&path]).unwrap_or_default().to_string();
        prop_assert!(shown.len() < 600 && !shown.contains(char::is_control));
    }
}
