//! The released words and fields that scripts can meet. The `surface` suite pins all that a guest
//! readily shows; these lists also have the rare ones. Add to them, and never take anything out.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::VariantArray;
use tracer_model::episode::{Ending, Happened};
use tracer_model::history::Tool;
use tracer_model::plan::{DiskResult, Outcome, Reason, StepResult};
use tracer_model::report::{FaultKind, HistoryKind, Io, Topic, Via};
use tracer_model::{Basis, Cause, DeviceKind, Report, Runtime, State};

/// Asserts that each word is read as a `T`, and written back the same.
#[track_caller]
fn expect_words<T: Serialize + DeserializeOwned>(words: &str) {
    for word in words.split_whitespace() {
        assert_eq!(
            json!(serde_json::from_value::<T>(word.into()).expect(word)),
            word
        );
    }
}

/// The same, for what is only ever written.
#[track_caller]
fn expect_written<T: Serialize + VariantArray>(words: &str) {
    let all = json!(T::VARIANTS);
    for word in words.split_whitespace() {
        assert!(all.as_array().unwrap().contains(&word.into()), "{word}");
    }
}

#[test]
fn every_released_word_is_kept() {
    expect_words::<State>("free in_use at_risk leaked blocked");
    expect_words::<Cause>(
        "private_copy private_parent child_mount trapped_mount node_mount lazy_unmount detached_tree
         overlay_layer frozen raw_open stacked_device loop_device swap no_paths stuck_unmount
         transient unexplained mount_below in_kernel",
    );
    expect_words::<Via>(
        "member fd cwd root executable mapping socket in_flight io_uring unmounting mounting
         waiting serving",
    );
    expect_words::<Io>("usable unknown queued failing suspended detached");
    expect_words::<DeviceKind>(
        "multipath mapped_partition lvm crypt dm partition raid bcache loop disk",
    );
    expect_words::<Tool>(
        "multipath multipathd dmsetup kpartx cryptsetup lvremove lvchange vgchange vgremove other
         rbd rbd-nbd mdadm zpool losetup",
    );
    expect_words::<Runtime>("containerd cri-o docker podman nomad systemd unknown");
    expect_words::<Topic>("why retry first now later for_good");
    expect_words::<HistoryKind>("mounted copied unmounted released");
    expect_words::<Ending>("freed removed in_use rebooted unknown");
    expect_words::<Basis>("observed proven inferred");
    expect_words::<Happened>(
        "mounted copied unmounted released removal_failed removal_failed_again",
    );
    expect_words::<Reason>(
        "node_mounted no_paths paths_unknown suspended frozen no_copies too_many incomplete
         own_volume busy propagates locked covered mounts_below namespace_root overlay_layer
         unreachable changed declined written_elsewhere disk_timed_out node_unmounted inferred
         interrupted unresponsive",
    );
    expect_words::<FaultKind>(
        "no_paths suspended detached shut_down disconnected unresponsive stale duplicate_uuid
         mount_storm",
    );
    expect_written::<Outcome>("free not_at_risk planned refused released failed");
    expect_written::<DiskResult>("unchanged not_read unknown timed_out written_elsewhere");
    expect_written::<StepResult>(
        "planned unmounted already_gone wrong_hit failed timed_out not_tried",
    );
}

#[test]
fn the_rare_fields_of_a_report_are_kept() {
    let workload = json!({"runtime": "nomad", "job": "j", "allocation": "a", "task": "t"});
    let rare = json!({
        "complete": false,
        "gaps": ["the holders kept changing"],
        "omitted": 3,
        "holders": [
            {"kind": "kernel", "description": "d", "held_by": []},
            {"kind": "process", "pid": 1, "command": "c", "via": "root", "workload": workload, "held_by": []},
        ],
    });
    let mut whole: Value =
        serde_json::from_str(include_str!("snapshots/private_copy.report.json")).unwrap();
    let rare = rare.as_object().unwrap();
    whole.as_object_mut().unwrap().extend(rare.clone());

    let written = json!(serde_json::from_value::<Report>(whole).unwrap());

    for (field, value) in rare {
        assert_eq!(&written[field], value, "{field}");
    }
}
