//! Whether each probe attaches.

use strum::VariantArray as _;
use tracer_model::text::some_of;

use super::{Checklist, Grade};
use crate::collect::Collector;
use crate::kernel::{self, Probe, Probes};

pub(super) fn check(list: &mut Checklist, collector: &Collector) {
    let probes = match Probes::attach(&collector.kernel.layout, kernel::Options::default()) {
        Ok(probes) => probes,
        Err(error) => {
            return list.add(
                Grade::Unusable,
                "probes",
                format_args!("{error}. The agent cannot run; `why` and `check` work"),
            );
        }
    };
    for &probe in Probe::VARIANTS {
        let hooks = || probes.status().iter().filter(|hook| hook.probe == probe);
        let subject = format!("probe {}", probe.into_str());
        match hooks().find_map(|hook| hook.problem.as_deref()) {
            None => list.add(
                Grade::Ok,
                &subject,
                some_of(hooks().map(|hook| hook.symbol), 4),
            ),
            Some(kernel::DM_NOT_LOADED) => {
                list.add(Grade::Note, &subject, "attaches once dm_mod is loaded");
            }
            Some(problem) => list.add(
                Grade::Degraded,
                &subject,
                format_args!("{problem}. Unseen without it: {}", probe.purpose()),
            ),
        }
    }
}
