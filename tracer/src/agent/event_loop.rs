//! The worker's thread: it sleeps, steps the state machine, and hands on what comes out.

use tracer_model::BootTime;

use super::answers::{self, MAX_WAIT};
use super::socket::{Inbox, Question};
use super::state::Agent;
use super::status::SharedStatus;
use super::supervisor::Heartbeat;
use crate::events::{Host, LiveHost};
use crate::sinks::records;

pub(super) fn run(
    mut agent: Agent<LiveHost>,
    inbox: &Inbox,
    shared: &SharedStatus,
    heartbeat: &Heartbeat,
) -> ! {
    let publish = |agent: &mut Agent<_>| {
        heartbeat.beat();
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
        let questions = inbox.take();
        agent.read_events();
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
        agent.do_what_is_due();
        reply_to_those_ready(&mut agent);
    }
}
