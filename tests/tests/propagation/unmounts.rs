//! Random references to random mounts: whether an unmount fails, and who is in its way.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use scenarios::{Agent, Cause, Kind, Process, Report, Scratch, State, Volume};

use super::arrangement::{Arrangement, Dice, PLACES};
use super::namespace::table;
use super::{SEED, make_places};

const UNMOUNTS: usize = 300;

fn why(path: &str) -> Report {
    let output = Command::new("busymount")
        .args(["why", path, "--all", "--json"])
        .output()
        .unwrap();
    let report = Report::from_json(serde_json::from_slice(&output.stdout).unwrap());
    assert!(
        report.complete && !report.causes().contains(&Cause::Unexplained),
        "{report}"
    );
    report
}

/// A report has one entry for a process under each mount, with one of its descriptors.
fn named(report: &Report) -> Option<i64> {
    report
        .holders_of_kind(Kind::Process)
        .first()?
        .field("fd")
        .as_i64()
}

/// Closes the descriptors that `why` names, one at a time. Until it names none, the unmount must
/// fail. Then it must succeed, with all the others still open. Returns how many were named.
#[track_caller]
fn unmount_as_predicted(path: &str, files: &mut Vec<File>, recipe: &[String]) -> usize {
    for closed in 0.. {
        let report = why(path);
        let result = unmount(path, UnmountFlags::empty());
        let predicted = if report.state == State::Free {
            Ok(())
        } else {
            Err(Errno::BUSY)
        };
        assert_eq!(result, predicted, "{path} in {recipe:#?}: {report}");
        match named(&report) {
            Some(fd) if !report.causes().contains(&Cause::MountBelow) => {
                files.retain(|file| i64::from(file.as_raw_fd()) != fd);
            }
            _ => return closed,
        }
    }
    unreachable!("there are only so many descriptors")
}

#[test]
fn random_unmounts_fail_exactly_when_something_is_named() {
    let volume = Volume::mounted();
    make_places(&volume);
    let _anchor = Process::holding_by("open-tree", volume.mount_point());
    volume.unmount();
    let (_agent, base) = (Agent::start(), Scratch::new());
    let (mut dice, mut tried, mut named, mut bystanders, mut below) = (Dice(SEED), 0, 0, 0, 0);

    while tried < UNMOUNTS {
        let mut arrangement = Arrangement::build(&mut dice, base.path(), &volume.path());
        let mut files = Vec::new();
        for _ in 0..dice.below(7) {
            let actor = dice.below(arrangement.namespaces.len());
            let place = format!("{base}{}", dice.pick(&PLACES));
            arrangement.recipe.push(format!("{actor} opens {place}"));
            files.extend(arrangement.namespaces[actor].run(|| File::open(place).ok()));
        }
        for _ in 0..3 {
            let mut visible = table();
            visible.retain(|it| it.path.starts_with(&format!("{base}/")) && it.is_visible());
            if visible.is_empty() {
                break;
            }
            let victim = &visible[dice.below(visible.len())];
            arrangement
                .recipe
                .push(format!("the node unmounts {}", victim.path));
            named += unmount_as_predicted(&victim.path, &mut files, &arrangement.recipe);
            let has_stayed = table().iter().any(|it| it.id == victim.id);
            below += usize::from(has_stayed);
            bystanders += if has_stayed { 0 } else { files.len() };
            tried += 1;
        }
        drop(files);
        arrangement.take_down();
    }
    println!(
        "{named} descriptors were in the way, {bystanders} were not, and {below} mounts had one below"
    );
    assert!(
        [named, bystanders, below]
            .iter()
            .all(|&count| count > UNMOUNTS / 20)
    );
}
