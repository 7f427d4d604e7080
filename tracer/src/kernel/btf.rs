//! Members and function prototypes from the kernel's BTF.
//!
//! aya keeps members private, and the crates that expose them build an object for each of some
//! 150,000 types. This keeps the raw bytes and an index, which is what lets a lone `why` be quick.
//!
//! The format, with `BTF_MAGIC`, each `BTF_KIND_*`, `btf_header`, `btf_type` and `btf_member`, is in
//! <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/btf.h>.

use std::borrow::Cow;
use std::rc::Rc;

use bytes::{Buf, Bytes};
use rustc_hash::{FxBuildHasher, FxHashMap};
use zerocopy::FromBytes;

use super::Error;
use super::layout::{Member, Types};
use tracer_model::until_nul;

const VMLINUX: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u16 = 0xeb9f;
/// The most types that one look-up visits. Only a cycle, which is damage, needs more.
const MAX_STEPS: u32 = 256;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const FUNC: u32 = 12;
const ENUM64: u32 = 19;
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
    size_or_target: u32,
    rest: &'a [u8],
}

impl<'a> Type<'a> {
    /// `None` if it is cut short or of an unknown kind, which [`Btf::extended`] reports.
    #[inline]
    fn decode(bytes: &'a [u8]) -> Option<Self> {
        let ([name, info, size_or_target], bytes) = <[u32; 3]>::read_from_prefix(bytes).ok()?;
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
            let Some(found) = Type::decode(&types[start..]) else {
                return Err(Error::BadBtf("a type is cut short or of an unknown kind"));
            };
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
        let named = structs.iter().rev().filter_map(|&(name, id)| {
            let own = (name as usize)
                .checked_sub(own_from)
                .and_then(|start| strings.get(start..));
            let (strings, name) = own
                .map(|rest| (&strings, until_nul(rest)))
                .or_else(|| self.string(name))?;
            Some((strings.slice_ref(name), id))
        });
        // Of two with one name, the first wins.
        let mut by_name = FxHashMap::with_capacity_and_hasher(structs.len(), FxBuildHasher);
        by_name.extend(named);
        self.parts.push(Rc::new(Part {
            structs: by_name,
            types,
            strings,
            starts,
        }));
        Ok(self)
    }

    /// The prototype of each of these functions that the kernel has, as in `vfsmount, int -> int`.
    /// A pointer to a structure has that one's name, and any other is a `pointer`.
    pub fn prototypes<'a>(&self, functions: &[&'a str]) -> FxHashMap<&'a str, String> {
        let all = (1..)
            .map_while(|id| self.get(id))
            .filter(|found| found.kind == FUNC);
        let mut prototypes = FxHashMap::default();
        for function in all {
            let name = self.string(function.name).map(|(_, name)| name);
            let wanted = functions
                .iter()
                .find(|wanted| Some(wanted.as_bytes()) == name);
            if let Some((name, prototype)) = wanted.zip(self.get(function.size_or_target)) {
                let arguments = prototype.rest.chunks_exact(8);
                let arguments =
                    arguments.map(|argument| self.describe((&argument[4..]).get_u32_ne()));
                let arguments = arguments.collect::<Vec<_>>().join(", ");
                let result = self.describe(prototype.size_or_target);
                prototypes
                    .entry(*name)
                    .or_insert(format!("{arguments} -> {result}"));
            }
        }
        prototypes
    }

    fn describe(&self, id: u32) -> Cow<'_, str> {
        let Some(found) = self.plain(id) else {
            return "void".into();
        };
        match found.kind {
            INT | ENUM | ENUM64 => "int".into(),
            POINTER => self
                .plain(found.size_or_target)
                .filter(|target| [STRUCT, FORWARD].contains(&target.kind))
                .and_then(|target| self.string(target.name))
                .map_or("pointer".into(), |(_, name)| String::from_utf8_lossy(name)),
            _ => "structure".into(),
        }
    }

    /// The type behind any other names for it.
    fn plain(&self, id: u32) -> Option<Type<'_>> {
        std::iter::successors(self.get(id), |alias| self.get(alias.size_or_target))
            .take(MAX_STEPS as usize)
            .find(|found| !ALIASES.contains(&found.kind))
    }

    fn size(&self, mut id: u32) -> Option<u32> {
        let mut count = 1_u32;
        for _ in 0..MAX_STEPS {
            let mut found = self.plain(id)?;
            match found.kind {
                POINTER => return count.checked_mul(8),
                ARRAY => {
                    id = found.rest.get_u32_ne();
                    count = count.checked_mul((&found.rest[4..]).get_u32_ne())?;
                }
                _ => return count.checked_mul(found.size_or_target),
            }
        }
        None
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

    /// The byte offset and type of a member, also one inside a nameless struct or union. A bit
    /// field has no type here.
    fn inner(&self, id: u32, name: &str, steps: &mut u32) -> Option<(u32, u32)> {
        *steps += 1;
        let outer = self.plain(id).filter(|_| *steps < MAX_STEPS)?;
        if ![STRUCT, UNION].contains(&outer.kind) {
            return None;
        }
        outer.rest.chunks_exact(12).find_map(|mut member| {
            let (member_name, member_type) = (member.get_u32_ne(), member.get_u32_ne());
            // The top byte is the width of a bit field.
            let place = member.get_u32_ne();
            let (offset, is_bit_field) = ((place & 0xff_ffff) / 8, place >> 24 != 0);
            if member_name == 0 {
                let (inner, found) = self.inner(member_type, name, steps)?;
                Some((offset + inner, found))
            } else {
                self.is_named(member_name, name)
                    .then_some((offset, if is_bit_field { 0 } else { member_type }))
            }
        })
    }
}

impl Types for Btf {
    fn member(&self, path: &str) -> Option<Member> {
        let mut names = path.split('.');
        let name = names.next()?.as_bytes();
        let outermost = *self.parts.iter().find_map(|part| part.structs.get(name))?;
        let (offset, id) = names.try_fold((0, outermost), |(offset, id), name| {
            let (inner, found) = self.inner(id, name, &mut 0)?;
            Some((offset + inner, found))
        })?;
        let size = Some(self.size(id).unwrap_or(0));
        Some(Member { offset, size })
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
    use crate::kernel::layout::find;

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
            Vec::from_iter(btf.prototypes(&["f", "outer"])),
            [("f", "int, int -> void".to_owned())]
        );
    }

    #[test]
    fn a_member_of_another_size_is_not_taken() {
        let btf = Btf::default().extended(&sample().into()).unwrap();
        assert_eq!(find!(&btf, 4 = "outer.b"), Some(8));
        assert_eq!(find!(&btf, 8 = "outer.b"), None);
        assert_eq!(find!(&btf, 16 = "outer.b|outer"), Some(0));
    }

    #[test]
    fn an_array_is_as_large_as_all_its_elements_and_a_bit_field_has_no_size() {
        let types: [&[u32]; 3] = [
            &[0, INT << 24, 4, 32],
            &[0, ARRAY << 24, 0, 1, 1, 5],
            &[
                1,
                1 << 31 | STRUCT << 24 | 2,
                24,
                3,
                2,
                0,
                5,
                1,
                3 << 24 | 0xa0,
            ],
        ];
        let bytes = encode(&types.concat(), b"\0s\0a\0b\0");
        let btf = Btf::default().extended(&bytes.into()).unwrap();
        let size = |path| btf.member(path).unwrap().size;
        assert_eq!([size("s.a"), size("s.b")], [Some(20), Some(0)]);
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
