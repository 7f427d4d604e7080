//! Failed unmounts, over more time than a scenario has.

use std::time::Duration;

use tracer_model::episode::Ending;
use tracer_model::{Gap, MountId, Others};

use super::running::{BOOT, Running, SETTLE};
use crate::agent::protocol::{Answer, Request};
use crate::collect::census::fake::{Directory, FakeNode};
use crate::collect::{BATCH, Extent};
use crate::kernel::Address;
use crate::kernel::event::{EventKind, Mount};

/// A staged volume, and a process that has a file of it open.
fn busy() -> (FakeNode, Mount, Address) {
    let mut node = FakeNode::unmounted(true);
    node.start_filesystem();
    node.set_open_count(1);
    let mount = node.mount_volume(node.own, Directory::Staging);
    let task = node.task(70, "clamd", node.own.address);
    node.open(task, Some(mount.address));
    (node, mount, task)
}

fn unmount(agent: &mut Running, mount: Mount, result: i32, privileged: bool) {
    let mount = Mount { result, ..mount };
    let event = EventKind::Unmounted {
        mount,
        flags: 0,
        privileged,
        on_device: true,
    };
    agent.host().send(500, "umount", event);
}

/// How many failures each blocked filesystem has, once the agent has settled.
fn blocked(agent: &mut Running) -> Vec<u32> {
    agent.run_for(SETTLE);
    agent
        .status
        .filesystems
        .stuck
        .iter()
        .map(|it| it.failures)
        .collect()
}

#[test]
fn only_roots_second_failure_blocks_and_for_a_quarter_of_an_hour() {
    let (node, mount, _) = busy();
    let mut agent = Running::on(&node);
    for privileged in [false, false, true] {
        unmount(&mut agent, mount, -libc::EBUSY, privileged);
        assert_eq!(blocked(&mut agent), [0; 0]);
    }
    unmount(&mut agent, mount, -libc::EBUSY, true);
    agent.run_for(Duration::from_mins(14));
    assert_eq!(blocked(&mut agent), [2]);

    agent.run_for(Duration::from_mins(1));
    assert_eq!(blocked(&mut agent), [0; 0]);
    assert_eq!(agent.events(), ["unmount_failed", "stuck", "resolved"]);
    assert_eq!(agent.episodes()[0].outcome, Some(Ending::InUse));
}

#[test]
fn a_block_goes_on_through_a_kill_of_the_agent_and_ends_with_its_holder() {
    let (node, mount, holder) = busy();
    let mut agent = Running::on(&node);
    for _ in 0..3 {
        unmount(&mut agent, mount, -libc::EBUSY, true);
    }
    assert_eq!(blocked(&mut agent), [3]);

    let mut next = agent.successor(&node, BOOT);
    assert_eq!(next.status.filesystems, agent.status.filesystems);
    node.end_task(holder);
    next.run_for(Duration::from_secs(10));
    assert_eq!((blocked(&mut next), next.episodes().len()), (vec![], 1));
}

#[test]
fn the_next_mount_at_the_same_address_inherits_no_failure() {
    let (node, mount, _) = busy();
    let mut agent = Running::on(&node);
    for result in [-libc::EBUSY, -libc::EBUSY, 0, -libc::EBUSY] {
        unmount(&mut agent, mount, result, true);
    }
    assert_eq!(blocked(&mut agent), [0; 0]);
}

#[test]
fn nor_does_one_that_was_made_while_no_agent_ran() {
    let (node, mount, holder) = busy();
    let mut agent = Running::on(&node);
    for _ in 0..2 {
        unmount(&mut agent, mount, -libc::EBUSY, true);
    }
    assert_eq!(blocked(&mut agent), [2]);

    node.end_task(holder);
    node.open(node.task(71, "app", node.own.address), Some(mount.address));
    assert_eq!(blocked(&mut agent.successor(&node, BOOT)), [0; 0]);
}

fn gaps_of_check_all(agent: &mut Running) -> Vec<Gap> {
    let extent = Extent {
        at_risk: false,
        others: Others::Shown,
        with_holders: false,
    };
    let Answer::Check(check) = agent.ask(Request::Check(extent)) else {
        panic!("no check");
    };
    // The fake kernel keeps no count of a mount's users.
    let gaps = check.gaps().iter().copied();
    gaps.filter(|&gap| gap != Gap::MountCount).collect()
}

#[test]
fn a_check_of_everything_says_when_failures_are_still_waiting() {
    let (node, mount, _) = busy();
    let mut agent = Running::on(&node);
    for index in 0..=BATCH {
        let address = Address(mount.address.0 + index as u64);
        unmount(&mut agent, Mount { address, ..mount }, -libc::EBUSY, true);
    }
    agent.agent.read_events();
    assert_eq!(gaps_of_check_all(&mut agent), [Gap::UnmountsWaiting]);

    agent.run_for(SETTLE);
    assert_eq!(gaps_of_check_all(&mut agent), []);
}

#[test]
fn and_while_there_is_no_room_for_more() {
    let (node, mount, _) = busy();
    let mut agent = Running::on(&node);
    unmount(&mut agent, mount, -libc::EBUSY, true);
    agent.run_for(SETTLE);
    assert_eq!(gaps_of_check_all(&mut agent), []);

    let history = &mut agent.agent.reader.history;
    let failure = history.failed_unmounts[0].clone();
    for index in 0..2000 {
        let mut other = failure.clone();
        other.id = MountId(10_000 + index);
        history.unmount_failed(other);
    }
    assert_eq!(gaps_of_check_all(&mut agent), [Gap::TooManyUnmounts]);

    agent.run_for(Duration::from_mins(15));
    assert_eq!(gaps_of_check_all(&mut agent), []);
}
