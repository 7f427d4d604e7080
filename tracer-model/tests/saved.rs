//! Snapshots of real guests, with no guest.
//!
//! In `snapshots/`, `NAME.snapshot.json` is what `busymount snapshot TARGET` wrote, and
//! `NAME.report.json` what `busymount why TARGET --json` makes of that state. Users keep such
//! files, so a snapshot here is never rewritten: every later version must read it.

#![expect(clippy::disallowed_methods, reason = "the fixtures are files")]

use std::collections::BTreeSet;
use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use strum::VariantArray as _;
use tracer_model::overview::Overview;
use tracer_model::snapshot_file::{self, Error};
use tracer_model::{Cause, Check, Detail, Others, Report, Subject, diagnose, text};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots");
const SAMPLE: &str = include_str!("snapshots/private_copy.snapshot.json");

/// Each snapshot's name, and the report that it gives.
fn replayed() -> impl Iterator<Item = (String, Report)> {
    fs::read_dir(DIRECTORY).unwrap().filter_map(|entry| {
        let path = entry.unwrap().path();
        let name = path.file_name()?.to_str()?.strip_suffix(".snapshot.json")?;
        Some((name.to_owned(), report_from(&fs::read(&path).unwrap())))
    })
}

fn report_from(file: &[u8]) -> Report {
    let snapshot = snapshot_file::read(file).unwrap();
    diagnose(&snapshot, snapshot.subjects[0], Detail::Grouped).unwrap()
}

/// The live report had a census of its own, whose times differ by a moment.
fn timeless(json: &str) -> Value {
    let is_time = |word: &&str| {
        word.trim_end_matches(|c: char| !c.is_ascii_digit())
            .split(':')
            .count()
            == 3
            && word.starts_with(|c: char| c.is_ascii_digit())
    };
    let texts = json.split('"').map(|text| {
        text.split(' ')
            .filter(|word| !is_time(word))
            .collect::<Vec<_>>()
            .join(" ")
    });
    serde_json::from_str(&texts.collect::<Vec<_>>().join("\"")).unwrap()
}

#[test]
fn a_check_of_everything_has_filesystems_and_faults_and_a_plain_one_counts_them() {
    for file in [
        include_str!("snapshots/no_device.snapshot.json"),
        include_str!("snapshots/unresponsive.snapshot.json"),
    ] {
        let mut snapshot = snapshot_file::read(file.as_bytes()).unwrap();
        snapshot.subjects = snapshot
            .census
            .filesystems
            .keys()
            .copied()
            .map(Subject::Filesystem)
            .collect();
        snapshot.whole_node = true;
        let plain = Check::of_all(&snapshot, false, Others::Counted);
        assert_eq!(plain.found_trouble(), Ok(false));
        assert!(text::check(&plain, "").contains("--all` shows 1 more"));
        assert_eq!(
            Check::of_all(&snapshot, true, Others::Shown)
                .reports()
                .count(),
            1
        );

        snapshot.subjects.clear();
        let of_older = Check::of_all(&snapshot, true, Others::Shown);
        assert!(
            of_older.found_trouble().is_err(),
            "it never looked at more than devices"
        );
    }
}

#[test]
fn every_cause_is_replayed_as_it_was_reported() {
    let mut causes = BTreeSet::new();
    for (name, report) in replayed() {
        let live = fs::read_to_string(format!("{DIRECTORY}/{name}.report.json")).unwrap();
        assert_eq!(
            timeless(&serde_json::to_string(&report).unwrap()),
            timeless(&live),
            "{name}"
        );
        causes.extend(report.all_holders().filter_map(|holder| holder.cause));
        causes.extend(report.attempts.iter().filter_map(|attempt| attempt.cause));
    }
    assert_eq!(Vec::from_iter(causes), Cause::VARIANTS);
}

#[test]
fn a_report_read_back_from_its_json_gives_the_same_text() {
    for (name, report) in replayed() {
        let read_back = serde_json::from_value(serde_json::to_value(&report).unwrap()).unwrap();
        assert_eq!(text::report(&read_back), text::report(&report), "{name}");
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_same_report() {
    let pretty = format!("{:#}", serde_json::from_str::<Value>(SAMPLE).unwrap());
    let with_mark = format!("\u{feff}{}", pretty.replace('\n', "\r\n"));
    let utf16 = with_mark
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for file in [pretty.into_bytes(), with_mark.into_bytes(), utf16] {
        assert_eq!(
            text::report(&report_from(&file)),
            text::report(&report_from(SAMPLE.as_bytes()))
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let error = |file: &[u8]| snapshot_file::read(file).unwrap_err();
    let edited = |from, to| error(SAMPLE.replacen(from, to, 1).as_bytes());

    assert!(matches!(error(b" \n"), Error::Empty));
    assert!(matches!(
        error(&vec![b' '; snapshot_file::MAX_BYTES + 1]),
        Error::TooLarge
    ));
    for foreign in [
        &b"\x1f\x8b\x08\0"[..],
        b"[]",
        b"hello",
        include_bytes!("snapshots/private_copy.report.json"),
    ] {
        assert!(matches!(error(foreign), Error::Foreign));
    }
    assert!(matches!(
        edited(r#""version":1"#, r#""version":99,"census":null"#),
        Error::Newer(99)
    ));
    assert!(matches!(
        edited(r#""whole_node":false"#, r#""whole_node":"no""#),
        Error::Damaged(_)
    ));
    assert!(matches!(
        edited(r#""name":""#, r#""name":"\u001b[2J"#),
        Error::Damaged(_)
    ));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10116), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_file_that_is_cut_anywhere_says_so(length in 1..SAMPLE.trim_end().len()) {
        prop_assert!(matches!(snapshot_file::read(&SAMPLE.as_bytes()[..length]), Err(Error::Cut)));
    }
}

#[test]
fn an_overview_knows_a_disk_with_devices_on_it_and_the_bind_to_patch() {
    for (name, report) in replayed() {
        let overview = Overview::of_reports([&report]);
        let json = serde_json::to_string(&overview).unwrap();
        let overview: Overview = serde_json::from_str(&json).unwrap();
        let has_bind = overview.culprits.iter().any(|it| it.private_bind.is_some());
        assert_eq!(
            overview.findings[0].has_devices_above,
            ["loop_device", "stacked_device"].contains(&name.as_str()),
            "{name}"
        );
        assert!(has_bind || name != "private_copy");
        assert!(!has_bind || name != "trapped_mount");
    }
}
