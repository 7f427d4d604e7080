//! An agent under test, stepped as its event loop would.

use std::time::Duration;

use tracer_model::episode::Episode;
use tracer_model::state::file::{self, Body, Stamp};
use tracer_model::{Check, Detail, Query, Report, Snapshot, State, snapshot_file, state};

use super::world::{Step, World};
use crate::agent::answers::{self, answer};
use crate::agent::automatic::Job;
use crate::agent::protocol::{Answer, Request};
use crate::agent::record::Record;
use crate::agent::state::Agent;
use crate::agent::status::Status;
use crate::collect::Extent;
use crate::collect::census::fake::FakeNode;
use crate::events::fake::FakeHost;
use crate::events::{EventReader, Host};

pub const GRACE: Duration = Duration::from_secs(30);
pub const BOOT: &str = "the first boot";
pub const MOMENT: Duration = Duration::from_millis(10);
/// Long enough for a scan and a save to follow an event.
pub const SETTLE: Duration = Duration::from_secs(7);

pub struct Running {
    pub agent: Agent<FakeHost>,
    pub records: Vec<Record>,
    pub status: Status,
    /// What the automatic release has asked for. Nothing carries it out.
    pub jobs: Vec<Job>,
    /// The state file, and how often it has changed.
    pub file: Vec<u8>,
    pub writes: usize,
    body: Option<Body>,
}

impl Running {
    pub fn on(node: &FakeNode) -> Self {
        Self::with_grace(node, GRACE)
    }

    pub fn with_grace(node: &FakeNode, grace: Duration) -> Self {
        let mut running = Self::start(node, FakeHost::new(), grace, state::State::default());
        assert_eq!(running.events(), ["ready"]);
        running
    }

    fn start(node: &FakeNode, host: FakeHost, grace: Duration, earlier: state::State) -> Self {
        let mut running = Self {
            agent: Agent::new(EventReader::new(host, node.collector()), grace, earlier),
            records: Vec::new(),
            status: Status::default(),
            jobs: Vec::new(),
            file: Vec::new(),
            writes: 0,
            body: None,
        };
        running.run_for(MOMENT);
        running
    }

    /// As on SIGTERM. Without this, it is as if it were killed.
    pub fn stop(&mut self) {
        self.save(true);
    }

    /// The next agent, which starts from this one's file at this one's time.
    pub fn successor(&mut self, node: &FakeNode, boot_id: &str) -> Self {
        let host = FakeHost {
            now: self.host().now,
            step: self.host().step,
            ..FakeHost::new()
        };
        let now = Stamp {
            boot_id: boot_id.into(),
            clock: host.clock(),
        };
        let earlier = file::read(&self.file).unwrap().resume(&now).0;
        Self::start(node, host, self.agent.devices.grace().length, earlier)
    }

    fn save(&mut self, at_once: bool) {
        let body = self
            .agent
            .state_to_save(at_once)
            .map(|state| Body::of(state).unwrap());
        if let Some(body) = body.filter(|body| at_once || self.body.as_ref() != Some(body)) {
            let stamp = Stamp {
                boot_id: BOOT.into(),
                clock: self.host().clock(),
            };
            self.file = body.stamped(stamp).unwrap();
            (self.body, self.writes) = (Some(body), self.writes + 1);
        }
    }

    pub fn host(&mut self) -> &mut FakeHost {
        &mut self.agent.reader.host
    }

    /// As the event loop would, waking only when the agent asks to.
    pub fn run_for(&mut self, duration: Duration) {
        let end = self.host().now + duration;
        for _ in 0..100_000 {
            self.agent.read_events();
            self.jobs.extend(self.agent.plan_release());
            self.agent.do_what_is_due();
            self.save(false);
            let (records, status) = self.agent.output();
            self.records.extend(records);
            self.status = status.clone();
            let due = self.agent.next_due();
            self.host().now = due.clamp(self.host().now, end);
            if due > end {
                return;
            }
        }
        panic!("the agent never rests");
    }

    /// The kinds of record since the last call.
    pub fn events(&mut self) -> Vec<&'static str> {
        self.records.drain(..).map(Into::into).collect()
    }

    pub fn state(&self) -> State {
        *self.status.devices.by_state.keys().next().unwrap()
    }

    pub fn failures(&self) -> u64 {
        self.status.counts.flush_failures.values().sum()
    }

    /// The answer, as the command would read it.
    pub fn ask(&mut self, request: Request) -> Answer {
        let step = answer(&mut self.agent, request);
        self.finish(step)
    }

    /// Takes this step's words, and all further steps.
    pub fn finish(&mut self, mut step: answers::Step<FakeHost>) -> Answer {
        let mut said = Vec::new();
        loop {
            said.extend(step.says.into_iter().flat_map(Answer::into_bytes));
            let Some((_, rest)) = step.rest else {
                return Answer::read(&said[..]).unwrap();
            };
            step = rest(&mut self.agent);
        }
    }

    pub fn report(&mut self) -> Report {
        match self.ask(why()) {
            Answer::Report(report) => *report,
            other => panic!("{other:?}"),
        }
    }

    pub fn snapshot(&mut self) -> Snapshot {
        match self.ask(Request::Snapshot {
            targets: vec![Query::new(b"data")],
        }) {
            Answer::Snapshot { file } => snapshot_file::read(&file).unwrap(),
            other => panic!("{other:?}"),
        }
    }

    pub fn episodes(&mut self) -> Vec<Episode> {
        match self.ask(Request::History { target: None }) {
            Answer::History { episodes, .. } => episodes,
            other => panic!("{other:?}"),
        }
    }

    pub fn check(&mut self, at_risk: bool) -> Check {
        match self.ask(Request::Check(Extent {
            at_risk,
            others: tracer_model::Others::Counted,
            with_holders: true,
        })) {
            Answer::Check(check) => check,
            other => panic!("{other:?}"),
        }
    }
}

pub fn why() -> Request {
    Request::Why {
        target: Query::new(b"data"),
        detail: Detail::Grouped,
    }
}

/// Takes the steps one at a time, and lets the agent settle after each.
pub fn watch(world: &mut World, agent: &mut Running, steps: &[Step]) {
    for &step in steps {
        world.take(step, [agent.host()]);
        agent.run_for(SETTLE);
    }
}

/// A new node, and an agent that has watched these steps on it.
pub fn after(steps: &[Step]) -> (World, Running) {
    let mut world = World::new(false);
    let mut agent = Running::on(&world.node);
    watch(&mut world, &mut agent, steps);
    (world, agent)
}
