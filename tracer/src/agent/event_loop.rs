//! The worker's thread: it sleeps, steps the state machine, and hands on what comes out.

use tracer_model::BootTime;

use super::Options;
use super::answers::{self, MAX_WAIT};
use super::automatic::Automatic;
use super::automatic::releaser::Releaser;
use super::inbox::{Inbox, Question, Waiting};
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
    loop {
        let limits = waiting.iter().map(|&(asked, _)| asked + MAX_WAIT);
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
        let mut reply_to_those_ready = |agent: &mut Agent<_>| {
            publish(agent);
            waiting.retain(|(_, (_, reply))| !reply.is_closed());
            let is_ready = |(asked, (request, _)): &mut (BootTime, Question)| {
                answers::is_ready(agent, request, *asked)
            };
            for (_, (request, reply)) in waiting.extract_if(.., is_ready).collect::<Vec<_>>() {
                let answer = answers::answer(agent, request);
                publish(agent);
                // The command may have given up.
                drop(reply.send(answer));
            }
        };
        reply_to_those_ready(&mut agent);
        if let Some((releaser, job)) = releaser.zip(agent.plan_release()) {
            releaser.send(job);
        }
        agent.do_what_is_due();
        reply_to_those_ready(&mut agent);
        if let Some(state) = agent.state_to_save(false) {
            store.save(state, false);
            crate::heap::trim();
        }
    }
}
