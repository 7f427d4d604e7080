//! Attaching each program to whichever of its hooks this kernel has.

use aya::Ebpf;
use aya::programs::{FEntry, FExit, KProbe, Program, RawTracePoint};
use rustc_hash::FxHashMap;

use super::btf::Btf;
use super::hooks::{Hook, Probe};
use super::{Error, ProbeStatus};

pub(super) fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P, Error>
where
    &'a mut P: TryFrom<&'a mut Program>,
{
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

/// All but the probe on device-mapper, which comes and goes with its module.
pub(super) fn all(object: &mut Ebpf) -> Result<Vec<ProbeStatus>, Error> {
    let hooks = Probe::ALL.into_iter().flat_map(Probe::hooks);
    let hooks = hooks.flat_map(|hook| hook.substitutes().iter().chain([hook]));
    let functions: Vec<_> = hooks.flat_map(Hook::functions).copied().collect();
    // One parsed BTF at a time: together they would set the agent's peak memory.
    let arguments = Btf::of_kernel()?.arguments_of(&functions);
    let btf = aya::Btf::from_sys_fs().map_err(|error| Error::refused("its own BTF", &error))?;
    let mut attacher = Attacher {
        object,
        btf,
        arguments,
        status: Vec::new(),
    };
    for probe in Probe::ALL
        .into_iter()
        .filter(|&probe| probe != Probe::DmRemove)
    {
        match attacher.each(probe, probe.hooks()) {
            Err(error) if probe == Probe::FlushCommand => return Err(error),
            _ => {}
        }
    }
    Ok(attacher.status)
}

struct Attacher<'a> {
    object: &'a mut Ebpf,
    btf: aya::Btf,
    arguments: FxHashMap<&'static str, usize>,
    status: Vec<ProbeStatus>,
}

impl Attacher<'_> {
    /// Stops at the first that fails, so that no start is recorded without its end.
    fn each(&mut self, probe: Probe, hooks: &[Hook]) -> Result<(), Error> {
        for hook in hooks {
            match self.one(hook) {
                Ok(symbol) => self.status.push(ProbeStatus {
                    probe,
                    symbol,
                    problem: None,
                }),
                Err(_) if !hook.substitutes().is_empty() => self.each(probe, hook.substitutes())?,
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
    fn one(&mut self, hook: &Hook) -> Result<&'static str, Error> {
        let choose = |name: &str| {
            let found = hook
                .functions()
                .iter()
                .find_map(|function| self.arguments.get_key_value(function));
            let (&function, arguments) =
                found.ok_or(Error::MissingHook(hook.functions().join(" or ")))?;
            let variant = if name.ends_with('_') {
                format!("{name}{arguments}")
            } else {
                name.to_owned()
            };
            Ok::<_, Error>((function, variant))
        };
        let (symbol, attached) = match *hook {
            Hook::Tracepoint {
                program: name,
                name: symbol,
            } => {
                let program: &mut RawTracePoint = program(self.object, name)?;
                (
                    symbol,
                    program
                        .load()
                        .and_then(|()| program.attach(symbol).map(drop)),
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
                return kprobe(self.object, program, function).map(|()| function);
            }
        };
        attached
            .map(|()| symbol)
            .map_err(|error| Error::refused(format!("a probe on {symbol}"), &error))
    }
}
