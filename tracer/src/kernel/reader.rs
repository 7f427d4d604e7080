//! The real [`Memory`]: an eBPF program that is run on request and never attached or pinned.

use std::cell::Cell;
use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::{self, NonNull};

use aya::maps::MapData;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use tracer_ebpf::reader::{BATCH, CURRENT_TASK, FAULT, FOLLOW, GATHER, PROCESSOR, SLOT, Window};

use super::memory::Processor;
use super::{Address, Error, ListChanged, Memory, Refused, syscall};

static OBJECT: &[u8] = super::embedded!("reader.o");
const PROGRAM: &str = "read_memory";
const WHAT: &str = "the memory reader";

pub struct Reader {
    program: OwnedFd,
    per_cpu: MapData,
    window: NonNull<Window>,
    /// Set while slices of the window are lent out.
    busy: Cell<bool>,
}

// SAFETY: the mapping belongs to this value alone, and to no thread in particular.
unsafe impl Send for Reader {}

/// aya's own loader begins by parsing all of the kernel's BTF, which this program has no use for.
/// That would take longer than the rest of a `why`.
fn load() -> Result<(OwnedFd, HashMap<String, MapData>), Box<dyn std::error::Error>> {
    let mut object = aya_obj::Object::parse(OBJECT)?;
    let mut maps = HashMap::new();
    let definitions = std::mem::take(&mut object.maps);
    for (name, definition) in &definitions {
        maps.insert(
            name.clone(),
            MapData::create(definition.clone(), name, None)?,
        );
    }
    let sections = object.functions.keys().map(|key| key.0).collect();
    let fd = |name| maps[name].fd().as_fd().as_raw_fd();
    let places = (definitions.iter()).map(|(name, map)| (name.as_str(), fd(name), map));
    object.relocate_maps(places, &sections)?;
    object.relocate_calls(&sections)?;
    let code = &object.functions[&object.programs[PROGRAM].function_key()].instructions;
    let program = syscall::load_raw_tracepoint(PROGRAM, code, &object.license)?;
    Ok((program, maps))
}

impl Reader {
    pub fn load() -> Result<Self, Error> {
        let (program, mut maps) = load().map_err(|error| Error::refused(WHAT, &*error))?;
        let [map, per_cpu] = ["WINDOW", "PER_CPU"]
            .map(|name| maps.remove(name).expect("the embedded object has this map"));
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let length = size_of::<Window>();
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other memory.
        let window = unsafe {
            mmap(
                ptr::null_mut(),
                length,
                access,
                MapFlags::SHARED,
                map.fd().as_fd(),
                0,
            )
        }
        .map_err(|error| Error::refused(WHAT, &error))?;
        let window = NonNull::new(window.cast()).expect("mmap never succeeds with null");
        Ok(Self {
            program,
            per_cpu,
            window,
            busy: Cell::new(false),
        })
    }

    /// Writes `addresses` to the window, runs the program, and lends the window to `answer`.
    fn run<T>(
        &self,
        addresses: &[Address],
        request: [u64; 4],
        answer: impl FnOnce(&Window) -> T,
    ) -> Option<T> {
        assert!(
            !self.busy.replace(true),
            "memory was read from within a read"
        );
        // SAFETY: the mapping is a live `Window`, the program is not running, and `busy` shows
        // that no other reference exists. This one ends before the program runs.
        let request_slots = unsafe { &mut (*self.window.as_ptr()).addresses };
        for (slot, address) in request_slots.iter_mut().zip(addresses) {
            *slot = address.0;
        }
        let result = syscall::run(self.program.as_fd(), &request)
            .inspect_err(|error| tracing::debug!(%error, "cannot run the memory reader"))
            .ok();
        // SAFETY: as above; the program has returned, and runs only from this function.
        let value = result.map(|()| answer(unsafe { self.window.as_ref() }));
        self.busy.set(false);
        value
    }
}

impl Memory for Reader {
    fn gather(
        &self,
        addresses: &[Address],
        length: usize,
        each: &mut dyn FnMut(Option<&[u8]>),
    ) -> Result<(), Refused> {
        assert!(addresses.len() <= BATCH && (1..=SLOT).contains(&length));
        let request = [GATHER, addresses.len() as u64, length as u64, 0];
        let ran = self.run(addresses, request, |window| {
            for (error, slot) in window
                .errors
                .iter()
                .zip(&window.slots)
                .take(addresses.len())
            {
                each((*error == 0).then(|| &slot[..length]));
            }
        });
        ran.ok_or(Refused)
    }

    fn follow(
        &self,
        start: Address,
        offset: u32,
        stop: Address,
        nodes: &mut Vec<Address>,
    ) -> Result<(), ListChanged> {
        let request = [FOLLOW, start.0, offset.into(), stop.0];
        let whole = self.run(&[], request, |window| {
            let result = window.result;
            let listed = window.addresses.iter().take((result & !FAULT) as usize);
            nodes.extend(listed.map(|&node| Address(node)));
            result & FAULT == 0
        });
        if whole == Some(true) {
            Ok(())
        } else {
            Err(ListChanged)
        }
    }

    fn current_task(&self) -> Option<Address> {
        self.run(&[], [CURRENT_TASK, 0, 0, 0], |window| {
            Address(window.addresses[0])
        })
    }

    fn processor(&self) -> Option<Processor> {
        let [number, value, jiffies, ..] =
            self.run(&[], [PROCESSOR, 0, 0, 0], |it| it.addresses)?;
        Some(Processor {
            number: number.try_into().ok()?,
            map: self.per_cpu.fd().as_fd().as_raw_fd(),
            value: Address(value),
            jiffies,
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `load`, and no reference into it outlives `run`.
        let _ = unsafe { munmap(self.window.as_ptr().cast(), size_of::<Window>()) };
    }
}
