//! What has happened to one device since it was made.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Actor, FilesystemHistory, Tool};
use crate::{BootTime, DeviceKey, ObjectId};

const MAX_OPENS: usize = 16;
const MAX_ATTEMPTS: usize = 10;
pub const MAX_OPENERS: usize = 64;
/// A holder that lets go this soon after a removal failed was only passing.
const PASSING: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceHistory {
    /// Unknown for a device that is older than the agent.
    pub added: Option<BootTime>,
    /// The latest opens from user space.
    pub opens: VecDeque<Open>,
    /// The latest exclusive claim.
    pub claim: Option<Actor>,
    /// The latest failed removals.
    pub attempts: VecDeque<Attempt>,
    /// All failed removals since the device was last seen free of their holders.
    pub failures: u32,
    pub first_failure: Option<BootTime>,
    /// The last filesystem on it that has ended.
    pub released: Option<Box<FilesystemHistory>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Open {
    pub file: ObjectId,
    /// The opener; or the closer, where the open was not seen.
    pub actor: Actor,
    pub closed: Option<BootTime>,
}

/// One open of a device, in a form that can be recognised in a later census.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opener {
    Filesystem(ObjectId),
    File(ObjectId),
    Device(DeviceKey),
    /// Swap, or something unexplained.
    Kernel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub tool: Tool,
    /// The command, at the time that it ended.
    pub actor: Actor,
    /// What was in the way, and is not yet known to have gone.
    pub openers: Vec<Opener>,
    /// Those that were in the way only in passing.
    pub passers: Vec<Actor>,
    /// Whether all that were in the way have turned out to be passing.
    pub transient: bool,
}

impl DeviceHistory {
    pub fn opened(&mut self, file: ObjectId, actor: Actor) {
        if self.opens.len() >= MAX_OPENS {
            // udev's visits must not push out the opener that stays.
            let oldest_closed = self.opens.iter().position(|open| open.closed.is_some());
            self.opens.remove(oldest_closed.unwrap_or(0));
        }
        // A device that passes from one holder to the next without being free stays blocked.
        let standing = self
            .attempts
            .iter_mut()
            .filter(|attempt| (1..MAX_OPENERS).contains(&attempt.openers.len()));
        for attempt in standing.filter(|attempt| attempt.actor.time < actor.time) {
            attempt.openers.push(Opener::File(file));
        }
        self.opens.push_back(Open {
            file,
            actor,
            closed: None,
        });
    }

    pub fn closed(&mut self, file: ObjectId, closer: &Actor) {
        if !self
            .opens
            .iter()
            .any(|open| open.file == file && open.closed.is_none())
        {
            self.opened(
                file,
                Actor {
                    time: BootTime(0),
                    ..closer.clone()
                },
            );
        }
        let Some(open) = self.opens.iter_mut().rfind(|open| open.file == file) else {
            return;
        };
        open.closed = Some(closer.time);
        for attempt in &mut self.attempts {
            if attempt.lose(Opener::File(file)) && closer.time.since(attempt.actor.time) < PASSING {
                if open.actor.time <= attempt.actor.time {
                    attempt.passers.push(open.actor.clone());
                }
                attempt.transient = attempt.openers.is_empty() && !attempt.passers.is_empty();
            }
        }
        self.settle();
    }

    /// Forgets the openers for which `remains` is false.
    pub(crate) fn keep_openers(&mut self, remains: impl Fn(&mut Opener) -> bool) {
        for attempt in &mut self.attempts {
            attempt.openers.retain_mut(&remains);
        }
        self.settle();
    }

    /// Forgets the openers that a census did not find. A file that has only just been in the way
    /// is left for its close to account for, which may show it to have been passing.
    pub(super) fn saw_openers(&mut self, present: &[Opener], now: BootTime) {
        for attempt in &mut self.attempts {
            let recent = now.since(attempt.actor.time) < PASSING;
            attempt.openers.retain(|opener| {
                present.contains(opener) || recent && matches!(opener, Opener::File(_))
            });
        }
        self.settle();
    }

    fn settle(&mut self) {
        if self
            .attempts
            .iter()
            .all(|attempt| attempt.openers.is_empty())
        {
            (self.failures, self.first_failure) = (0, None);
        }
    }

    pub fn failed(&mut self, attempt: Attempt) {
        if self.attempts.len() >= MAX_ATTEMPTS {
            self.attempts.pop_front();
        }
        self.failures = self.failures.saturating_add(1);
        self.first_failure.get_or_insert(attempt.actor.time);
        self.attempts.push_back(attempt);
        self.settle();
    }
}

impl Attempt {
    fn lose(&mut self, opener: Opener) -> bool {
        let before = self.openers.len();
        self.openers.retain(|&known| known != opener);
        self.openers.len() < before
    }
}
