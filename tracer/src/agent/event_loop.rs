//! The worker's thread: it sleeps, steps the state machine, and hands on what comes out.

use tracer_model::BootTime;

use super::Options;
use super::answers::{self, MAX_WAIT};
use super::automatic::Automatic;
use super::automatic::releaser::Releaser;
use super::inbox::{Ask, Inbox, Question, Waiting};
use super::state::Agent;
use super::status::SharedStatus;
use super::supervisor::Heartbeat;
use crate::events::{EventReader, Host, LiveHost};
use crate::sinks::records;
use crate::store::Store;

pub(super) fn run(
    reader: EventReader<LiveHost>,
    options: &Options,
    releaser: Option<&Releaser>,
    store: &Store,
    inbox: &Inbox,
    shared: &SharedStatus,
    heartbeat: &Heartbeat,
) -> ! {
    let (earlier, rebooted) = store.wait_for_earlier().unwrap_or_default();
    let mut agent = Agent::new(reader, options.grace, earlier);
    agent.automatic = releaser.and(options.automatic.clone()).map(Automatic::new);
    agent.ended(rebooted);
    let publish = |agent: &mut Agent<_>| {
        heartbeat.beat();
        agent.set_state_problem(store.problem());
        let (records, status) = agent.output();
        if *shared.read() != *status {
            shared.post(status.clone());
        }
        records.into_iter().for_each(records::write);
    };
    let mut waiting: Vec<(BootTime, Question)> = Vec::new();
    // Each turn has one step of an answer and one batch of the agent's own, and events come first.
    loop {
        waiting.retain(|(_, (_, reply))| !reply.is_closed());
        let limits = waiting.iter().map(|it| {
            if is_ready(&agent, it) {
                it.0
            } else {
                it.0 + MAX_WAIT
            }
        });
        let until = limits.fold(agent.next_due(), BootTime::min);
        agent
            .reader
            .host
            .wait(Some(inbox.bell()), !agent.is_gathering(), until);
        // Whoever asks is told of all that happened before they asked.
        let Waiting {
            questions,
            stopping,
            job_has_ended,
        } = inbox.take();
        if job_has_ended {
            agent.end_release();
        }
        agent.read_events();
        if let Some((earlier, rebooted)) = store.take_earlier() {
            agent.ended(rebooted);
            agent.add_earlier(earlier);
        }
        if let Some(done) = stopping {
            // The time of the last write says how long an open episode is known to have lasted.
            let is_stuck = agent.devices.episodes.open().next().is_some();
            if let Some(state) = agent.state_to_save(true) {
                store.save(state, is_stuck);
            }
            publish(&mut agent);
            store.wait_until_written();
            drop(done);
        }
        let now = agent.reader.host.now();
        waiting.extend(questions.into_iter().map(|question| (now, question)));
        publish(&mut agent);
        if let Some(index) = waiting.iter().position(|it| is_ready(&agent, it)) {
            let (_, (ask, reply)) = waiting.remove(index);
            let step = match ask {
                Ask::New(request) => answers::answer(&mut agent, request),
                Ask::GoOn(rest) => rest(&mut agent),
            };
            agent.read_events();
            publish(&mut agent);
            // The command may have given up.
            drop(reply.send(step));
        }
        if let Some((releaser, job)) = releaser.zip(agent.plan_release()) {
            releaser.send(job);
        }
        agent.do_what_is_due();
        agent.read_events();
        publish(&mut agent);
        if let Some(state) = agent.state_to_save(false) {
            store.save(state, false);
            crate::heap::trim();
        }
    }
}

fn is_ready(agent: &Agent<LiveHost>, (asked, (ask, _)): &(BootTime, Question)) -> bool {
    match ask {
        Ask::New(request) => answers::is_ready(agent, request, *asked),
        Ask::GoOn(_) => true,
    }
}
