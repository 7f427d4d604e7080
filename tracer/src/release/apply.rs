//! Carrying out the plan for one device. It stops whenever it is not sure.

use std::time::Duration;

use tracer_model::plan::{DiskCheck, Reason, Refusal, Release, StepResult};

use super::helper::Request;
use super::runner::{Error, Helper};
use super::{Act, Attempt, disk};
use crate::collect::Collector;

pub trait Log {
    /// Returns once the act is on record.
    fn write(&mut self, act: Act);

    /// Whether the operator wants no further step.
    fn is_interrupted(&self) -> bool;
}

pub struct Applier<'a> {
    pub collector: &'a Collector,
    /// For each device.
    pub timeout: Duration,
    /// Whether an XFS filesystem that may not be this node's any more is shut down first.
    pub shutdown: bool,
}

impl Applier<'_> {
    /// Reads the disks of a plan. One that is refused for another reason has them read too, since
    /// such a refusal advises ending the holders, which writes just the same.
    pub fn check_disks(&self, release: &mut Release) {
        let is_of_storage = |refusal: &Refusal| {
            use Reason::{NoPaths, NodeMounted, PathsUnknown, Suspended};
            [NoPaths, NodeMounted, PathsUnknown, Suspended].contains(&refusal.reason)
        };
        if release.refusals.iter().any(is_of_storage) {
            return;
        }
        let is_planned = release.is_planned();
        for check in &mut release.disk_checks {
            check.can_be_released &= is_planned;
            if !self.collector.kernel.has_ended(check.filesystem) {
                disk::check(self.collector, check, self.timeout);
            }
            if self.shutdown {
                check.allow_shutdown();
            }
        }
        // The way out of these comes before any other.
        let checks = release.disk_checks.iter();
        let mut refusals: Vec<_> = checks.filter_map(DiskCheck::refusal).collect();
        refusals.append(&mut release.refusals);
        release.refuse(refusals);
    }

    /// For a plan that has been shown, and confirmed by a second census.
    pub fn apply(&self, release: &mut Release, log: &mut impl Log) {
        if log.is_interrupted() {
            return release.refuse([Refusal::new(Reason::Interrupted)]);
        }
        // Time has passed while the plan was shown, and other devices were released.
        let shown = release.disk_checks.clone();
        self.check_disks(release);
        let is_worse = |(now, shown): (&DiskCheck, &DiskCheck)| {
            now.is_open() && !shown.is_open() || now.shutdown && !shown.shutdown
        };
        if release.is_planned() && release.disk_checks.iter().zip(&shown).any(is_worse) {
            release.refuse([Refusal::disk_changed()]);
        }
        if release.is_planned()
            && let Err(error) = self.run(release, log)
        {
            log.write(Act::on_device(release.name(), &error.to_string()));
            release.error = Some(error.to_string());
        }
    }

    fn run(&self, release: &mut Release, log: &mut impl Log) -> Result<(), Error> {
        let mut helper = Helper::start(self.timeout)?;
        // A copy at risk is worth removing by itself. Any other is worth it only if all can go.
        if release.at_risk || check(&mut helper, release) && shut_down(&mut helper, release, log) {
            unmount(&mut helper, release, log);
        }
        if release.error.is_some() {
            return Ok(());
        }
        helper.finish()
    }
}

/// Returns whether the attempt went well.
fn take_in(release: &mut Release, index: usize, attempt: Attempt) -> bool {
    let is_fine = attempt.refusal.is_none() && attempt.error.is_none();
    release.steps[index].result = attempt.result;
    release.refusals.extend(attempt.refusal);
    release.error = attempt.error;
    is_fine
}

fn planned(release: &Release) -> Vec<usize> {
    let indexes = 0..release.steps.len();
    let planned = indexes.filter(|&index| release.steps[index].result == StepResult::Planned);
    planned.collect()
}

fn check(helper: &mut Helper, release: &mut Release) -> bool {
    planned(release).into_iter().all(|index| {
        let step = &release.steps[index].step;
        let attempt = Attempt::of(helper, &Request::Check(step.order.clone()), step);
        take_in(release, index, attempt)
    })
}

fn shut_down(helper: &mut Helper, release: &mut Release, log: &mut impl Log) -> bool {
    let mut checks = release.disk_checks.clone().into_iter();
    checks.all(|check| {
        let leads_to_it = |&index: &usize| {
            let step = &release.steps[index].step;
            step.filesystem == check.filesystem && !step.order.buried
        };
        // With no copy left, the filesystem has ended already.
        let first = planned(release).into_iter().find(leads_to_it);
        let Some(index) = first.filter(|_| check.shutdown) else {
            return true;
        };
        let step = &release.steps[index].step;
        let attempt = Attempt::of(helper, &Request::Shutdown(step.order.clone()), step);
        let is_down = take_in(release, index, attempt);
        if is_down {
            release.has_shut_down = true;
            let message = format!("shut down the XFS filesystem on {}", check.device);
            log.write(Act::on_device(release.name(), &message));
        }
        is_down
    })
}

fn unmount(helper: &mut Helper, release: &mut Release, log: &mut impl Log) {
    for index in planned(release) {
        if log.is_interrupted() {
            return release.refusals.push(Refusal::new(Reason::Interrupted));
        }
        let step = &release.steps[index].step;
        let attempt = Attempt::unmount(helper, step);
        log.write(attempt.act(release.name(), step));
        let may_go_on = take_in(release, index, attempt) || release.at_risk;
        if !may_go_on || release.error.is_some() {
            return;
        }
    }
}
