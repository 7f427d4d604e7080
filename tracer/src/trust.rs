//! Whose socket and whose state file to believe. Either can make `release` unmount something.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Whether `uid` is root, or the user that this process is.
pub fn is_trusted(uid: u32) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&uid)
}

/// Whether `uid` may be behind the file: it is trusted, or root gave it the file's directory, as
/// systemd does for the service's user.
pub fn may_own(uid: u32, file: &Path) -> io::Result<bool> {
    if is_trusted(uid) {
        return Ok(true);
    }
    let file = file.canonicalize()?;
    let mut above = file.ancestors().skip(1).map(Path::metadata);
    let (Some(directory), Some(parent)) = (above.next(), above.next()) else {
        return Ok(false);
    };
    let (directory, parent) = (directory?, parent?);
    let only_root_writes = parent.uid() == 0 && parent.mode() & 0o022 == 0;
    Ok(directory.uid() == uid && only_root_writes)
}
