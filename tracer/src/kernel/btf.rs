//! Member offsets and function prototypes from the kernel's BTF.
//!
//! aya keeps members private, and the crates that expose them build an object for each of some
//! 150,000 types. This keeps the raw bytes and an index, which is what lets a lone `why` be quick.
//!
//! The format, with `BTF_MAGIC`, each `BTF_KIND_*`, `btf_header`, `btf_type` and `btf_member`, is in
//! <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/btf.h>.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use rustc_hash::FxHashMap;

use super::Error;
use super::layout::Types;
use tracer_model::until_nul;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u16 = 0xeb9f;
/// The most types that one look-up visits. Only a cycle, which is damage, needs more.
const MAX_STEPS: u32 = 256;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNC: u32 = 12;
/// typedef, volatile, const, restrict and type tag: other names for the type that they refer to.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];

/// The types of the kernel, followed by those of at most one module.
#[derive(Clone, Default)]
pub struct Btf {
    parts: Vec<Rc<Part>>,
}

struct Part {
    /// By name.
    structs: FxHashMap<Bytes, u32>,
    types: Bytes,
    strings: Bytes,
    starts: Vec<u32>,
}

struct Type<'a> {
    name: u32,
    kind: u32,
    count: usize,
    size_or_target: u32,
    rest: &'a [u8],
}

impl<'a> Type<'a> {
    /// `None` if it is cut short or of an unknown kind, which [`Btf::extended`] reports.
    fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let name = bytes.try_get_u32_ne().ok()?;
        let info = bytes.try_get_u32_ne().ok()?;
        let size_or_target = bytes.try_get_u32_ne().ok()?;
        let (kind, count) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
        // What follows a type of each kind: see `btf_type_size` in
        // <https://github.com/torvalds/linux/blob/v6.12/tools/lib/bpf/btf.c>.
        let length = match kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * count,
            4 | 5 | 15 | 19 => 12 * count,
            _ => return None,
        };
        Some(Self {
            name,
            kind,
            count,
            size_or_target,
            rest: bytes.get(..length)?,
        })
    }
}

impl Btf {
    pub fn of_kernel() -> Result<Self, Error> {
        let bytes = std::fs::read(VMLINUX).map_err(|cause| Error::NoBtf {
            path: VMLINUX,
            cause,
        })?;
        Self::default().extended(&bytes.into())
    }

    /// With a module's types, if it has any: 5.10 gives none, and nor does what is built in.
    #[must_use]
    pub fn with_module(&self, module: &str) -> Self {
        let bytes = std::fs::read(format!("/sys/kernel/btf/{module}"))
            .inspect_err(|error| tracing::debug!(%error, module, "cannot read a module's BTF"))
            .ok();
        let extended = bytes.and_then(|bytes| {
            self.clone()
                .extended(&bytes.into())
                .inspect_err(|error| tracing::debug!(%error, module, "cannot use a module's BTF"))
                .ok()
        });
        extended.unwrap_or_else(|| self.clone())
    }

    /// With the types in `bytes`, whose ids and strings carry on where the present ones end.
    pub fn extended(mut self, bytes: &Bytes) -> Result<Self, Error> {
        let (types, strings) = sections(bytes).ok_or(Error::BadBtf("its header is damaged"))?;
        let first_id = 1 + self
            .parts
            .iter()
            .map(|part| part.starts.len())
            .sum::<usize>();
        let (mut starts, mut structs, mut start) = (Vec::new(), Vec::new(), 0);
        while start < types.len() {
            let found = Type::decode(&types[start..])
                .ok_or(Error::BadBtf("a type is cut short or of an unknown kind"))?;
            let too_large = |_| Error::BadBtf("it is too large");
            if found.kind == STRUCT && found.name != 0 {
                structs.push((
                    found.name,
                    u32::try_from(first_id + starts.len()).map_err(too_large)?,
                ));
            }
            starts.push(u32::try_from(start).map_err(too_large)?);
            start += 12 + found.rest.len();
        }
        let own_from = self
            .parts
            .iter()
            .map(|part| part.strings.len())
            .sum::<usize>();
        let named = structs.into_iter().rev().filter_map(|(name, id)| {
            let own = (name as usize)
                .checked_sub(own_from)
                .and_then(|start| strings.get(start..));
            let (strings, name) = own
                .map(|rest| (&strings, until_nul(rest)))
                .or_else(|| self.string(name))?;
            Some((strings.slice_ref(name), id))
        });
        // Of two with one name, the first wins.
        let structs = named.collect();
        self.parts.push(Rc::new(Part {
            structs,
            types,
            strings,
            starts,
        }));
        Ok(self)
    }

