//! Reading structures and walking lists that the kernel may be changing.
//!
//! A list that will not hold still, and a read that the kernel refuses, are noted as gaps. A fault
//! at one address is not: live objects are always mapped, so nothing is there.

use std::os::fd::RawFd;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tracer_ebpf::reader::{BATCH, SLOT};

use tracer_model::{Gap, until_nul};

use super::{Address, Kernel, Pointer};

/// Members closer than this are cheaper to copy together than apart.
const NEARBY: u32 = 96;
/// The longest list that is followed.
const MAX_NODES: usize = 1 << 21;
/// How often a walk is tried that a concurrent change derails.
const WALKS: usize = 12;

/// The kernel's memory, or an imitation of it.
pub trait Memory: Send {
    /// Calls `each` with `length` bytes from each address in turn, or `None` for a fault. Takes
    /// at most [`BATCH`] addresses and [`SLOT`] bytes; `each` must not read memory itself.
    fn gather(
        &self,
        addresses: &[Address],
        length: usize,
        each: &mut dyn FnMut(Option<&[u8]>),
    ) -> Result<(), Refused>;

    /// Follows the pointer at `offset` from `start`, appending each node up to and including
    /// `stop` or null. It may pause early, but only after appending one.
    fn follow(
        &self,
        start: Address,
        offset: u32,
        stop: Address,
        nodes: &mut Vec<Address>,
    ) -> Result<(), ListChanged>;

    fn current_task(&self) -> Option<Address>;

    fn processor(&self) -> Option<Processor> {
        None
    }

    /// Gives the kernel time to finish what it is doing.
    fn wait(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

/// The processor on which a request was run.
pub struct Processor {
    pub number: u32,
    /// A per-CPU array of this process's, and where that processor has its value.
    pub map: RawFd,
    pub value: Address,
    pub jiffies: u64,
}

/// Nothing at all could be read.
#[derive(Debug)]
pub struct Refused;

/// A walk met freed memory, went in circles or did not end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListChanged;

/// The eight bytes at a member, which may itself be narrower.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Word(pub u64);

#[expect(
    clippy::cast_possible_truncation,
    reason = "the rest belongs to the next member"
)]
impl Word {
    pub fn address(self) -> Address {
        Address(self.0)
    }

    pub fn u32(self) -> u32 {
        self.0 as u32
    }

    pub fn u16(self) -> u16 {
        self.0 as u16
    }

    pub fn u8(self) -> u8 {
        self.0 as u8
    }

    /// The word at `offset` in a range that was read.
    pub fn at(bytes: &[u8], offset: usize) -> Self {
        let word = bytes.get(offset..).and_then(<[u8]>::first_chunk);
        Self(word.map_or(0, |word| u64::from_le_bytes(*word)))
    }
}

impl Kernel {
    pub fn current_task(&self) -> Option<Address> {
        self.memory.current_task()
    }

    /// The `struct file` of one of this process's descriptors.
    pub fn own_file(&self, fd: RawFd) -> Option<Address> {
        let (layout, slot) = (&self.layout, u32::try_from(fd).ok()?.checked_mul(8)?);
        let way = [
            layout.task_files,
            layout.files_table,
            layout.fd_table_files,
            slot,
        ];
        self.pointer(self.current_task()?, &way)
    }

    pub fn wait(&self, duration: Duration) {
        self.memory.wait(duration);
    }

    /// Calls `each` with the index and bytes of each range that can be read.
    pub fn ranges(
        &self,
        addresses: impl IntoIterator<Item = Address>,
        length: usize,
        mut each: impl FnMut(usize, &[u8]),
    ) {
        let (mut addresses, mut index) = (addresses.into_iter(), 0);
        let mut slots = [Address::NULL; BATCH];
        loop {
            let mut count = 0;
            for (slot, address) in slots.iter_mut().zip(addresses.by_ref()) {
                *slot = address;
                count += 1;
            }
            let batch = &slots[..count];
            if batch.is_empty() {
                return;
            }
            let first = index;
            let gathered = self
                .memory
                .gather(batch, length.clamp(1, SLOT), &mut |bytes| {
                    if let Some(bytes) = bytes {
                        each(index, bytes);
                    }
                    index += 1;
                });
            if gathered.is_err() {
                self.note(Gap::Reader);
                index = first + batch.len();
            }
        }
    }

