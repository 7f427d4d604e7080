//! What a lost event costs: only what it could have changed.

use super::History;
use crate::{BootTime, DeviceNumber};

/// What a lost event was about. A filesystem is named by its own device number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A mount or unmount of this filesystem.
    Mount(DeviceNumber),
    /// A mount of any.
    AnyMount,
    /// The start or end of this filesystem.
    Filesystem(DeviceNumber),
    /// The start or end of any.
    AnyFilesystem,
    /// An open, close or claim of this device.
    Open(DeviceNumber),
    /// This device's coming or going.
    Device(DeviceNumber),
    Anything,
}

impl History {
    pub fn lose(&mut self, loss: Loss, now: BootTime) {
        match loss {
            Loss::Mount(number) => self.lose_mounts(Some(number), now),
            Loss::AnyMount => self.lose_mounts(None, now),
            Loss::Filesystem(number) => self.lose_filesystems(Some(number)),
            Loss::AnyFilesystem => self.lose_filesystems(None),
            Loss::Open(number) => self.lose_opens(Some(number)),
            Loss::Device(number) => drop(self.devices.remove(&number)),
            Loss::Anything => {
                self.lose_mounts(None, now);
                self.lose_filesystems(None);
                self.lose_opens(None);
            }
        }
    }

    /// What was seen stays true. It is only no longer all that happened.
    fn lose_mounts(&mut self, of: Option<DeviceNumber>, now: BootTime) {
        self.whole_since = now;
        for past in self.filesystems.values_mut() {
            if of.is_none_or(|number| past.devices.contains(&number)) {
                past.whole_since = Some(now);
            }
        }
    }

    /// The next census tells whether one with a generation is still the same.
    fn lose_filesystems(&mut self, of: Option<DeviceNumber>) {
        let unsure = self.filesystems.iter().filter(|(_, past)| {
            past.generation == 0 && of.is_none_or(|number| past.devices.contains(&number))
        });
        for id in unsure.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.forget_filesystem(id);
        }
        for (&number, past) in &mut self.devices {
            past.released.take_if(|_| of.is_none_or(|of| of == number));
        }
    }

    fn lose_opens(&mut self, of: Option<DeviceNumber>) {
        for (&number, past) in &mut self.devices {
            if of.is_none_or(|of| of == number) {
                past.opens.clear();
                past.claim = None;
            }
        }
    }
}
