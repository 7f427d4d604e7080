//! A map is suspended for a moment whenever its table is replaced. That is no fault.

use std::time::Duration;

use tracer_model::census::{Census, Health};

use super::Collector;

/// A map counts as suspended if it is so at each of these looks, which take a second.
pub const RELOAD_LOOKS: usize = 100;
pub const RELOAD_PAUSE: Duration = Duration::from_millis(10);

impl Collector {
    pub fn wait_out_reloads(&self, census: &mut Census) {
        for _ in 0..RELOAD_LOOKS {
            if !self.has_suspended_map(census) {
                return;
            }
            self.kernel.wait(RELOAD_PAUSE);
        }
    }

    /// One look, which clears the census of those that have been resumed.
    pub fn has_suspended_map(&self, census: &mut Census) -> bool {
        let devices = census.devices.values_mut().map(|it| &mut it.health);
        let mut has_any = false;
        for health in devices.chain(census.filesystems.values_mut().map(|it| &mut it.health)) {
            let Health::Suspended(info) = health else {
                continue;
            };
            if (self.sysfs.attribute(info, "dm/suspended")).is_some_and(|it| it == "0") {
                *health = Health::Usable;
            } else {
                has_any = true;
            }
        }
        has_any
    }
}
