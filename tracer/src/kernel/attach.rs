//! Attaching each program to whichever of its hooks this kernel has.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use aya::Ebpf;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{FEntry, FExit, KProbe, Program, ProgramError, ProgramFd, RawTracePoint};
use strum::VariantArray as _;

use super::btf::Btf;
use super::error::innermost;
use super::hooks::{Hook, Place, Probe, Prototypes};
use super::layout::groups::Groups;
use super::privileges::{self, CapabilitySet};
use super::syscall::recursion_misses;
use super::{Error, Mechanism, ProbeStatus, Problem};

/// How many instances of a tracepoint's program are attached.
///
/// The kernel skips a program that is already running on the same CPU, also if that run is another
/// task's and was preempted. Tracepoints can be preempted on newer kernels, and the wake-up that a
/// record causes invites it. A preempted task blocks only one instance, so an event is missed only
/// while this many are preempted on one CPU, each in another instance. See `__bpf_trace_run` in
/// <https://github.com/torvalds/linux/blob/v6.12/kernel/trace/bpf_trace.c>.
const INSTANCES: usize = 4;

/// The instances of one program on a tracepoint. Dropping this detaches them.
pub(super) struct Tracepoint {
    program: &'static str,
    instances: Vec<(ProgramFd, RawTracePointLink)>,
}

impl Tracepoint {
    /// Loads the program again for each instance: the kernel's guard belongs to a loaded program.
    fn attach(
        program: &mut RawTracePoint,
        name: &'static str,
        symbol: &str,
    ) -> Result<Self, ProgramError> {
        let mut instances = Vec::new();
        for _ in 0..INSTANCES {
            program.load()?;
            let link = program.attach(symbol)?;
            instances.push((program.fd()?.try_clone()?, program.take_link(link)?));
            program.unload()?;
        }
        Ok(Self {
            program: name,
            instances,
        })
    }
}

/// At most how many calls of `hook` the kernel has run no program for.
pub(super) fn skipped(object: &Ebpf, tracepoints: &[Tracepoint], hook: &Hook) -> io::Result<u64> {
    let name = hook.program;
    if let Some(tracepoint) = tracepoints.iter().find(|found| found.program == name) {
        // A call is missed only if every instance is skipped.
        let mut instances = tracepoint.instances.iter();
        return instances.try_fold(u64::MAX, |fewest, (program, _)| {
            Ok(fewest.min(recursion_misses(program.as_fd())?))
        });
    }
    let variants = object
        .programs()
        .filter(|(variant, _)| variant.starts_with(name));
    // Only a loaded program has a descriptor.
    let loaded = variants.filter_map(|(_, program)| program.fd().ok());
    loaded
        .map(|program| recursion_misses(program.as_fd()))
        .sum()
}

pub(super) fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P, Error>
where
    &'a mut P: TryFrom<&'a mut Program>,
{
    // A program of another type is as good as missing.
    let found = object
        .program_mut(name)
        .and_then(|program| program.try_into().ok());
    found.ok_or_else(|| Error::MissingHook(format!("that fits the program {name}")))
}

pub(super) fn kprobe(object: &mut Ebpf, name: &str, function: &str) -> Result<(), Problem> {
    let kprobe: &mut KProbe = program(object, name)?;
    // Drops the link to a module that has gone; the first time, there is nothing to unload.
    let _ = kprobe.unload();
    let attached = kprobe.load().and_then(|()| kprobe.attach(function, 0));
    let Err(error) = attached else {
        return Ok(());
    };
    let _ = kprobe.unload();
    // Debian's and Ubuntu's kernels ask for more than the `CAP_PERFMON` that others do.
    let is_denied = matches!(errno(&error), Some(libc::EACCES | libc::EPERM));
    Err(
        if is_denied && privileges::missing(CapabilitySet::SYS_ADMIN).is_some() {
            Problem::KprobesNotPermitted
        } else if !Path::new("/sys/bus/event_source/devices/kprobe").exists() {
            Problem::NoKprobes
        } else {
            Error::refused(format!("a kprobe on {function}"), &error).into()
        },
    )
}

fn errno(error: &ProgramError) -> Option<i32> {
    innermost(error).downcast_ref::<io::Error>()?.raw_os_error()
}

pub(super) fn prototypes(btf: &Btf) -> Prototypes {
    let hooks = Probe::VARIANTS.iter().copied().flat_map(Probe::all_hooks);
    let functions = hooks.flat_map(|hook| hook.functions);
    let functions: Vec<_> = functions.map(|&(name, _)| name).collect();
    btf.with_module("dm_mod").prototypes(&functions)
}