    /// The given members of each structure, or `None` for one that cannot be read.
    pub fn rows<const N: usize>(
        &self,
        structures: &[Address],
        members: [u32; N],
    ) -> Vec<Option<[Word; N]>> {
        let mut columns: [usize; N] = std::array::from_fn(|column| column);
        columns.sort_unstable_by_key(|&column| members[column]);
        let mut rows = vec![Some([Word::default(); N]); structures.len()];
        let mut rest = &columns[..];
        while let Some(&first) = rest.first() {
            let start = members[first];
            let together = rest.windows(2).take_while(|pair| {
                let (previous, next) = (members[pair[0]], members[pair[1]]);
                next - previous <= NEARBY && (next - start) as usize + 8 <= SLOT
            });
            let group;
            (group, rest) = rest.split_at(1 + together.count());
            let length = (members[group[group.len() - 1]] - start) as usize + 8;
            let mut unread = 0;
            self.ranges(
                structures.iter().map(|at| at.member(start)),
                length,
                |index, bytes| {
                    rows[unread..index].fill(None);
                    unread = index + 1;
                    if let Some(row) = &mut rows[index] {
                        for &column in group {
                            row[column] = Word::at(bytes, (members[column] - start) as usize);
                        }
                    }
                },
            );
            rows[unread..].fill(None);
        }
        rows
    }

    pub fn row<const N: usize>(&self, structure: Address, members: [u32; N]) -> Option<[Word; N]> {
        self.rows(&[structure], members).pop().flatten()
    }

    /// One pointer member of each structure. Null stands for a fault too: nothing is there.
    pub fn pointers(&self, structures: &[Address], member: u32) -> Vec<Address> {
        let mut pointers = vec![Address::NULL; structures.len()];
        self.ranges(
            structures.iter().map(|at| at.member(member)),
            8,
            |index, bytes| {
                pointers[index] = Word::at(bytes, 0).address();
            },
        );
        pointers
    }

    /// Where a path of pointer members leads, if anywhere.
    pub fn pointer(&self, structure: Address, members: &[u32]) -> Option<Address> {
        members.iter().try_fold(structure, |at, &member| {
            self.row(at, [member])
                .map(|[next]| next.address())
                .filter(|&next| next != Address::NULL)
        })
    }

    /// An array of words, as far as it can be read.
    pub fn array(&self, start: Address, count: usize) -> Vec<Word> {
        let mut words = Vec::new();
        let mut at = start;
        while words.len() < count.min(MAX_NODES) {
            let before = words.len();
            let length = ((count - before) * 8).min(SLOT);
            self.ranges([at], length, |_, bytes| {
                words.extend(bytes.chunks_exact(8).map(|word| Word::at(word, 0)));
            });
            if words.len() == before {
                break;
            }
            at.0 = at.0.wrapping_add(length as u64);
        }
        words
    }

    /// The string at `start`, of at most `limit` bytes.
    pub fn string(&self, start: Address, limit: usize) -> Vec<u8> {
        // The page after the string's end may not be mapped.
        let in_page = 4096 - (start.0 % 4096) as usize;
        let mut text = Vec::new();
        for length in [limit.min(in_page), limit] {
            self.ranges([start], length, |_, bytes| text = until_nul(bytes).to_vec());
            if text.len() < length {
                break;
            }
        }
        text
    }

    /// The nodes after `start` and before `stop` or null, by the pointer at `offset` in each.
    fn walk(
        &self,
        start: Address,
        offset: u32,
        stop: Address,
    ) -> Result<Vec<Address>, ListChanged> {
        let (mut nodes, mut last) = (Vec::new(), start);
        let mut pauses = FxHashSet::default();
        loop {
            self.memory.follow(last, offset, stop, &mut nodes)?;
            last = *nodes.last().ok_or(ListChanged)?;
            if last == stop {
                nodes.pop();
                return Ok(nodes);
            }
            // A walk that goes in circles soon pauses where it has paused before.
            if last == Address::NULL || nodes.len() > MAX_NODES || !pauses.insert(last) {
                return Err(ListChanged);
            }
        }
    }

