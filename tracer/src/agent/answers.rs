//! The agent's answers to the commands.

use super::protocol::{Answer, Request};
use super::worker::Worker;
use crate::census::Scope;
use crate::diagnosis::plan::Witness;
use crate::diagnosis::{Clock, Detail, State};
use crate::export::{self, text};
use crate::inspector::{DeviceQuery, Finding, Unknown};
use crate::text::printable;

impl Answer {
    pub fn why(finding: &Result<Finding, Unknown>, json: bool) -> Self {
        match finding
            .as_ref()
            .map(|finding| finding.report.as_ref().expect("why asks for the report"))
        {
            Ok(report) => Self::new(
                report.state != State::Free,
                if json {
                    export::json(report)
                } else {
                    text::report(report)
                },
            ),
            Err(unknown) => Self::error(unknown),
        }
    }

    pub fn check(findings: &[Finding], at_risk: bool, json: bool, has_history: bool) -> Self {
        let reports: Vec<_> = findings
            .iter()
            .filter_map(|finding| finding.report.as_ref())
            .collect();
        Self::new(
            !reports.is_empty(),
            if json {
                export::json(&reports)
            } else {
                text::check(findings, at_risk, has_history)
            },
        )
    }
}

impl Worker {
    pub fn answer(&mut self, request: Request) -> Answer {
        match request {
            Request::Why {
                device,
                detail,
                json,
            } => {
                let finding = self.observer.inspector.why(&device, detail);
                let is_whole = |finding: &&Finding| {
                    finding
                        .report
                        .as_ref()
                        .is_some_and(|report| report.complete)
                };
                self.take_in(
                    finding
                        .iter()
                        .find(is_whole)
                        .map_or(&[], std::slice::from_ref),
                );
                Answer::why(&finding, json)
            }
            Request::Check { at_risk, json } => {
                Answer::check(&self.check(at_risk), at_risk, json, true)
            }
            Request::History { device, json } => {
                self.recheck();
                let clock = Clock::now();
                let episodes = self.watch.episodes.list(device.as_ref(), clock);
                let since = clock.at(self.observer.inspector.since.unwrap_or_default());
                Answer::new(
                    false,
                    if json {
                        export::json(&episodes)
                    } else {
                        text::history(&episodes, since, clock.wall)
                    },
                )
            }
            Request::Witness { device } => {
                Answer::new(false, export::json_line(&self.witness(device.as_ref())))
            }
            Request::Released { device, actions } => {
                for action in actions {
                    // Text that is printable already has nothing left to escape but its backslashes.
                    let inert = |text: &str| printable(text.as_bytes()).replace(r"\\", r"\");
                    tracing::info!(
                        event = "release",
                        device = inert(&device),
                        "{}",
                        inert(&action)
                    );
                }
                Answer::new(false, String::new())
            }
        }
    }

    fn check(&mut self, at_risk: bool) -> Vec<Finding> {
        self.whole_round();
        let least = if at_risk {
            State::AtRisk
        } else {
            State::Leaked
        };
        let subjects: Vec<_> = self
            .watch
            .all()
            .filter(|&key| self.watch.state(key) >= least)
            .collect();
        let mut findings = self
            .observer
            .inspector
            .examine(&subjects, |_, _| Some(Detail::Grouped));
        findings.retain(|finding| finding.standing.state() >= least);
        for finding in &mut findings {
            finding
                .endangerers
                .retain(|endangerer| self.watch.is_confirmed(endangerer));
        }
        findings
    }

    fn witness(&mut self, device: Option<&DeviceQuery>) -> Witness {
        let inspector = &mut self.observer.inspector;
        let key = device
            .and_then(|device| inspector.find(device).ok())
            .map(|info| info.key);
        let census = inspector.census(key.as_slice(), Scope::Holders);
        let of_device = key.and_then(|key| census.devices.get(&key));
        let witness = of_device
            .map(|device| inspector.with_evidence(&census, |evidence| evidence.witness(device)));
        Witness {
            device: key.map(|key| key.number),
            node: inspector.node().to_vec(),
            ..witness.unwrap_or_default()
        }
    }
}
