//! What every held state must pass.

use scenarios::{Cause, Pid, Report, Volume, eventually, expect_same_from_snapshot, try_sh, why};

/// Asserts that the flush fails, and that the report has these causes and processes and no other,
/// also from a snapshot.
#[track_caller]
pub fn explained(volume: &Volume, causes: &[Cause], pids: &[Pid]) -> Report {
    volume.flush().expect_busy();
    let report = why(volume);
    assert!(report.complete, "{report}");
    assert_eq!(report.causes(), causes, "in {report}");
    assert_eq!(report.pids(), pids, "in {report}");
    expect_sound_advice(&report);
    expect_same_from_snapshot(volume, &report);
    report
}

/// Asserts that the advice covers each topic, and has nothing that would cost data or hide a holder.
#[track_caller]
pub fn expect_sound_advice(report: &Report) {
    let entries = report.json["advice"].as_array().unwrap();
    let position = |topic| entries.iter().position(|entry| entry["topic"] == topic);
    assert!(
        ["why", "retry", "now"]
            .into_iter()
            .all(|topic| position(topic).is_some()),
        "{report}"
    );
    for harmful in ["remove -f", "--force", "umount -l", "--lazy"] {
        assert!(!report.advice().contains(harmful), "{report}");
    }
    let writes = report.all_holders().into_iter().any(|holder| {
        holder.field("on_node") == false
            && holder.field("read_only") == false
            && holder.field("fs_type") != "overlay"
    });
    assert_eq!(position("first").is_some(), writes, "{report}");
    assert!(position("first") < position("now"), "{report}");
}

/// Runs the advised commands as they stand, after which the flush must succeed.
#[track_caller]
pub fn follow(report: &Report, volume: &Volume) {
    for check in report.checks() {
        // No other node has had any of these volumes, though it cannot always tell.
        let checked = try_sh(check);
        if !checked.text().contains("no sign") {
            checked.expect_code(2).expect_text("cannot tell");
        }
    }
    report.follow();
    eventually("the device to be free", || volume.open_count() == 0);
    volume.flush().expect_success();
}
