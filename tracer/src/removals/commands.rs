//! Removal commands from start to end, each to be judged exactly once.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::history::{Actor, Tool};
use tracer_model::{BootTime, Pid};

use super::intent::{Intent, Wanted};
use crate::kernel::event::Command;

/// libdevmapper retries every 200 ms, so a program that has been quiet this long has given up.
const RETRY_GAP: Duration = Duration::from_secs(1);
const MAX_RUNNING: usize = 4096;
/// A command that has run this long is looked for, in case its end was missed. The wait doubles.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const LAST_LOOK: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
pub struct Removal {
    pub intent: Intent,
    /// Who started it, and when.
    pub actor: Actor,
    pub ancestors: Vec<Pid>,
    /// Its root and working directories, as paths in its namespace.
    pub directories: [Vec<u8>; 2],
    pub ended: BootTime,
    /// As `wait` reports it, if its end was seen. Only the census says whether it failed.
    pub status: Option<i32>,
    /// The maps that the kernel refused to remove for it.
    pub refused: Vec<Vec<u8>>,
    script: bool,
    /// It only ran another command, which is judged in its place.
    wrapper: bool,
    next_look: BootTime,
}

#[derive(Default)]
pub struct Commands {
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
            next_look: actor.time + FIRST_LOOK,
            actor,
            ancestors: Vec::new(),
            directories: Default::default(),
            status: None,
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

    /// Whether it is known to have exited with an error, or been killed.
    pub fn complained(&self) -> bool {
        self.status.is_some_and(|status| status != 0)
    }

    fn note_refusal(&mut self, name: &[u8]) {
        if self.refused.len() < 64 && !self.refused.iter().any(|known| known == name) {
            self.refused.push(name.to_vec());
        }
    }
}

impl Commands {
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

    pub fn ended(&mut self, pid: Pid, time: BootTime, status: Option<i32>) {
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
        (removal.ended, removal.status) = (time, Some(if refused { libc::EBUSY << 8 } else { 0 }));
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

    /// When there is something to do without a further event.
    pub fn next_due(&self) -> Option<BootTime> {
        let quiet = self
            .retrying
            .iter()
            .map(|removal| removal.ended + RETRY_GAP);
        quiet
            .chain(self.running.values().map(|removal| removal.next_look))
            .min()
    }

    /// The commands whose process has gone, though no event has said so yet. A full buffer drops
    /// events, and the kernel skips a probe that is already running on the same processor.
    pub fn vanished(
        &mut self,
        now: BootTime,
        processes: impl FnOnce() -> Option<FxHashSet<Pid>>,
    ) -> Vec<Pid> {
        let mut due = Vec::new();
        for (&pid, removal) in self
            .running
            .iter_mut()
            .filter(|(_, removal)| removal.next_look <= now)
        {
            removal.next_look = now + now.since(removal.actor.time).min(LAST_LOOK);
            due.push(pid);
        }
        if !due.is_empty() {
            let processes = processes();
            due.retain(|pid| processes.as_ref().is_some_and(|all| !all.contains(pid)));
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::events::fake::actor;

    const LATER: BootTime = BootTime(60_000_000_000);

    fn start(commands: &mut Commands, pid: u32, parent: u32) {
        let mut command = Command {
            arguments: ["multipath", "-f", "m"].map(Vec::from).into(),
            ..Command::default()
        };
        command.ancestors[1] = Pid(parent);
        commands.started(actor(pid, "multipath"), &command, Default::default);
    }

    fn finished(commands: &mut Commands) -> Vec<u32> {
        commands
            .take_finished(LATER)
            .iter()
            .map(|removal| removal.actor.pid.0)
            .collect()
    }

    #[test]
    fn a_wrapper_and_its_command_are_one_removal() {
        let mut commands = Commands::default();
        start(&mut commands, 10, 1);
        start(&mut commands, 10, 1);
        start(&mut commands, 11, 10);
        commands.ended(Pid(11), BootTime(1), Some(256));
        commands.ended(Pid(10), BootTime(2), Some(256));
        assert_eq!(finished(&mut commands), [11]);
    }

    #[test]
    fn the_daemons_refusal_belongs_to_its_client() {
        let mut commands = Commands::default();
        start(&mut commands, 10, 1);
        commands.decided(actor(5, "multipathd"), b"m", true);
        commands.ended(Pid(10), BootTime(2), Some(256));
        assert_eq!(finished(&mut commands), [10]);
    }

    #[test]
    fn a_programs_retries_are_one_removal() {
        let mut commands = Commands::default();
        for _ in 0..25 {
            commands.decided(actor(7, "dockerd"), b"m", true);
        }
        assert!(commands.take_finished(BootTime(1)).is_empty());
        assert_eq!(finished(&mut commands), [7]);
    }
}
