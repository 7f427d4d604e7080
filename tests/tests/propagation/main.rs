//! What busymount predicts of an unmount, checked against the kernel itself: whether it fails, which
//! copies survive the node's, and which mounts a release's own reach.

mod arrangement;
mod namespace;
mod unmounts;

use std::collections::{BTreeMap, BTreeSet};

use scenarios::{Agent, Kind, Process, Report, Scratch, Volume, release::release, sh};
use serde_json::Value;

use self::arrangement::{Arrangement, Dice, unmount_on_node};
use self::namespace::table;

const SEED: u64 = 10116;
const ARRANGEMENTS: usize = 500;
/// Each takes a process with censuses of its own.
const RELEASES: usize = 60;

/// Returns the volume's number.
fn make_places(volume: &Volume) -> String {
    sh(format!(
        "cd {}; mkdir -p x/x y/x x/y y/y; cat /sys/block/{}/dev",
        volume.mount_point(),
        volume.sysfs_name()
    ))
}

#[test]
fn random_arrangements_lose_exactly_the_copies_that_were_predicted() {
    let volume = Volume::mounted();
    let number = make_places(&volume);
    // With this the filesystem stays alive, which makes each mount of it cheap.
    let _anchor = Process::holding_by("open-tree", volume.mount_point());
    volume.unmount();
    let (_agent, base) = (Agent::start(), Scratch::new());
    let (mut dice, mut checked, mut fates) = (Dice(SEED), 0, [0, 0]);

    while checked < ARRANGEMENTS {
        let arrangement = Arrangement::build(&mut dice, base.path(), &volume.path());
        let before = arrangement.copies(&number);
        let on_node = table().iter().any(|entry| entry.device == number);
        let output = std::process::Command::new("busymount")
            .args(["why", volume.name(), "--all", "--json"])
            .output()
            .unwrap();
        if on_node && !before.is_empty() && unmount_on_node(&number) {
            let report = Report::from_json(serde_json::from_slice(&output.stdout).unwrap());
            let copies = report
                .holders_of_kind(Kind::Mount)
                .into_iter()
                .filter(|mount| mount.field("path").is_string());
            let predicted: BTreeMap<_, _> = copies
                .filter_map(|mount| {
                    Some((
                        mount.field("mount_id").as_u64()?,
                        mount.field("survives_unmount").as_bool()?,
                    ))
                })
                .collect();
            let after = arrangement.copies(&number);
            let actual: BTreeMap<_, _> =
                before.iter().map(|id| (*id, after.contains(id))).collect();
            assert_eq!(
                predicted, actual,
                "arrangement {checked}: {:#?}",
                arrangement.recipe
            );
            for &survived in actual.values() {
                fates[usize::from(survived)] += 1;
            }
            checked += 1;
        }
        arrangement.take_down();
    }
    println!("{} copies went and {} survived", fates[0], fates[1]);
    assert!(fates.iter().all(|&count| count > ARRANGEMENTS / 2));
}

#[test]
fn no_release_removes_a_mount_outside_its_plan() {
    let volume = Volume::mounted();
    let number = make_places(&volume);
    volume.unmount();
    let (_agent, base) = (Agent::start(), Scratch::new());
    let (mut dice, mut tried, mut outcomes) = (Dice(SEED), 0, BTreeMap::<_, usize>::new());

    while tried < RELEASES {
        let arrangement = Arrangement::build(&mut dice, base.path(), &volume.path());
        let at_risk = tried % 2 == 0;
        let is_ready = at_risk || unmount_on_node(&number);
        if is_ready && !arrangement.copies(&number).is_empty() {
            let before = arrangement.all_mounts();
            let flags = ["--apply", "--at-risk"];
            let output = release(&volume, &flags[..=usize::from(at_risk)]).stdout;
            let done: Value = serde_json::from_str(&output).unwrap();
            let outcome = done["outcome"].as_str().unwrap().to_owned();
            let steps = done["steps"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|_| outcome == "released");
            let planned: BTreeSet<_> = steps.filter_map(|step| step["mount_id"].as_u64()).collect();

            let removed = &before - &arrangement.all_mounts();

            assert_eq!(removed, planned, "{:#?} {output}", arrangement.recipe);
            *outcomes.entry((at_risk, outcome)).or_default() += 1;
            tried += 1;
        }
        arrangement.take_down();
    }
    println!("by whether the node had it mounted: {outcomes:?}");
    for at_risk in [false, true] {
        for outcome in ["released", "refused"] {
            assert!(outcomes[&(at_risk, outcome.to_owned())] >= 3);
        }
    }
}
