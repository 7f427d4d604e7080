//! What this process is allowed to do.

use rustix::process::{Resource, Rlimit, setrlimit};
pub use rustix::thread::CapabilitySet;

use super::Error;

/// Those of `wanted` that this process lacks, by name, or `None` if it has them all.
pub fn missing(wanted: CapabilitySet) -> Option<String> {
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |c| c.effective);
    let names: Vec<_> = (wanted - held)
        .iter_names()
        .map(|(name, _)| format!("CAP_{name}"))
        .collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// Checks for the right to load tracing programs, and makes room for their maps.
pub(super) fn prepare() -> Result<(), Error> {
    if missing(CapabilitySet::SYS_ADMIN).is_some()
        && let Some(missing) = missing(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        return Err(Error::Privileges { missing });
    }
    // Only kernels before 5.11 charge maps to this limit. Where it matters, loading says so.
    let _ = setrlimit(
        Resource::Memlock,
        Rlimit {
            current: None,
            maximum: None,
        },
    );
    Ok(())
}

/// Whether lockdown forbids eBPF to read kernel memory.
pub(super) fn locked_down() -> bool {
    std::fs::read_to_string("/sys/kernel/security/lockdown")
        .is_ok_and(|modes| modes.contains("[confidentiality]"))
}
