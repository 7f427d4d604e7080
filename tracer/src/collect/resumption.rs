//! Carrying what is known of the kernel's objects from one process to another.

use tracer_model::history::Opener;
use tracer_model::state::{FileMark, Live, Marks};
use tracer_model::{BootTime, DeviceKey, Printable, printable};

use super::census::{NAMED, Scope, marks};
use super::{Collector, subjects};

/// How often the marks are read before those that could be read must do.
const TRIES: usize = 5;

impl Collector {
    /// Adds what this collector has learnt, and the marks. `None` if they cannot be read just now.
    pub fn prepare_to_save(&mut self, mut live: Live) -> Option<Live> {
        self.sysfs.refresh();
        let (mut marks, is_whole) = marks::of_state(&self.sources(), &live);
        marks
            .devices
            .retain(|key| live.history.devices.contains_key(&key.number));
        let is_held_open = |key: &DeviceKey| {
            let attempts = live.history.devices[&key.number].attempts.iter();
            let mut openers = attempts.flat_map(|attempt| &attempt.openers);
            openers.any(|opener| matches!(opener, Opener::File(_)))
        };
        let held: Vec<_> = marks.devices.iter().copied().filter(is_held_open).collect();
        self.mark_files(&held, &mut marks);
        live.marks = marks;
        live.keep_marked();
        // The next agent may be started without that flag.
        live.node.clone_from(&self.learnt.node.namespaces);
        live.node.retain(|namespace| namespace.reason != NAMED);
        live.volumes.clone_from(&self.learnt.volumes);
        live.unread_volumes = (self.learnt.unread.iter())
            .map(|(&key, paths)| (key, paths.iter().map(printable).collect()))
            .collect();
        is_whole.then_some(live)
    }

    /// Keeps of an earlier process's state what is about objects that still exist, and learns from it.
    pub fn resume(&mut self, live: &mut Live, now: BootTime) {
        if live.history.since.is_none() {
            return;
        }
        self.add_to_node(&live.node);
        self.learnt.volumes.append(&mut live.volumes);
        self.learnt.unread = (live.unread_volumes.iter())
            .map(|(&key, paths)| (key, paths.iter().map(Printable::to_bytes).collect()))
            .collect();
        let mut tries = 1..;
        let mut present = loop {
            self.sysfs.refresh();
            let (present, is_whole) = marks::like(&self.sources(), &live.marks);
            if is_whole || tries.next() == Some(TRIES) {
                break present;
            }
        };
        let held = live.marks.files.iter().map(|(_, mark)| match *mark {
            FileMark::Task { of, .. } | FileMark::Loop { of, .. } => of,
        });
        self.mark_files(&held.collect::<Vec<_>>(), &mut present);
        live.recognise(&present, now);
    }

    /// This takes a look at every open file on the node, so it is done only for blocked devices.
    fn mark_files(&mut self, devices: &[DeviceKey], marks: &mut Marks) {
        if !devices.is_empty() {
            let census = self.census(&subjects(devices), Scope::Holders);
            marks.files.extend(marks::of_files(&census));
        }
    }
}
