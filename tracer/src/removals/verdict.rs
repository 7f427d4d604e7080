//! Whether a removal failed. Exit codes mislead both ways, so the device itself is asked.

use tracer_model::census::{Device, Referrer, Target};
use tracer_model::history::{Actor, Attempt, MAX_OPENERS, Open, Opener, Tool};
use tracer_model::{BootTime, Snapshot, printable};

use super::Removal;

/// The failure, if `removal` left `device` in place because it was held. A `sweep` passes over
/// devices in ordinary use, as its caller expects.
pub(super) fn failure(
    snapshot: &Snapshot,
    removal: &Removal,
    device: &Device,
    sweep: bool,
) -> Option<Attempt> {
    let (started, tool) = (removal.actor.time, removal.intent.tool);
    let past = snapshot.history.devices.get(&device.info.key.number);
    let made_anew = past
        .and_then(|past| past.added)
        .is_some_and(|added| added > started);
    if made_anew || sweep && !snapshot.is_surely_leaked(device) {
        return None;
    }
    let opens = || past.into_iter().flat_map(|past| &past.opens);
    let mut in_the_way = snapshot.census.openers(device);
    in_the_way.retain(|opener| match *opener {
        Opener::Device(key) if tool.is_multipath() => snapshot
            .census
            .mapped_partitions(device)
            .all(|found| found.info.key != key),
        Opener::File(file) => opens()
            .rfind(|open| open.file == file)
            .is_none_or(|open| open.actor.time <= removal.ended),
        _ => true,
    });
    if tool.defers() {
        // The device may have gone to its next user. The daemon that served it ends by itself.
        in_the_way.retain(|&opener| {
            !came_after(snapshot, device, opener, started)
                && (removal.complained() || !is_file_of("rbd-nbd", snapshot, device, opener))
        });
    } else if tool == Tool::Zpool {
        // A disk that ZFS does not have open only bears the same pool's name.
        in_the_way.retain(|&opener| {
            opener == Opener::Kernel && device.claimed
                || is_file_of("zfs-fuse", snapshot, device, opener)
        });
    }
    in_the_way.truncate(MAX_OPENERS);

    let passed = |open: &&Open| {
        open.actor.pid != removal.actor.pid
            && open.actor.time <= removal.ended
            && open.closed.is_some_and(|closed| closed >= started)
    };
    let mut passers: Vec<Actor> = Vec::new();
    let transient = in_the_way.is_empty();
    if transient {
        // No passing holder makes these fail.
        if tool.defers() || tool == Tool::Zpool {
            return None;
        }
        for open in opens().filter(passed) {
            passers.retain(|known| known.pid != open.actor.pid);
            passers.push(open.actor.clone());
        }
        let released = past.and_then(|past| past.released.as_ref()?.released.as_ref());
        let refused = removal
            .refused
            .iter()
            .any(|name| printable(name) == device.info.name);
        let was_held =
            refused || !passers.is_empty() || released.is_some_and(|actor| actor.time >= started);
        if !(was_held && removal.complained()) {
            return None;
        }
    }
    Some(Attempt {
        tool,
        actor: removal.end(),
        openers: in_the_way,
        passers,
        transient,
    })
}

/// Whether the opener is known to have come after `time`.
fn came_after(snapshot: &Snapshot, device: &Device, opener: Opener, time: BootTime) -> bool {
    let history = &snapshot.history;
    let past = history.devices.get(&device.info.key.number);
    let came = || match opener {
        Opener::File(file) => Some(past?.opens.iter().rfind(|it| it.file == file)?.actor.time),
        Opener::Device(upper) => history.devices.get(&upper.number)?.added,
        // A filesystem claims its device before it is born.
        Opener::Filesystem(_) | Opener::Kernel => Some(past?.claim.as_ref()?.time),
    };
    came().is_some_and(|came| came > time)
}

/// Whether the opener is a file of a process with this name.
fn is_file_of(program: &str, snapshot: &Snapshot, device: &Device, opener: Opener) -> bool {
    let references = snapshot
        .census
        .references_to(Target::Device(device.info.key));
    references.iter().any(|found| {
        Opener::File(found.file) == opener
            && matches!(&found.referrer, Referrer::Task(task, _) if task.command == program)
    })
}

#[cfg(test)]
mod tests {
    use tracer_model::history::History;

    use super::*;
    use crate::collect::census::fake::{FakeNode, device};
    use crate::collect::tests::snapshot;
    use crate::events::fake::actor;
    use crate::kernel::event::Command;
    use crate::removals::Commands;

    /// A device with no filesystem, which a process of this name has open, or else the kernel.
    fn opened_by(command: Option<&str>) -> FakeNode {
        let node = FakeNode::new();
        node.unmount(node.own.volume, false);
        node.end_filesystem();
        node.set_open_count(1);
        if let Some(command) = command {
            node.open(node.task(50, command, node.own.address), None);
        }
        node
    }

    fn fails(line: &str, status: i32, node: &FakeNode, claimed: bool) -> bool {
        let command = Command {
            arguments: line.split(' ').map(Vec::from).collect(),
            ..Command::default()
        };
        let caller = actor(60, line.split(' ').next().unwrap());
        let (mut commands, pid, time) = (Commands::default(), caller.pid, caller.time);
        commands.started(caller, &command, Default::default);
        commands.ended(pid, time, Some(status));
        let removal = commands.take_finished(time).remove(0);
        let mut census = node.census();
        for device in census.devices.values_mut() {
            device.claimed = claimed;
        }
        let snapshot = snapshot(node, census, &History::default());
        failure(&snapshot, &removal, device(&snapshot.census), false).is_some()
    }

    #[test]
    fn a_pool_fails_only_on_the_disks_that_zfs_has() {
        let fails = |node, claimed| fails("zpool export tank", 1 << 8, &node, claimed);
        assert!(fails(opened_by(None), true));
        assert!(fails(opened_by(Some("zfs-fuse")), false));
        assert!(!fails(opened_by(None), false));
        assert!(!fails(opened_by(Some("qemu")), true));
        assert!(!fails(FakeNode::leaked(), true));
    }

    #[test]
    fn a_daemon_that_has_yet_to_end_fails_only_an_unmap_that_was_killed() {
        let fails = |status, holder| fails("rbd-nbd unmap i", status, &opened_by(holder), false);
        assert!(!fails(0, Some("rbd-nbd")));
        assert!(fails(libc::SIGKILL, Some("rbd-nbd")));
        assert!(fails(0, Some("qemu")));
    }
}
