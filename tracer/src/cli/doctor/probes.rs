//! Whether each probe attaches, and whether its hooks fire.

use strum::VariantArray as _;
use tracer_ebpf::hook::HookId;
use tracer_model::text::some_of;

use super::exercise::{self, Exercise};
use super::{Checklist, Grade};
use crate::collect::Collector;
use crate::kernel::{self, Mechanism, Probe, ProbeStatus, Probes, Problem};

pub(super) fn check(list: &mut Checklist, collector: &Collector) {
    let options = kernel::Options {
        proving: true,
        ..kernel::Options::default()
    };
    let probes = match Probes::attach(&collector.kernel, options) {
        Ok(probes) => probes,
        Err(error) => {
            return list.add(
                Grade::Unusable,
                "probes",
                format_args!("{error}. The agent cannot run; `why` and `check` work"),
            );
        }
    };
    let exercises = exercise::all();
    for &probe in Probe::VARIANTS {
        let hooks = probes.status().iter().filter(|hook| hook.probe == probe);
        let hooks: Vec<_> = hooks.collect();
        let (grade, finding) = judge(probe, &hooks, &exercises, |hook| probes.has_fired(hook));
        list.add(grade, &format!("probe {}", probe.into_str()), finding);
    }
}

fn judge(
    probe: Probe,
    hooks: &[&ProbeStatus],
    exercises: &[Exercise],
    has_fired: impl Fn(HookId) -> bool,
) -> (Grade, String) {
    match hooks.iter().find_map(|hook| hook.problem()) {
        Some(Problem::DmNotLoaded) => {
            return (Grade::Note, "attaches once dm_mod is loaded".into());
        }
        Some(problem) => {
            let grade = if problem.is_expected() {
                Grade::Note
            } else {
                Grade::Degraded
            };
            return (grade, format!("{problem}. {}", probe.cost()));
        }
        None => {}
    }
    let outcome = |hook: &ProbeStatus| {
        let exercise = exercises.iter().find(|it| it.hooks.contains(&hook.hook));
        exercise.map(|exercise| &exercise.outcome)
    };
    let (fired, quiet): (Vec<&ProbeStatus>, Vec<_>) =
        hooks.iter().partition(|it| has_fired(it.hook));
    let (silent, untried): (Vec<_>, Vec<_>) = quiet
        .into_iter()
        .partition(|hook| outcome(hook).is_some_and(Result::is_ok));
    if !silent.is_empty() {
        let finding = format!(
            "{} attached and did not fire, as when the compiler has inlined a function. \
             Report this kernel's version. Unseen without it: {}",
            symbols(&silent),
            probe.purpose()
        );
        return (Grade::Degraded, finding);
    }
    let mut parts =
        Vec::from_iter((!fired.is_empty()).then(|| format!("{} fired", symbols(&fired))));
    if !untried.is_empty() {
        let obstacle = untried
            .iter()
            .find_map(|hook| outcome(hook)?.as_ref().err());
        let why = obstacle.map_or("cannot be tried safely".into(), |it| {
            format!("not tried: {it}")
        });
        parts.push(format!("{} attached, and {why}", symbols(&untried)));
    }
    let is_fallback = |hook: &&ProbeStatus| hook.attached == Ok(Mechanism::Kprobe);
    if probe != Probe::DmRemove && hooks.iter().any(is_fallback) {
        parts.push("by kprobes, since fentry cannot attach".into());
    }
    (Grade::Ok, parts.join("; "))
}

fn symbols(hooks: &[&ProbeStatus]) -> String {
    let mut symbols: Vec<_> = hooks.iter().map(|hook| hook.symbol).collect();
    symbols.dedup();
    some_of(symbols, 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(outcome: Result<(), String>, has_fired: bool) -> (Grade, String) {
        let hook = ProbeStatus {
            probe: Probe::Release,
            hook: HookId::Released,
            symbol: "f",
            attached: Ok(Mechanism::Fentry),
        };
        let hooks = &[HookId::Released];
        judge(
            Probe::Release,
            &[&hook],
            &[Exercise { hooks, outcome }],
            |_| has_fired,
        )
    }

    #[test]
    fn only_a_hook_that_was_exercised_and_stayed_silent_is_a_fault() {
        assert_eq!(judged(Ok(()), true), (Grade::Ok, "f fired".into()));
        assert_eq!(
            judged(Err("no right".into()), false),
            (Grade::Ok, "f attached, and not tried: no right".into())
        );
        let (grade, finding) = judged(Ok(()), false);
        assert_eq!(grade, Grade::Degraded);
        assert!(
            finding.starts_with("f attached and did not fire"),
            "{finding}"
        );
    }
}
