//! Opening a path that someone else controls: within a root, or through no link at all.
//!
//! `openat2` does that. RHEL 8 has it only from 8.7, and its systemd and older runtimes forbid it.
//! There the path is walked one name at a time, each from the descriptor of the last, and the kernel
//! is never left to follow a link.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

/// `MAXSYMLINKS` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/namei.h>.
const MAX_LINKS: usize = 40;
/// `PROC_ROOT_INO` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/proc_ns.h>.
const PROC_ROOT: u64 = 1;
const DIRECTORY: OFlags = OFlags::PATH
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// Within the root. Those of `/proc/PID`, which lead to whatever a process has, are refused.
    Follow,
    Refuse,
}

/// Opens `path` as if `root` were the root directory. With `O_NOFOLLOW`, its last name may be a link.
pub fn open(root: impl AsFd, path: &[u8], flags: OFlags, links: Links) -> Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    let resolve = match links {
        Links::Follow => ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        Links::Refuse => ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
    };
    match fs::openat2(&root, path, flags, Mode::empty(), resolve) {
        // A mount or rename anywhere on the node also fails a walk through `..`, as links in /dev take.
        Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => walk(root.as_fd(), path, flags, links),
        result => result,
    }
}

/// The names of a path, last first. A slash at the end asks for a directory, as `.` does.
fn names(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let end = path.ends_with(b"/").then_some(&b"."[..]);
    let names = path
        .rsplit(|&byte| byte == b'/')
        .filter(|name| !name.is_empty());
    end.into_iter().chain(names).map(<[u8]>::to_vec)
}

fn walk(root: BorrowedFd, path: &[u8], flags: OFlags, links: Links) -> Result<OwnedFd> {
    if path.len() >= libc::PATH_MAX as usize {
        return Err(Errno::NAMETOOLONG);
    }
    // `..` goes back along these, so a directory that is moved meanwhile leads nowhere new.
    let mut parents: Vec<OwnedFd> = Vec::new();
    let (mut left, mut followed): (Vec<_>, _) = (names(path).collect(), 0);
    while let Some(mut name) = left.pop() {
        if name == b".." {
            parents.pop();
            name = b".".to_vec();
        }
        let (here, is_last) = (parents.last().map_or(root, AsFd::as_fd), left.is_empty());
        let target = if name == b"." || is_last && flags.contains(OFlags::NOFOLLOW) {
            Err(Errno::INVAL)
        } else {
            fs::readlinkat(here, &name[..], Vec::new())
        };
        match target {
            Ok(target) => {
                followed += 1;
                if links == Links::Refuse || followed > MAX_LINKS || has_magic_links(here)? {
                    return Err(Errno::LOOP);
                }
                if target.as_bytes().starts_with(b"/") {
                    parents.clear();
                }
                left.extend(names(target.as_bytes()));
            }
            // It is no link. If it has become one since, that is not followed.
            Err(Errno::INVAL) if is_last => {
                return fs::openat(here, &name[..], flags | OFlags::NOFOLLOW, Mode::empty());
            }
            Err(Errno::INVAL) if name == b"." => {}
            Err(Errno::INVAL) => {
                parents.push(fs::openat(here, &name[..], DIRECTORY, Mode::empty())?);
            }
            Err(error) => return Err(error),
        }
    }
    Err(Errno::NOENT)
}

fn has_magic_links(directory: BorrowedFd) -> Result<bool> {
    Ok(fs::fstatfs(directory)?.f_type == fs::PROC_SUPER_MAGIC
        && fs::fstat(directory)?.st_ino != PROC_ROOT)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;

    use super::*;

    fn identity(opened: Result<OwnedFd>) -> Result<(u64, u64)> {
        let found = fs::fstat(opened?)?;
        Ok((found.st_dev, found.st_ino))
    }

    fn tree() -> tempfile::TempDir {
        let outside = tempfile::tempdir().unwrap();
        let root = outside.path().join("root");
        std::fs::create_dir_all(root.join("d/d")).unwrap();
        for file in ["f", "root/f", "root/d/f"] {
            std::fs::write(outside.path().join(file), "").unwrap();
        }
        let real = outside.path().join("f");
        for (link, target) in [
            ("up", "../.."),
            ("d/up", ".."),
            ("top", "/"),
            ("d/top", "/d/d"),
            ("out", real.to_str().unwrap()),
            ("d/out", "../../f"),
            ("ring", "ring"),
        ] {
            symlink(target, root.join(link)).unwrap();
        }
        outside
    }

    #[test]
    fn no_link_leads_out_of_the_root() {
        let outside = tree();
        let root = File::open(outside.path().join("root")).unwrap();
        let open =
            |path: &str, links| identity(walk(root.as_fd(), path.as_bytes(), OFlags::PATH, links));
        let inside = open("f", Links::Refuse).unwrap();
        for path in ["../f", "up/f", "d/out", "top/../f", "d/top/../../../f"] {
            assert_eq!(open(path, Links::Follow), Ok(inside), "{path}");
        }
        assert_eq!(open("out", Links::Follow), Err(Errno::NOENT));
        assert_eq!(open("ring", Links::Follow), Err(Errno::LOOP));
        assert_eq!(open("d/up/f", Links::Refuse), Err(Errno::LOOP));
    }

    #[test]
    fn a_process_is_found_by_a_link_and_what_it_has_is_not() {
        let root = File::open("/").unwrap();
        let open = |path| walk(root.as_fd(), path, OFlags::PATH, Links::Follow).map(drop);
        assert_eq!(open(b"/proc/self/cgroup"), Ok(()));
        assert_eq!(open(b"/proc/self/root/proc"), Err(Errno::LOOP));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_walk_ends_where_openat2_does(
            path in r"/?((d|f|up|top|out|ring|x|\.|\.\.)/{1,2}){0,4}(d|f|up|top|out|ring|\.\.|)",
            links in prop::sample::select(&[Links::Follow, Links::Refuse][..]),
            last in prop::sample::select(vec![OFlags::empty(), OFlags::NOFOLLOW, OFlags::DIRECTORY]),
        ) {
            let outside = tree();
            let root = File::open(outside.path().join("root")).unwrap();
            let (path, flags) = (path.as_bytes(), OFlags::PATH | last);
            let walked = identity(walk(root.as_fd(), path, flags, links));
            prop_assert_eq!(walked, identity(open(&root, path, flags, links)));
        }
    }
}
