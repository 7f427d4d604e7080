//! Attaching each program to whichever of its hooks this kernel has.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use aya::Ebpf;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{FEntry, FExit, KProbe, Program, ProgramError, ProgramFd, RawTracePoint};
use aya_obj::generated::{bpf_cmd, bpf_prog_info};
use rustc_hash::FxHashMap;
use strum::VariantArray as _;

use super::btf::Btf;
use super::hooks::{Hook, Probe, Problem, choose};
use super::{Error, ProbeStatus};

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
    let name = hook.program();
    if let Some(tracepoint) = tracepoints.iter().find(|found| found.program == name) {
        // A call is missed only if every instance is skipped.
        let mut instances = tracepoint.instances.iter();
        return instances.try_fold(u64::MAX, |fewest, (program, _)| {
            Ok(fewest.min(recursion_misses(program)?))
        });
    }
    let variants = object
        .programs()
        .filter(|(variant, _)| variant.trim_end_matches(char::is_numeric) == name);
    // Only a loaded program has a descriptor.
    let loaded = variants.filter_map(|(_, program)| program.fd().ok());
    loaded.map(recursion_misses).sum()
}

/// aya keeps this member of `bpf_prog_info` private. A kernel that lacks it leaves it zero. See
/// `bpf_prog_get_info_by_fd` in
/// <https://github.com/torvalds/linux/blob/v6.12/kernel/bpf/syscall.c>.
fn recursion_misses(program: &ProgramFd) -> io::Result<u64> {
    /// The `info` member of `union bpf_attr`.
    #[repr(C)]
    struct Request {
        bpf_fd: RawFd,
        info_len: u32,
        info: u64,
    }

    // SAFETY: it is all integers, for which zero is a value.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    // No further than is needed: a kernel insists on zero in any bytes that it does not know.
    let length = offset_of!(bpf_prog_info, recursion_misses) + size_of::<u64>();
    let mut request = Request {
        bpf_fd: program.as_fd().as_raw_fd(),
        info_len: length.try_into().map_err(io::Error::other)?,
        info: (&raw mut info).expose_provenance() as u64,
    };
    let (command, size) = (
        bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as libc::c_long,
        size_of_val(&request),
    );
    // SAFETY: the kernel writes only to `request` and `info`, within the sizes that it is given.
    // Every length in `info` is zero, so it follows none of the pointers there.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut request, size) } {
        0 => Ok(info.recursion_misses),
        _ => Err(io::Error::last_os_error()),
    }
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

pub(super) fn kprobe(object: &mut Ebpf, name: &str, function: &str) -> Result<(), Error> {
    let kprobe: &mut KProbe = program(object, name)?;
    // Drops the link to a module that has gone; the first time, there is nothing to unload.
    let _ = kprobe.unload();
    let attached = kprobe.load().and_then(|()| kprobe.attach(function, 0));
    attached
        .map(drop)
        .map_err(|error| Error::refused(format!("a kprobe on {function}"), &error))
}

/// How many arguments each function that may be hooked takes in this kernel.
pub(super) fn arguments(btf: &Btf) -> FxHashMap<&'static str, usize> {
    let hooks = Probe::VARIANTS.iter().copied().flat_map(Probe::hooks);
    let hooks = hooks.flat_map(|hook| hook.substitutes().iter().chain([hook]));
    let functions: Vec<_> = hooks
        .flat_map(Hook::functions)
        .map(|&(name, _)| name)
        .collect();
    btf.arguments_of(&functions)
}

/// All but the probe on device-mapper, which comes and goes with its module. Returns the status of
/// each hook, and the attached tracepoints, which must be kept.
pub(super) fn all(
    object: &mut Ebpf,
    arguments: FxHashMap<&'static str, usize>,
) -> Result<(Vec<ProbeStatus>, Vec<Tracepoint>), Error> {
    let btf = aya::Btf::from_sys_fs().map_err(|error| Error::refused("its own BTF", &error))?;
    let mut attacher = Attacher {
        object,
        btf,
        arguments,
        status: Vec::new(),
        tracepoints: Vec::new(),
    };
    for probe in Probe::VARIANTS
        .iter()
        .copied()
        .filter(|&probe| probe != Probe::DmRemove)
    {
        match attacher.each(probe, probe.hooks()) {
            Err(Problem::Kernel(error)) if probe == Probe::FlushCommand => return Err(error),
            // Any other probe's problem is in its status. Tracepoints have no other kind.
            _ => {}
        }
    }
    Ok((attacher.status, attacher.tracepoints))
}

struct Attacher<'a> {
    object: &'a mut Ebpf,
    btf: aya::Btf,
    arguments: FxHashMap<&'static str, usize>,
    status: Vec<ProbeStatus>,
    tracepoints: Vec<Tracepoint>,
}

impl Attacher<'_> {
    /// Stops at the first that fails, so that no start is recorded without its end.
    fn each(&mut self, probe: Probe, hooks: &[Hook]) -> Result<(), Problem> {
        for hook in hooks {
            match self.one(hook) {
                Ok(symbol) => self.status.push(ProbeStatus {
                    probe,
                    symbol,
                    problem: None,
                }),
                Err(error) if !hook.substitutes().is_empty() => {
                    tracing::debug!(%error, hook = hook.symbol(), "attaching its substitutes");
                    self.each(probe, hook.substitutes())?;
                }
                Err(error) => {
                    self.status.push(ProbeStatus {
                        probe,
                        symbol: hook.symbol(),
                        problem: Some(error.to_string()),
                    });
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Returns the symbol that it is attached to.
    fn one(&mut self, hook: &Hook) -> Result<&'static str, Problem> {
        let choose = |name| choose(name, hook.functions(), &self.arguments);
        let (symbol, attached) = match *hook {
            Hook::Tracepoint {
                program: name,
                name: symbol,
            } => {
                let program: &mut RawTracePoint = program(self.object, name)?;
                let attached = Tracepoint::attach(program, name, symbol);
                (
                    symbol,
                    attached.map(|attached| self.tracepoints.push(attached)),
                )
            }
            Hook::Entry { program: name, .. } => {
                let (symbol, name) = choose(name)?;
                let program: &mut FEntry = program(self.object, &name)?;
                (
                    symbol,
                    program
                        .load(symbol, &self.btf)
                        .and_then(|()| program.attach().map(drop)),
                )
            }
            Hook::Exit { program: name, .. } => {
                let (symbol, name) = choose(name)?;
                let program: &mut FExit = program(self.object, &name)?;

                (
                    symbol,
                    program
                        .load(symbol, &self.btf)
                        .and_then(|()| program.attach().map(drop)),
                )
            }
            Hook::Kprobe { program, function } => {
                kprobe(self.object, program, function)?;
                return Ok(function);
            }
        };
        attached
            .map(|()| symbol)
            .map_err(|error| Error::refused(format!("a probe on {symbol}"), &error).into())
    }
}