    /// How many arguments each of these functions takes, if the kernel has it.
    pub fn arguments_of<'a>(&self, functions: &[&'a str]) -> FxHashMap<&'a str, usize> {
        let all = (1..)
            .map_while(|id| self.get(id))
            .filter(|found| found.kind == FUNC);
        let mut counts = FxHashMap::default();
        for function in all {
            let name = self.string(function.name).map(|(_, name)| name);
            let wanted = functions
                .iter()
                .find(|wanted| Some(wanted.as_bytes()) == name);
            if let Some((name, prototype)) = wanted.zip(self.get(function.size_or_target)) {
                counts.entry(*name).or_insert(prototype.count);
            }
        }
        counts
    }

    fn string(&self, offset: u32) -> Option<(&Bytes, &[u8])> {
        let mut offset = offset as usize;
        for strings in self.parts.iter().map(|part| &part.strings) {
            if offset < strings.len() {
                return Some((strings, until_nul(&strings[offset..])));
            }
            offset -= strings.len();
        }
        None
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        self.string(offset)
            .is_some_and(|(_, found)| found == name.as_bytes())
    }

    fn get(&self, id: u32) -> Option<Type<'_>> {
        let mut index = (id as usize).checked_sub(1)?;
        for part in &self.parts {
            if let Some(&start) = part.starts.get(index) {
                return Type::decode(&part.types[start as usize..]);
            }
            index -= part.starts.len();
        }
        None
    }

    /// The byte offset and type of a member, also one inside a nameless struct or union.
    fn member(&self, id: u32, name: &str, steps: &mut u32) -> Option<(u32, u32)> {
        *steps += 1;
        let outer = self.get(id).filter(|_| *steps < MAX_STEPS)?;
        if ALIASES.contains(&outer.kind) {
            return self.member(outer.size_or_target, name, steps);
        }
        if ![STRUCT, UNION].contains(&outer.kind) {
            return None;
        }
        outer.rest.chunks_exact(12).find_map(|mut member| {
            let (member_name, member_type) = (member.get_u32_ne(), member.get_u32_ne());
            // The top byte is the width of a bit field.
            let offset = (member.get_u32_ne() & 0xff_ffff) / 8;
            if member_name == 0 {
                let (inner, found) = self.member(member_type, name, steps)?;
                Some((offset + inner, found))
            } else {
                self.is_named(member_name, name)
                    .then_some((offset, member_type))
            }
        })
    }
}

impl Types for Btf {
    fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let name = names.next()?.as_bytes();
        let outermost = *self.parts.iter().find_map(|part| part.structs.get(name))?;
        let (offset, _) = names.try_fold((0, outermost), |(offset, id), name| {
            let (inner, found) = self.member(id, name, &mut 0)?;
            Some((offset + inner, found))
        })?;
        Some(offset)
    }
}

fn sections(bytes: &Bytes) -> Option<(Bytes, Bytes)> {
    let mut header = bytes.get(..24)?;
    if header.get_u16_ne() != MAGIC {
        return None;
    }
    header.advance(2);
    let header_length = header.get_u32_ne() as usize;
    let mut section = || {
        let start = header_length + header.get_u32_ne() as usize;
        let end = start + header.get_u32_ne() as usize;
        (end <= bytes.len()).then(|| bytes.slice(start..end))
    };
    Some((section()?, section()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encode(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let length = u32::try_from(types.len() * 4).unwrap();
        let header = [
            0x1_eb9f,
            24,
            0,
            length,
            length,
            strings.len().try_into().unwrap(),
        ];
        let words = header
            .iter()
            .chain(types)
            .flat_map(|word| word.to_ne_bytes());
        words.chain(strings.iter().copied()).collect()
    }

    /// `struct outer { int a; union { int b; }; }` and `void f(int, int)`.
    fn sample() -> Vec<u8> {
        let types: [&[u32]; 5] = [
            &[0, 1 << 24, 4, 32],
            &[0, UNION << 24 | 1, 4, 9, 1, 0],
            &[1, STRUCT << 24 | 2, 16, 7, 1, 0, 0, 2, 64],
            &[0, 13 << 24 | 2, 0, 0, 1, 0, 1],
            &[11, FUNC << 24, 4],
        ];
        encode(&types.concat(), b"\0outer\0a\0b\0f\0")
    }

    #[test]
    fn members_are_found_through_nameless_unions() {
        let btf = Btf::default().extended(&sample().into()).unwrap();
        assert_eq!(btf.offset("outer.b"), Some(8));
        assert_eq!(btf.offset("outer.c"), None);
        assert_eq!(
            Vec::from_iter(btf.arguments_of(&["f", "outer"])),
            [("f", 2)]
        );
    }

    #[test]
    fn a_module_builds_on_the_kernels_types_and_strings() {
        let module = encode(&[13, STRUCT << 24 | 1, 24, 7, 3, 32], b"module\0");
        let btf = Btf::default().extended(&sample().into()).unwrap();
        assert_eq!(
            btf.extended(&module.into()).unwrap().offset("module.a.b"),
            Some(12)
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_gives_an_error_or_an_answer(index in 0..120usize, byte: u8, keep in 0..200usize) {
            let mut bytes = sample();
            bytes[index] = byte;
            let cut = keep < bytes.len();
            bytes.truncate(keep);
            if let Ok(btf) = Btf::default().extended(&bytes.into()) {
                prop_assert!(!cut || index < 24);
                prop_assert_eq!(btf.offset("outer.b.absent"), None);
            }
        }
    }
}
