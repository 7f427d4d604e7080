//! Removal commands from start to end, each to be judged exactly once.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Actor, Intent, Tool, Wanted};
use crate::kernel::event::Command;
use crate::kernel::{BootTime, Pid};

/// libdevmapper retries every 200 ms, so a program that has been quiet this long has given up.
const RETRY_GAP: Duration = Duration::from_secs(1);
const MAX_RUNNING: usize = 4096;

#[derive(Clone, Debug)]
pub struct Removal {
    pub intent: Intent,
    /// Who started it, and when.
    pub actor: Actor,
    pub ancestors: Vec<Pid>,
    /// Its root and working directories, as paths in its namespace.
    pub directories: [Vec<u8>; 2],
    pub ended: BootTime,
    /// As `wait` reports it. Only the census says whether it failed.
    pub status: i32,
    /// The maps that the kernel refused to remove for it.
    pub refused: Vec<Vec<u8>>,
    script: bool,
    /// It only ran another command, which is judged in its place.
    wrapper: bool,
}

#[derive(Default)]
pub struct Removals {
    running: FxHashMap<Pid, Removal>,
    /// Those of programs that call device-mapper themselves, whose end is not seen.
    retrying: Vec<Removal>,
    finished: Vec<Removal>,
}

impl Removal {
    fn new(intent: Intent, actor: Actor) -> Self {
        Self {
            intent,
            ended: actor.time,
            actor,
            ancestors: Vec::new(),
            directories: Default::default(),
            status: 0,
            refused: Vec::new(),
            script: false,
            wrapper: false,
        }
    }

    /// Who ran it, at the time that it ended.
    pub fn end(&self) -> Actor {
        Actor {
            time: self.ended,
            ..self.actor.clone()
        }
    }

    /// Whether it exited with an error, or was killed.
    pub fn complained(&self) -> bool {
        self.status != 0
    }

    fn note_refusal(&mut self, name: &[u8]) {
        if self.refused.len() < 64 && !self.refused.iter().any(|known| known == name) {
            self.refused.push(name.to_vec());
        }
    }
}

impl Removals {
    /// `directories` is asked only for a command that removes something.
    pub fn started(
        &mut self,
        actor: Actor,
        command: &Command,
        directories: impl FnOnce() -> [Vec<u8>; 2],
    ) {
        // A wrapper execs several times in one process; the last program is the real one.
        self.running.remove(&actor.pid);
        let Some(intent) = Intent::of(actor.command(), &command.arguments, command.script) else {
            return;
        };
        for (pid, earlier) in &mut self.running {
            // A script may also hand its arguments to something that is no child, like systemd-run.
            let relayed = earlier.script && !command.script && earlier.intent == intent;
            earlier.wrapper |= relayed || command.ancestors.contains(pid);
        }
        if self.running.len() < MAX_RUNNING {
            let (ancestors, script) = (command.ancestors.to_vec(), command.script);
            let removal = Removal {
                ancestors,
                script,
                directories: directories(),
                ..Removal::new(intent, actor)
            };
            self.running.insert(removal.actor.pid, removal);
        }
    }

    pub fn ended(&mut self, pid: Pid, time: BootTime, status: i32) {
        if let Some(removal) = self.running.remove(&pid).filter(|removal| !removal.wrapper) {
            self.finished.push(Removal {
                ended: time,
                status,
                ..removal
            });
        }
    }

    /// Device-mapper removed the map, or refused to.
    pub fn decided(&mut self, actor: Actor, name: &[u8], refused: bool) {
        let tool = Tool::named(actor.command());
        let for_caller = |removal: &&mut Removal| {
            removal.actor.pid == actor.pid
                || tool == Tool::Multipathd && removal.intent.tool.is_multipath()
        };
        let mut callers = self.running.values_mut().filter(for_caller).peekable();
        if callers.peek().is_some() {
            return callers
                .filter(|_| refused)
                .for_each(|removal| removal.note_refusal(name));
        }
        let intent = Intent {
            tool,
            wanted: vec![Wanted::Map(name.to_vec())],
        };
        let earlier = self
            .retrying
            .iter()
            .position(|found| found.actor.pid == actor.pid && found.intent == intent);
        let time = actor.time;
        let mut removal = earlier.map_or_else(
            || Removal::new(intent, actor),
            |index| self.retrying.swap_remove(index),
        );
        (removal.ended, removal.status) = (time, if refused { libc::EBUSY << 8 } else { 0 });
        if refused {
            removal.note_refusal(name);
        } else {
            removal.intent.wanted.clear();
        }
        if refused && self.retrying.len() < MAX_RUNNING {
            &mut self.retrying
        } else {
            &mut self.finished
        }
        .push(removal);
    }

    pub fn take_finished(&mut self, now: BootTime) -> Vec<Removal> {
        self.finished.extend(
            self.retrying
                .extract_if(.., |removal| now.since(removal.ended) >= RETRY_GAP),
        );
        std::mem::take(&mut self.finished)
    }

    /// When [`Self::take_finished`] will next have something without a further event.
    pub fn next_due(&self) -> Option<BootTime> {
        self.retrying
            .iter()
            .map(|removal| removal.ended + RETRY_GAP)
            .min()
    }

    /// Forgets the commands whose end was among lost events.
    pub fn keep_running(&mut self, is_alive: impl Fn(Pid) -> bool) {
        self.running.retain(|&pid, _| is_alive(pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATER: BootTime = BootTime(60_000_000_000);

    fn start(removals: &mut Removals, pid: u32, parent: u32) {
        let mut command = Command {
            arguments: ["multipath", "-f", "m"].map(Vec::from).into(),
            ..Command::default()
        };
        command.ancestors[1] = Pid(parent);
        removals.started(Actor::sample(pid, "multipath"), &command, Default::default);
    }

    fn finished(removals: &mut Removals) -> Vec<u32> {
        removals
            .take_finished(LATER)
            .iter()
            .map(|removal| removal.actor.pid.0)
            .collect()
    }

    #[test]
    fn a_wrapper_and_its_command_are_one_removal() {
        let mut removals = Removals::default();
        start(&mut removals, 10, 1);
        start(&mut removals, 10, 1);
        start(&mut removals, 11, 10);
        removals.ended(Pid(11), BootTime(1), 256);
        removals.ended(Pid(10), BootTime(2), 256);
        assert_eq!(finished(&mut removals), [11]);
    }

    #[test]
    fn the_daemons_refusal_belongs_to_its_client() {
        let mut removals = Removals::default();
        start(&mut removals, 10, 1);
        removals.decided(Actor::sample(5, "multipathd"), b"m", true);
        removals.ended(Pid(10), BootTime(2), 256);
        assert_eq!(finished(&mut removals), [10]);
    }

    #[test]
    fn a_programs_retries_are_one_removal() {
        let mut removals = Removals::default();
        for _ in 0..25 {
            removals.decided(Actor::sample(7, "dockerd"), b"m", true);
        }
        assert!(removals.take_finished(BootTime(1)).is_empty());
        assert_eq!(finished(&mut removals), [7]);
    }
}
