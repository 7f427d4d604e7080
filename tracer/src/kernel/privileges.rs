//! What this process is allowed to do. Capabilities belong to a thread, so each of the agent's
//! gives up those that it does not need.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Resource, Rlimit, setrlimit};
pub use rustix::thread::CapabilitySet;

use rustix::thread::{CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

use super::Error;

/// To follow `/proc/1/root`, and read the runtimes' files behind it.
pub const TO_READ_FILES: CapabilitySet =
    CapabilitySet::SYS_PTRACE.union(CapabilitySet::DAC_READ_SEARCH);
/// For root to keep its files in a directory that another user owns.
pub const TO_WRITE_FILES: CapabilitySet = CapabilitySet::DAC_OVERRIDE
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER);
const TO_LOAD_PROGRAMS: CapabilitySet = CapabilitySet::BPF.union(CapabilitySet::PERFMON);

/// Whether a thread has `CAP_SYS_ADMIN` set aside.
static HAS_RESERVE: AtomicBool = AtomicBool::new(false);

/// What tracing takes. `CAP_SYS_ADMIN` stands in for the two that older runtimes cannot give.
pub fn to_trace() -> CapabilitySet {
    let programs = missing(TO_LOAD_PROGRAMS).map_or(TO_LOAD_PROGRAMS, |_| CapabilitySet::SYS_ADMIN);
    programs | TO_READ_FILES | TO_WRITE_FILES
}

/// This thread, and those that it starts, lose all others for good.
pub fn keep_only(wanted: CapabilitySet) {
    reduce(wanted, wanted);
}

/// For the thread that traces. It keeps `CAP_SYS_ADMIN` for [`with_sys_admin`] alone.
pub fn keep_for_tracing() {
    let wanted = to_trace();
    reduce(wanted, wanted | CapabilitySet::SYS_ADMIN);
    HAS_RESERVE.store(true, Ordering::Relaxed);
}

/// For a thread that needs none, in any command.
pub fn drop_all() {
    let none = CapabilitySet::empty();
    // There is no log to tell yet.
    let _ = set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    );
}

fn reduce(effective: CapabilitySet, permitted: CapabilitySet) {
    // Root would get them all back by running a program.
    let reduced = set_no_new_privs(true).and_then(|()| {
        let held = capabilities(None)?;
        let sets = CapabilitySets {
            effective: held.effective & effective,
            permitted: held.permitted & permitted,
            inheritable: held.inheritable & effective,
        };
        set_capabilities(None, sets)
    });
    if let Err(error) = reduced {
        tracing::warn!(
            event = "capabilities_kept",
            "cannot drop the capabilities that are not needed: {error}"
        );
    }
}

/// For what device-mapper needs at any time: new kprobes when its module is loaded, and on kernels
/// without module BTF, an ioctl for a map's paths.
pub(super) fn with_sys_admin<T>(work: impl FnOnce() -> T) -> T {
    let has_reserve = HAS_RESERVE.load(Ordering::Relaxed);
    let Some(held) = has_reserve.then(|| capabilities(None).ok()).flatten() else {
        return work();
    };
    // Whatever fails for the lack of it says so itself, and taking a capability away cannot fail.
    let _ = set_capabilities(
        None,
        CapabilitySets {
            effective: held.permitted,
            ..held
        },
    );
    let result = work();
    let _ = set_capabilities(None, held);
    result
}

/// Those of `wanted` that this process lacks, by name, or `None` if it has them all.
pub fn missing(wanted: CapabilitySet) -> Option<String> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |c| c.effective);
    let names: Vec<_> = (wanted - held)
        .iter_names()
        .map(|(name, _)| format!("CAP_{name}"))
        .collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// Checks for the right to load tracing programs, and makes room for their maps.
pub(super) fn prepare() -> Result<(), Error> {
    if missing(CapabilitySet::SYS_ADMIN).is_some()
        && let Some(missing) = missing(TO_LOAD_PROGRAMS)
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
    // A pod has no securityfs of its own.
    ["", "/proc/1/root"].iter().any(|root| {
        std::fs::read_to_string(format!("{root}/sys/kernel/security/lockdown"))
            .is_ok_and(|modes| modes.contains("[confidentiality]"))
    })
}
