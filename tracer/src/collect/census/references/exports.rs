//! The NFS server's cache of exports. Each entry keeps a mount, also long after its last client.

use tracer_model::census::KernelUser;
use tracer_model::{Pid, printable};

use crate::collect::identity::Files;
use crate::octal::unescape;

#[derive(Debug, PartialEq)]
pub struct Export {
    /// From the root of the server's namespace, or of a mount that has been detached.
    pub path: Vec<u8>,
    clients: Vec<u8>,
    /// Not so for a refusal, or for a directory that only leads an NFSv4 client to an export.
    pub is_listed: bool,
}

impl Export {
    pub fn users(&self, is_attached: bool) -> impl Iterator<Item = KernelUser> {
        self.clients
            .split(|&byte| byte == b',')
            .map(move |client| KernelUser::Nfsd {
                client: printable(client),
                path: printable(&self.path),
                // With very many clients, mountd names each by `$` and its address.
                is_listed: self.is_listed && is_attached && !client.starts_with(b"$"),
            })
    }
}

/// Those of the network namespaces of these processes.
pub fn exports(files: &Files, pids: &[Pid]) -> Vec<Export> {
    let tables = pids
        .iter()
        .filter_map(|pid| files.read(format!("/proc/{pid}/net/rpc/nfsd.export/content")));
    let mut tables: Vec<_> = tables.collect();
    tables.dedup();
    tables.iter().flat_map(|table| parse(table)).collect()
}

/// See `svc_export_show` in <https://github.com/torvalds/linux/blob/v6.12/fs/nfsd/export.c>.
fn parse(table: &[u8]) -> impl Iterator<Item = Export> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let refusal = line.strip_prefix(b"# ");
        let line = refusal.unwrap_or(line);
        let path = line
            .split(|&byte| byte == b'\t')
            .next()
            .filter(|it| it.starts_with(b"/"))?;
        let mut fields = line.get(path.len() + 1..)?.splitn(2, |&byte| byte == b'(');
        let (clients, options) = (fields.next()?, fields.next()?);
        let is_pseudo = options
            .split(|byte| b",)".contains(byte))
            .any(|it| it == b"v4root");
        Some(Export {
            path: unescape(path),
            clients: unescape(clients),
            is_listed: refusal.is_none() && !is_pseudo,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_and_the_way_to_an_export_are_not_listed() {
        let table = b"#path domain(flags)\n# expiry=9 refcnt=1 flags=1\n\
            /a\\040(b)\t10.0.0.0/8,*(rw,sync)\n/\t*(ro,v4root,fsid=0)\n# /c\t*()\n";
        let found: Vec<_> = parse(table)
            .map(|it| (printable(&it.path), it.is_listed, it.users(true).count()))
            .collect();
        assert_eq!(
            found,
            [
                ("/a (b)".into(), true, 2),
                ("/".into(), false, 1),
                ("/c".into(), false, 1)
            ]
        );
    }
}