/// All but the probe on device-mapper, which comes and goes with its module. Returns the status of
/// each hook, and the attached tracepoints, which must be kept.
pub(super) fn all(
    object: &mut Ebpf,
    prototypes: &Prototypes,
    groups: &Groups,
) -> Result<(Vec<ProbeStatus>, Vec<Tracepoint>), Error> {
    let btf = aya::Btf::from_sys_fs().map_err(|error| Error::refused("its own BTF", &error))?;
    let mut attacher = Attacher {
        object,
        btf,
        prototypes,
        status: Vec::new(),
        tracepoints: Vec::new(),
    };
    for &probe in Probe::VARIANTS {
        if let Some(member) = probe.missing_member(groups) {
            let problem = Err(Problem::Layout(member));
            attacher
                .status
                .push(ProbeStatus::new(probe, &probe.hooks()[0], problem));
        } else if probe != Probe::DmRemove {
            attacher.each(probe, probe.hooks());
        }
    }
    Ok((attacher.status, attacher.tracepoints))
}

struct Attacher<'a> {
    object: &'a mut Ebpf,
    btf: aya::Btf,
    prototypes: &'a Prototypes,
    status: Vec<ProbeStatus>,
    tracepoints: Vec<Tracepoint>,
}

impl Attacher<'_> {
    /// Stops at the first that fails, so that no start is recorded without its end. Returns whether
    /// none did.
    fn each(&mut self, probe: Probe, hooks: &[Hook]) -> bool {
        hooks.iter().all(|hook| match self.one(hook) {
            Err(problem) if !hook.substitutes.is_empty() && !problem.is_expected() => {
                tracing::debug!(%problem, hook = hook.symbol(), "attaching its substitutes");
                self.each(probe, hook.substitutes)
            }
            result => {
                let is_attached = result.is_ok();
                self.status.push(ProbeStatus::new(probe, hook, result));
                is_attached
            }
        })
    }

    /// Returns the symbol that it is attached to, and how.
    fn one(&mut self, hook: &Hook) -> Result<(&'static str, Mechanism), Problem> {
        let refused = |symbol, error: ProgramError| {
            Problem::from(Error::refused(format!("a probe on {symbol}"), &error))
        };
        if hook.place == Place::Tracepoint {
            let (name, symbol) = (hook.program, hook.symbol());
            let attached = Tracepoint::attach(program(self.object, name)?, name, symbol);
            self.tracepoints
                .push(attached.map_err(|error| refused(symbol, error))?);
            return Ok((symbol, Mechanism::Tracepoint));
        }
        let (symbol, name) = hook.choose(self.prototypes)?;
        let Err(error) = self.trampoline(hook.place, &name, symbol)? else {
            return Ok((symbol, Mechanism::Fentry));
        };
        // The kernel's own `ENOTSUPP`, which has no name outside it, is 524.
        let is_unsupported = matches!(errno(&error), Some(524 | libc::EOPNOTSUPP));
        if !is_unsupported && !hook.substitutes.is_empty() {
            return Err(refused(symbol, error));
        }
        tracing::debug!(%error, symbol, "attaching kprobes instead");
        match self.kprobes(hook, symbol) {
            Ok(()) => Ok((symbol, Mechanism::Kprobe)),
            Err(problem) if is_unsupported => Err(problem),
            Err(_) => Err(refused(symbol, error)),
        }
    }

    fn trampoline(
        &mut self,
        place: Place,
        name: &str,
        symbol: &str,
    ) -> Result<Result<(), ProgramError>, Error> {
        macro_rules! attach {
            ($kind:ty) => {{
                let program: &mut $kind = program(self.object, name)?;
                let attached = program
                    .load(symbol, &self.btf)
                    .and_then(|()| program.attach());
                // It may not even have been loaded.
                attached.map(drop).inspect_err(|_| drop(program.unload()))
            }};
        }
        Ok(if place == Place::Entry {
            attach!(FEntry)
        } else {
            attach!(FExit)
        })
    }

    fn kprobes(&mut self, hook: &Hook, symbol: &str) -> Result<(), Problem> {
        if hook.place == Place::Exit {
            kprobe(self.object, &format!("{}_kretprobe", hook.program), symbol)?;
        }
        kprobe(self.object, &format!("{}_kprobe", hook.program), symbol)
    }
}
