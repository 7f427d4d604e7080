//! Kernel memory for tests: pages in a map, and structures with made-up offsets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tracer_ebpf::reader::BATCH;

use crate::kernel::layout::{Layout, Member, Types};
use crate::kernel::{Address, ListChanged, Memory, Pointer, Refused, Word};

const FIRST_PAGE: u64 = 0xffff_8880_0000_0000;
const PAGE: usize = 2048;

/// Gives each member the next free 32 bytes of its structure.
#[derive(Default)]
struct Offsets(RefCell<BTreeMap<String, u32>>);

impl Types for Offsets {
    fn member(&self, path: &str) -> Option<Member> {
        let offset = match path {
            "list_head.next" | "path.mnt" | "upid.nr" => Some(0),
            "list_head.prev" | "path.dentry" | "upid.ns" => Some(8),
            "bdev_inode.vfs_inode" => Some(1024),
            "mnt_namespace.is_anon" | "super_block.s_umount.rwbase.readers" => None,
            _ => {
                let mut next = self.0.borrow_mut();
                let next = next.entry(path.split('.').next()?.to_owned()).or_default();
                *next += 32;
                Some(*next)
            }
        }?;
        Some(Member { offset, size: None })
    }
}

pub fn layout() -> Layout {
    Layout::resolve(&Offsets::default()).unwrap()
}

type Hook = Box<dyn FnMut(&mut Pages) + Send>;

#[derive(Default)]
pub struct Pages {
    bytes: Vec<u8>,
    /// The words that have been written, which are those worth damaging.
    pub written: Vec<Address>,
    pub current_task: Address,
    /// Whether every read fails.
    pub refuses: bool,
    /// Runs at the start of each pass of a census.
    pub on_pass: Option<Hook>,
}

impl Pages {
    pub fn allocate(&mut self) -> Address {
        let address = Address(FIRST_PAGE + self.bytes.len() as u64);
        self.bytes.resize(self.bytes.len() + PAGE, 0);
        address
    }

    fn range(&mut self, at: Address, length: usize) -> Option<&mut [u8]> {
        self.bytes
            .get_mut(usize::try_from(at.0.checked_sub(FIRST_PAGE)?).ok()?..)?
            .get_mut(..length)
    }

    pub fn get(&mut self, at: Address) -> Option<Address> {
        Some(Word::at(self.range(at, 8)?, 0).address())
    }

    pub fn put(&mut self, at: Address, bytes: &[u8]) {
        self.range(at, bytes.len()).unwrap().copy_from_slice(bytes);
    }

    pub fn set(&mut self, structure: Address, members: &[(u32, u64)]) {
        for &(member, value) in members {
            self.put(structure.member(member), &value.to_le_bytes());
            self.written.push(structure.member(member));
        }
    }

    pub fn string(&mut self, text: &str) -> Address {
        let address = self.allocate();
        self.put(address, text.as_bytes());
        address
    }

    pub fn empty_list(&mut self, head: Address) {
        self.set(head, &[(0, head.0), (8, head.0)]);
    }

    pub fn append(&mut self, head: Address, link: Address) {
        let last = self.get(head.member(8)).unwrap();
        self.set(link, &[(0, head.0), (8, last.0)]);
        self.set(last, &[(0, link.0)]);
        self.set(head, &[(8, link.0)]);
    }

    pub fn unlink(&mut self, link: Address) {
        let [next, previous] = [0, 8].map(|member| self.get(link.member(member)).unwrap());
        self.set(previous, &[(0, next.0)]);
        self.set(next, &[(8, previous.0)]);
    }
}

#[derive(Clone, Default)]
pub struct Shared(pub Arc<Mutex<Pages>>);

impl Memory for Shared {
    fn gather(
        &self,
        addresses: &[Address],
        length: usize,
        each: &mut dyn FnMut(Option<&[u8]>),
    ) -> Result<(), Refused> {
        let mut pages = self.0.lock().unwrap();
        if pages.refuses {
            return Err(Refused);
        }
        for &address in addresses {
            each(pages.range(address, length).as_deref());
        }
        Ok(())
    }

    fn follow(
        &self,
        mut node: Address,
        offset: u32,
        stop: Address,
        nodes: &mut Vec<Address>,
    ) -> Result<(), ListChanged> {
        let mut pages = self.0.lock().unwrap();
        for _ in 0..BATCH {
            node = pages.get(node.member(offset)).ok_or(ListChanged)?;
            nodes.push(node);
            if node == stop || node == Address::NULL {
                break;
            }
        }
        Ok(())
    }

    fn wait(&self, _: std::time::Duration) {}

    fn current_task(&self) -> Option<Address> {
        let mut pages = self.0.lock().unwrap();
        if let Some(mut hook) = pages.on_pass.take() {
            hook(&mut pages);
            pages.on_pass = Some(hook);
        }
        Some(pages.current_task)
    }
}