    /// The structures of a chain that ends in null, from the pointer at `head`.
    ///
    /// A freed node may have joined another chain, so `belongs` is asked about the last one.
    pub fn chain(
        &self,
        head: Address,
        link: u32,
        belongs: impl Fn(Address) -> bool,
    ) -> Result<Vec<Address>, ListChanged> {
        let attempt = || {
            let mut nodes = self.walk(head.container(link), link, Address::NULL).ok()?;
            let mut seen = FxHashSet::default();
            nodes.retain(|&node| seen.insert(node));
            nodes
                .last()
                .is_none_or(|&last| belongs(last))
                .then_some(nodes)
        };
        (0..WALKS).find_map(|_| attempt()).ok_or(ListChanged)
    }

    /// What a walk found, or else nothing and a note of `gap`. A caller that does anything else
    /// with a failed walk says why that hides no holder.
    pub fn or_gap<T: Default>(&self, result: Result<T, ListChanged>, gap: Gap) -> T {
        result.unwrap_or_else(|ListChanged| {
            self.note(gap);
            T::default()
        })
    }

    /// The structures on the `list_head` at `head`, each linked by its member at `link`.
    pub fn list(&self, head: Address, link: u32) -> Result<Vec<Address>, ListChanged> {
        let attempt = || {
            let links = self.walk(head, 0, head).ok()?;
            self.skipped_none(head, &links).then_some(links)
        };
        let links = (0..WALKS).find_map(|_| attempt()).ok_or(ListChanged)?;
        Ok(links.into_iter().map(|at| at.container(link)).collect())
    }

    /// Every structure on the list that `member` is on, with that one last. If the list has a head
    /// of its own, that is among them as a garbled structure.
    pub fn ring(&self, member: Address, link: u32) -> Result<Vec<Address>, ListChanged> {
        let mut structures = self.list(member.member(link), link)?;
        structures.push(member);
        Ok(structures)
    }

    /// The last structures of a list, which are its oldest where new ones go to the front. There
    /// may be more, unless the second value is true.
    pub fn list_tail(&self, head: Address, link: u32, limit: usize) -> (Vec<Address>, bool) {
        self.part_of_list(head, 8, link, limit)
    }

    /// The same for the first of a `list_head` or an `hlist_head`. None is checked.
    pub fn list_front(&self, head: Address, link: u32, limit: usize) -> (Vec<Address>, bool) {
        self.part_of_list(head, 0, link, limit)
    }

    fn part_of_list(
        &self,
        head: Address,
        step: u32,
        link: u32,
        limit: usize,
    ) -> (Vec<Address>, bool) {
        let (mut links, mut last) = (Vec::new(), head);
        while links.len() < limit && self.memory.follow(last, step, head, &mut links).is_ok() {
            match links.last() {
                Some(&next) if next != head && next != Address::NULL => last = next,
                _ => break,
            }
        }
        let is_whole = links
            .last()
            .is_some_and(|&last| last == head || step == 0 && last == Address::NULL);
        links.retain(|&at| at != head && at.is_plausible());
        (
            links.into_iter().map(|at| at.container(link)).collect(),
            is_whole,
        )
    }

    /// A node that was freed and added again under the walk carries it to the list's end. It then
    /// points back to a live node that the walk never saw.
    fn skipped_none(&self, head: Address, links: &[Address]) -> bool {
        let previous = self.pointers(links, 8);
        let expected = std::iter::once(&head).chain(links);
        let mut odd = previous
            .iter()
            .zip(expected)
            .filter(|(a, b)| a != b && a.is_plausible());
        let Some(first) = odd.next() else { return true };
        let seen: FxHashSet<_> = links.iter().chain([&head]).collect();
        std::iter::once(first)
            .chain(odd)
            .all(|(previous, _)| seen.contains(previous))
    }
}
