//! A state file of a real guest, with no guest.
//!
//! `states/VERSION.state.json` is what an agent left, and `VERSION.history.json` what
//! `busymount history --json` then printed. Nodes have such files, so neither is ever rewritten.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tracer_model::episode::Ending;
use tracer_model::state::State;
use tracer_model::state::file::{self, Body, Error, Stamp};
use tracer_model::{BootTime, Clock};

const FILE: &str = include_str!("states/1.state.json");

fn stamp() -> Stamp {
    file::read(FILE.as_bytes()).unwrap().stamp
}

fn resumed(file: &[u8], now: &Stamp) -> State {
    file::read(file).unwrap().resume(now).0
}

/// Whether `all` has each field of `part`, which it may have been given more of since.
fn has_all_of(all: &Value, part: &Value) -> bool {
    match (all, part) {
        (Value::Object(all), Value::Object(part)) => part
            .iter()
            .all(|(name, part)| all.get(name).is_some_and(|all| has_all_of(all, part))),
        (Value::Array(all), Value::Array(part)) => {
            all.len() == part.len()
                && all
                    .iter()
                    .zip(part)
                    .all(|(all, part)| has_all_of(all, part))
        }
        _ => all == part,
    }
}

#[test]
fn each_version_gives_the_history_that_it_gave() {
    for (file, history) in [
        (FILE, include_str!("states/1.history.json")),
        (
            include_str!("states/2.state.json"),
            include_str!("states/2.history.json"),
        ),
    ] {
        let stamp = file::read(file.as_bytes()).unwrap().stamp;
        let episodes = resumed(file.as_bytes(), &stamp)
            .episodes
            .list(None, &[], stamp.clock);
        let then = serde_json::from_str(history).unwrap();
        assert!(
            has_all_of(&serde_json::to_value(&episodes).unwrap(), &then),
            "{episodes:#?}"
        );
    }
}

#[test]
fn all_of_it_is_known_again_among_the_same_objects() {
    let [mut live, present] = [(); 2].map(|()| resumed(FILE.as_bytes(), &stamp()).live);
    live.recognise(&present.marks, stamp().clock.boot);

    let history = &live.history;
    let failures = history.devices.values().map(|past| past.failures);
    assert_eq!(
        (
            failures.sum::<u32>(),
            history.filesystems.len(),
            history.mounts.len()
        ),
        (2, 5, 2)
    );
    assert_eq!(
        (
            live.leaks.len(),
            live.risks.len(),
            live.volumes.len(),
            live.node.len()
        ),
        (1, 2, 2, 1)
    );
    let maker = &history.namespaces.values().next().unwrap().actor;
    assert_eq!(*maker.cgroups, [b"/system.slice/csi.service"]);
}

#[test]
fn in_another_boot_only_its_episodes_hold() {
    let earlier_clock = Clock {
        boot: BootTime(1),
        ..stamp().clock
    };
    for now in [
        Stamp {
            boot_id: "another".into(),
            ..stamp()
        },
        Stamp {
            clock: earlier_clock,
            ..stamp()
        },
    ] {
        let State { episodes, live } = resumed(FILE.as_bytes(), &now);
        let outcomes: Vec<_> = episodes
            .list(None, &[], now.clock)
            .iter()
            .map(|it| it.outcome)
            .collect();
        assert_eq!(
            outcomes,
            [Ending::Freed, Ending::Rebooted, Ending::Rebooted].map(Some)
        );
        assert!(live.history.since.is_none() && live.volumes.is_empty() && live.leaks.is_empty());
    }
}

#[test]
fn what_does_not_fit_is_left_out_and_the_episodes_stay() {
    let mut state = resumed(FILE.as_bytes(), &stamp());
    for made in state.live.history.mounts.values_mut() {
        made.event.actor.cgroups = [vec![b'x'; file::MAX_BYTES]].into();
    }
    let written = Body::of(state).unwrap().stamped(stamp()).unwrap();

    let State { episodes, live } = resumed(&written, &stamp());
    assert_eq!(
        (
            episodes.list(None, &[], stamp().clock).len(),
            live.history.mounts.len()
        ),
        (3, 0)
    );
}

#[test]
fn a_file_that_cannot_be_used_says_why() {
    let error = |file: &str| file::read(file.as_bytes()).unwrap_err();
    assert!(matches!(
        error(r#"{"format":"busymount-state","version":3} anything"#),
        Error::Newer(3)
    ));
    assert!(matches!(
        error(&(FILE.to_owned() + &" ".repeat(file::MAX_BYTES))),
        Error::TooLarge
    ));
    let snapshot = include_str!("snapshots/private_copy.snapshot.json");
    for foreign in ["[]", r#"{"mine":1}"#, snapshot] {
        assert!(matches!(error(foreign), Error::Foreign));
    }
    let escape = FILE.replacen("mpatha", r"\u001b[2J", 1);
    for damaged in ["", "\0\0\0", &escape, &FILE.repeat(2)] {
        assert!(matches!(error(damaged), Error::Damaged(_)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(10116), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_file_that_is_cut_anywhere_is_damaged(length in 0..FILE.trim_end().len()) {
        prop_assert!(matches!(file::read(&FILE.as_bytes()[..length]), Err(Error::Damaged(_))));
    }
}
