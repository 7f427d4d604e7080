//! One entry for each parser of the project's own: any bytes in, and a panic only for a fault.
//!
//! `fuzz/` runs these under libFuzzer, and the unit tests run them on seeded bytes.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use strum::VariantArray as _;
use tracer_model::history::Tool;
use tracer_model::plan::{Goal, Release};
use tracer_model::text::{self, shortened};
use tracer_model::volume::volume_path;
use tracer_model::{Check, Detail, Printable, Subject, diagnose, printable, snapshot_file, state};

use crate::collect::identity::Identifier;
use crate::kernel::btf::Btf;
use crate::kernel::event::{Event, EventKind};
use crate::kernel::layout::{Layout, Types as _};
use crate::removals::Intent;

fn assert_inert(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}

fn words(bytes: &[u8]) -> Vec<Vec<u8>> {
    bytes.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

/// Both as a whole file, and as the types behind a sound header.
pub fn btf(bytes: &[u8]) {
    let (length, strings) = (u32::try_from(bytes.len()).unwrap_or(0), b"\0a\0b\0c\0f\0");
    let header = [0x1_eb9f, 24, 0, length, length, 9].map(u32::to_ne_bytes);
    let files = [
        bytes.to_vec(),
        [header.as_flattened(), bytes, strings].concat(),
    ];
    for btf in files
        .into_iter()
        .flat_map(|file| Btf::default().extended(&file.into()))
    {
        assert!(btf.prototypes(&["f"]).len() <= 1);
        assert!(btf.offset("a.b.c").is_none() || btf.offset("a.b").is_some());
        assert!(Layout::resolve(&btf).is_err() || bytes.len() > 1000);
    }
}

pub fn record(bytes: &[u8]) {
    if let Some(Event {
        kind: EventKind::CommandStarted(command),
        ..
    }) = Event::decode(bytes)
    {
        assert!(command.arguments.iter().map(Vec::len).sum::<usize>() < bytes.len());
    }
}

pub fn command_line(bytes: &[u8]) {
    let words = words(bytes);
    for program in Tool::VARIANTS.iter().map(Tool::into_str).chain(["lvm"]) {
        for script in [false, true] {
            let intent = Intent::of(program.as_bytes(), &words, script);
            assert!(intent.is_none_or(|intent| intent.wanted.len() <= words.len()));
        }
    }
}

pub fn kernel_tables(bytes: &[u8]) {
    assert!(
        crate::collect::census::parse_swaps(bytes)
            .iter()
            .map(Vec::len)
            .sum::<usize>()
            <= bytes.len()
    );
    assert!(
        !crate::kernel::dm::has_active_path(&String::from_utf8_lossy(bytes))
            || bytes.contains(&b'A')
    );
}

pub fn text(bytes: &[u8]) {
    let text = printable(bytes);
    assert_inert(&text);
    assert_inert(&text.shell_word());
    assert!(shortened(&text, 20).len() <= 20);
    assert!(Printable::within(bytes, 20).len() <= 20);
}

/// A snapshot's file, and every answer that it can give.
pub fn snapshot(bytes: &[u8]) {
    let assert_lines = |text: String| text.split('\n').for_each(assert_inert);
    let snapshot = match snapshot_file::read(bytes) {
        Ok(snapshot) => snapshot,
        Err(error) => return assert_inert(&error.to_string()),
    };
    let check = Check::of_all(&snapshot, true, tracer_model::Others::Shown);
    let terminal = text::Terminal {
        width: Some(40),
        shorten: true,
        colour: false,
    };
    assert_lines(terminal.show(&text::check(&check, "")));
    assert_lines(text::full_check(&check));
    let filesystems = snapshot
        .census
        .filesystems
        .keys()
        .map(|&id| Subject::Filesystem(id));
    for subject in snapshot.subjects.iter().copied().chain(filesystems) {
        for report in [Detail::Grouped, Detail::All]
            .into_iter()
            .filter_map(|detail| diagnose(&snapshot, subject, detail))
        {
            assert_lines(text::report(&report));
        }
    }
    let devices = snapshot.census.devices.keys().copied().map(Subject::Device);
    for subject in devices.chain(snapshot.subjects.iter().copied()) {
        let releases = [Goal::Free, Goal::AtRisk].into_iter().flat_map(|goal| {
            let held = snapshot.held_in(subject, goal).into_iter();
            held.map(move |it| (it, goal))
        });
        let releases: Vec<_> = releases
            .filter_map(|(it, goal)| Release::new(&snapshot, it, goal))
            .collect();
        assert_lines(text::release::plan(&releases, None));
    }
}

/// A state file, as `history` reads it and as the next agent writes it again.
pub fn state(bytes: &[u8]) {
    let saved = match state::file::read(bytes) {
        Ok(saved) => saved,
        Err(error) => return assert_inert(&error.to_string()),
    };
    let now = saved.stamp.clone();
    let (mut state, _) = saved.resume(&now);
    let episodes = state.episodes.list(None, &[], now.clock);
    text::history(&episodes, None, now.clock.wall)
        .split('\n')
        .for_each(assert_inert);
    let present = state::file::read(bytes)
        .expect("it was read before")
        .resume(&now)
        .0
        .live
        .marks;
    state.live.recognise(&present, now.clock.boot);
    let body = state::file::Body::of(state).expect("it fitted before");
    assert!(state::file::read(&body.stamped(now).expect("the stamp was read")).is_ok());
}

/// Cgroup paths, and volumes' paths.
pub fn paths(bytes: &[u8]) {
    let (words, mut identifier) = (words(bytes), Identifier::new("/nonexistent".into()));
    // With no time, it goes by the paths alone.
    if let Some(workload) = identifier.workload(&words, Instant::now()) {
        assert_inert(&format!("{workload} {:?}", workload.family()));
    }
    if let Some(volume) = identifier.volume(&words, Instant::now()) {
        assert_inert(&volume.to_string());
        assert!(words.iter().any(|path| volume_path(path).is_some()));
    }
}

/// Every file that a runtime, kubelet or Nomad keeps, laid out under `root` with these bytes in it.
pub fn runtime_files(root: &Path, bytes: &[u8]) {
    let (id, uuid) = ("c".repeat(64), "1a2b3c4d-0000-4000-8000-00000000beef");
    let staging = "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-1";
    for file in [
        format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json"),
        format!("run/containers/storage/overlay-containers/{id}/userdata/config.json"),
        format!("var/lib/docker/containers/{id}/config.v2.json"),
        format!(".{staging}/vol_data.json"),
        "var/lib/containers/storage/overlay-containers/containers.json".into(),
        "opt/nomad/data/client/state.db".into(),
        "proc/1/mountinfo".into(),
    ] {
        let path = root.join(file);
        fs::create_dir_all(path.parent().unwrap_or(root))
            .and_then(|()| fs::write(&path, bytes))
            .expect("the root should be writable");
    }
    let (mut identifier, deadline) = (
        Identifier::new(root.into()),
        Instant::now() + Duration::from_mins(1),
    );
    for cgroup in [
        format!("/kubepods/pod{uuid}/{id}"),
        format!("/kubepods/pod{uuid}/crio-{id}"),
        format!("/system.slice/docker-{id}.scope"),
        format!("/machine.slice/libpod-{id}.scope"),
        format!("/nomad.slice/share.slice/{uuid}.task.scope"),
    ] {
        assert_inert(
            &identifier
                .workload(&[cgroup.into()], deadline)
                .expect("a file costs no more than a name")
                .to_string(),
        );
    }
    assert!(
        identifier
            .volume(&[format!("{staging}/globalmount").into()], deadline)
            .is_some()
    );
    // A look-up that panics on its own thread shows here.
    assert!(!identifier.take_late());
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    const STATE: &str = include_str!("../../tracer-model/tests/states/1.state.json");

    fn saved_snapshots() -> Vec<String> {
        let files = std::fs::read_dir(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../tracer-model/tests/snapshots"
        ))
        .unwrap();
        let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        paths.retain(|path| path.to_string_lossy().ends_with(".snapshot.json"));
        paths.sort();
        paths
            .iter()
            .map(|path| std::fs::read_to_string(path).unwrap())
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Ids that lead nowhere or in circles, and counts and times at their limits.
        #[test]
        fn a_saved_file_with_any_numbers_in_it_is_answered_or_refused(
            file in prop_oneof![3 => prop::sample::select(saved_snapshots()), 1 => Just(STATE.to_owned())],
            damage in prop::collection::vec((any::<[prop::sample::Index; 2]>(), prop::option::weighted(0.02, Just("4294967295"))), 1..200),
        ) {
            let is_digit = |byte: &u8| byte.is_ascii_digit();
            let mut pieces: Vec<_> = file.as_bytes().chunk_by(|a, b| is_digit(a) == is_digit(b)).collect();
            let is_value = |&index: &usize| is_digit(&pieces[index][0]) && pieces[index].len() < 4 && matches!(pieces[index - 1], [.., b'[' | b','] | [.., b'"', b':']);
            // The first is the version.
            let numbers: Vec<_> = (1..pieces.len()).filter(is_value).skip(1).collect();
            for ([victim, source], extreme) in damage {
                pieces[*victim.get(&numbers)] = extreme.map_or(pieces[*source.get(&numbers)], str::as_bytes);
            }
            super::snapshot(&pieces.concat());
            super::state(&pieces.concat());
        }

        #[test]
        fn every_parser_takes_any_bytes(bytes in prop::collection::vec(prop_oneof![any::<u8>(), Just(0), 45..58_u8], 0..400)) {
            for parser in [super::btf, super::record, super::command_line, super::kernel_tables, super::text, super::snapshot, super::state, super::paths] {
                parser(&bytes);
            }
            super::runtime_files(tempfile::tempdir().unwrap().path(), &bytes);
        }
    }
}
