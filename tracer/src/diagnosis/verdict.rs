//! Whether a removal failed. Exit codes mislead both ways, so the device itself is asked.

use super::Evidence;
use crate::census::{Census, Device, DeviceKind, Target};
use crate::history::{Actor, Attempt, MAX_OPENERS, Open, Opener, Removal};

fn direct(census: &Census, device: &Device) -> Vec<Opener> {
    let files = census
        .references_to(Target::Device(device.info.key))
        .iter()
        .map(|found| Opener::File(found.file));
    let kernel = device.swap_opens > 0 || census.unexplained_opens(device) > 0;
    let mut openers: Vec<_> = (device.filesystems.iter().copied().map(Opener::Filesystem))
        .chain(device.uppers().map(Opener::Device))
        .chain(kernel.then_some(Opener::Kernel))
        .chain(files)
        .collect();
    openers.dedup();
    openers
}

fn mapped_partitions<'a>(
    census: &'a Census,
    device: &'a Device,
) -> impl Iterator<Item = &'a Device> {
    let above = device
        .above
        .iter()
        .filter_map(|key| census.devices.get(key));
    above.filter(|upper| upper.info.kind == DeviceKind::MappedPartition)
}

/// All that a removal of the device could have run into: its openers, and its partitions'.
pub fn openers(census: &Census, device: &Device) -> Vec<Opener> {
    std::iter::once(device)
        .chain(mapped_partitions(census, device))
        .flat_map(|device| direct(census, device))
        .collect()
}

impl Evidence<'_> {
    /// The failure, if `removal` left `device` in place because it was held. A `sweep` passes over
    /// devices in ordinary use, as its caller expects.
    pub fn verdict(&self, removal: &Removal, device: &Device, sweep: bool) -> Option<Attempt> {
        let (started, tool) = (removal.actor.time, removal.intent.tool);
        let past = self.history.devices.get(&device.info.key.number);
        let made_anew = past
            .and_then(|past| past.added)
            .is_some_and(|added| added > started);
        if made_anew || sweep && !self.is_leaked(device) {
            return None;
        }
        let opens = || past.into_iter().flat_map(|past| &past.opens);
        let mut in_the_way = openers(self.census, device);
        in_the_way.retain(|opener| match *opener {
            Opener::Device(key) if tool.is_multipath() => {
                mapped_partitions(self.census, device).all(|found| found.info.key != key)
            }
            Opener::File(file) => opens()
                .rfind(|open| open.file == file)
                .is_none_or(|open| open.actor.time <= removal.ended),
            _ => true,
        });
        in_the_way.truncate(MAX_OPENERS);

        let passed = |open: &&Open| {
            open.actor.pid != removal.actor.pid
                && open.actor.time <= removal.ended
                && open.closed.is_some_and(|closed| closed >= started)
        };
        let mut passers: Vec<Actor> = Vec::new();
        let transient = in_the_way.is_empty();
        if transient {
            for open in opens().filter(passed) {
                passers.retain(|known| known.pid != open.actor.pid);
                passers.push(open.actor.clone());
            }
            let released = past.and_then(|past| past.released.as_ref()?.released.as_ref());
            let refused = removal
                .refused
                .iter()
                .any(|name| crate::text::printable(name) == device.info.name);
            let was_held = refused
                || !passers.is_empty()
                || released.is_some_and(|actor| actor.time >= started);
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
}
