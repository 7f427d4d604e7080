//! Reads one value from a bbolt database that its owner has open.
//!
//! The crates for this format take the file's lock, which Nomad holds, and map the file. Reading
//! without the lock is sound enough for a name: a commit leaves the previous tree intact, and
//! whatever a second commit overwrites meanwhile fails the bounds checks here or the decoding after.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt as _;

use bytes::Buf as _;

use crate::collect::identity::files::MAX_FILE_BYTES;

pub const MAGIC: u32 = 0xED0C_DAED;
pub const BRANCH: u16 = 1;
pub const LEAF: u16 = 2;
const VERSION: u32 = 2;
/// The size of a page's header, of each element after it, and of a bucket's header.
const HEADER: usize = 16;
const MAX_DEPTH: usize = 16;

/// The value of `key` in the innermost of these nested buckets.
pub fn get(file: &File, buckets: &[&str], key: &str) -> io::Result<Vec<u8>> {
    let source = Source {
        file,
        error: Cell::new(None),
    };
    search(&source, buckets, key).ok_or_else(|| {
        let unfound = || io::Error::other("no such record, or a damaged database");
        source.error.take().unwrap_or_else(unfound)
    })
}

/// Keeps the last error, which tells a failed read from a record that is not there.
struct Source<'a> {
    file: &'a File,
    error: Cell<Option<io::Error>>,
}

impl Source<'_> {
    fn read(&self, bytes: &mut [u8], offset: u64) -> Option<()> {
        let read = self.file.read_exact_at(bytes, offset);
        read.map_err(|error| self.error.set(Some(error))).ok()
    }
}

fn search(file: &Source, buckets: &[&str], key: &str) -> Option<Vec<u8>> {
    let first = Meta::read(file, 0)?;
    let meta = match Meta::read(file, first.page_size) {
        Some(second) if second.transaction > first.transaction => second,
        _ => first,
    };
    let database = Database {
        file,
        page_size: meta.page_size,
    };
    let mut page = database.page(meta.root)?;
    for bucket in buckets {
        let value = database.find(page, bucket.as_bytes())?;
        page = match value.as_slice().try_get_u64_ne().ok()? {
            // A small bucket has its one page inline.
            0 => value.get(HEADER..)?.to_vec(),
            root => database.page(root)?,
        };
    }
    database.find(page, key.as_bytes())
}

struct Meta {
    page_size: u64,
    root: u64,
    transaction: u64,
}

impl Meta {
    fn read(file: &Source, offset: u64) -> Option<Self> {
        let mut page = [0; HEADER + 56];
        file.read(&mut page, offset)?;
        let mut fields = &page[HEADER..];
        let known = fields.get_u32_ne() == MAGIC && fields.get_u32_ne() == VERSION;
        known.then(|| Self {
            page_size: fields.get_u32_ne().into(),
            root: (&page[HEADER + 16..]).get_u64_ne(),
            transaction: (&page[HEADER + 48..]).get_u64_ne(),
        })
    }
}

struct Database<'a> {
    file: &'a Source<'a>,
    page_size: u64,
}

impl Database<'_> {
    fn page(&self, id: u64) -> Option<Vec<u8>> {
        let offset = id.checked_mul(self.page_size)?;
        let mut header = [0; HEADER];
        self.file.read(&mut header, offset)?;
        let overflow = u64::from((&header[12..]).get_u32_ne());
        let size = (overflow + 1).checked_mul(self.page_size)?;
        if (&header[..]).get_u64_ne() != id || size > MAX_FILE_BYTES {
            return None;
        }
        let mut page = vec![0; usize::try_from(size).ok()?];
        self.file.read(&mut page, offset)?;
        Some(page)
    }

    fn find(&self, mut page: Vec<u8>, key: &[u8]) -> Option<Vec<u8>> {
        for _ in 0..MAX_DEPTH {
            let mut header = page.get(8..HEADER)?;
            let (kind, count) = (header.get_u16_ne(), usize::from(header.get_u16_ne()));
            let elements = (1..=count).map_while(|index| page.get(index * HEADER..));
            match kind {
                LEAF => {
                    let (_, value) = elements.map_while(leaf).find(|&(own, _)| own == key)?;
                    return Some(value.to_vec());
                }
                BRANCH => {
                    let children = elements.map_while(branch);
                    let (_, child) = children.take_while(|&(least, _)| least <= key).last()?;
                    page = self.page(child)?;
                }
                _ => return None,
            }
        }
        None
    }
}

/// An element's key and value. Its position counts from the element itself.
fn leaf(element: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = element.get(4..HEADER)?;
    let data = element.get(length(&mut fields)?..)?;
    let (key, rest) = data.split_at_checked(length(&mut fields)?)?;
    Some((key, rest.get(..length(&mut fields)?)?))
}

/// The least key below an element, and the page that it leads to.
fn branch(element: &[u8]) -> Option<(&[u8], u64)> {
    let mut fields = element.get(..HEADER)?;
    let data = element.get(length(&mut fields)?..)?;
    Some((data.get(..length(&mut fields)?)?, fields.get_u64_ne()))
}

fn length(fields: &mut &[u8]) -> Option<usize> {
    fields.try_get_u32_ne().ok()?.try_into().ok()
}
