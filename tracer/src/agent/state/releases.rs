//! The state machine's part in the automatic release.

use super::Agent;
use crate::agent::answers::{admit_skipped_mounts, look};
use crate::agent::automatic::Job;
use crate::events::Host;

impl<H: Host> Agent<H> {
    /// The unmounts that are due, from a census of their own. [`Self::end_release`] must follow them.
    pub fn plan_release(&mut self) -> Option<Job> {
        let devices = self.automatic.as_ref()?.batch(self.reader.host.now());
        if devices.is_empty() {
            return None;
        }
        let mut snapshot = look(self, |node, known| {
            node.snapshot_for_release(crate::collect::subjects(&devices), known)
        });
        admit_skipped_mounts(self, &mut snapshot);
        let now = self.reader.host.now();
        let job = (self.automatic.as_mut()?).plan(&snapshot, now, &mut self.records);
        Some(job).filter(|job| !job.is_empty())
    }

    pub fn end_release(&mut self) {
        if let Some(automatic) = &mut self.automatic {
            automatic.is_busy = false;
        }
    }
}
