//! Files that keep something else alive: sockets, rings, mount contexts and namespaces' files.

use tracer_model::census::{Target, Via};
use tracer_model::until_nul;

use super::scan::{Carrier, Held, Scan};
use crate::collect::census::namespaces;
use crate::collect::census::superblocks::magic;
use crate::kernel::layout::groups::Sockets;
use crate::kernel::{Address, Pointer, Word};

// <https://github.com/torvalds/linux/blob/v6.12/include/linux/socket.h>
const AF_UNIX: u16 = 1;
// <https://github.com/torvalds/linux/blob/v6.12/include/net/tcp_states.h>
const TCP_LISTEN: u8 = 10;
// <https://github.com/torvalds/linux/blob/v6.12/include/net/scm.h>
const SCM_MAX_FD: usize = 253;
// <https://github.com/torvalds/linux/blob/v6.12/io_uring/rsrc.c>
const IORING_MAX_FIXED_FILES: usize = 1 << 20;
/// A ring keeps flags in the low bits of its pointers to files:
/// <https://github.com/torvalds/linux/blob/v6.12/io_uring/filetable.h>.
const RING_FLAGS: u64 = 7;

type Look<'a> = fn(&mut Scan<'a>, Carrier<'a>);

impl<'a> Scan<'a> {
    pub(super) fn look_into(&mut self, magic: u32, carriers: &[Carrier<'a>]) {
        match magic {
            magic::SOCKET => self.sockets(carriers),
            magic::NSFS => {
                let dentries: Vec<_> = carriers.iter().map(|carrier| carrier.path.dentry).collect();
                for (carrier, namespace) in
                    carriers
                        .iter()
                        .zip(namespaces::behind(self.kernel, &dentries, self.sample))
                {
                    self.add(Target::Namespace(namespace), carrier.held, None);
                }
            }
            _ => self.by_name(carriers),
        }
    }

    /// Files of procfs and anonymous inodes, whose name says what their private data is.
    fn by_name(&mut self, carriers: &[Carrier<'a>]) {
        let dentries: Vec<_> = carriers.iter().map(|carrier| carrier.path.dentry).collect();
        let mut known: Vec<(Carrier, Look<'a>)> = Vec::new();
        let names = self
            .kernel
            .pointers(&dentries, self.kernel.layout.dentry_name);
        // Each of these names is short enough to lie inside its dentry.
        self.kernel
            .ranges(names, 16, |index, name| match until_nul(name) {
                b"[io_uring]" => known.push((carriers[index], Self::ring)),
                b"[fscontext]" => known.push((carriers[index], Self::mount_context)),
                b"mountinfo" | b"mounts" | b"mountstats" => {
                    known.push((carriers[index], Self::mount_list));
                }
                _ => {}
            });
        for (carrier, look) in known {
            look(self, carrier);
        }
    }

    fn ring(&mut self, Carrier { held, private, .. }: Carrier<'a>) {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let table = kernel
            .needs(&layout.groups.rings)
            .and_then(|ring| kernel.row(private, [ring.ring_files, ring.ring_file_count]));
        let Some([table, count]) = table else { return };
        let entries = kernel.array(
            table.address(),
            (count.u32() as usize).min(IORING_MAX_FIXED_FILES),
        );
        let mut files: Vec<_> = entries
            .into_iter()
            .map(Word::address)
            .filter(|&entry| entry != Address::NULL)
            .collect();
        if let Some(member) = layout.ring_node_file {
            files = kernel.pointers(&files, member);
        }
        let via = Via::IoUring(held.via.fd());
        self.hold_all(files.into_iter().map(|file| Held {
            via,
            file: Address(file.0 & !RING_FLAGS),
            ..held
        }));
    }

    /// What `fsopen` and `fspick` return keeps a filesystem alive with no mount at all.
    fn mount_context(&mut self, Carrier { held, private, .. }: Carrier<'a>) {
        let layout = &self.kernel.layout;
        if let Some(context) = self.kernel.needs(&layout.groups.mount_contexts)
            && let Some(filesystem) = self.kernel.pointer(
                private,
                &[context.fs_context_root, layout.dentry_superblock],
            )
        {
            self.add(Target::Filesystem(filesystem), held, None);
        }
    }

    /// An open `/proc/PID/mountinfo` keeps that process's namespace and root directory.
    fn mount_list(
        &mut self,
        Carrier {
            held,
            private,
            path,
            ..
        }: Carrier<'a>,
    ) {
        let kernel = self.kernel;
        let Some(layout) = kernel.needs(&kernel.layout.groups.mount_lists) else {
            return;
        };
        let members = [
            layout.proc_mounts_namespace,
            layout.proc_mounts_root,
            layout.proc_mounts_root + 8,
        ];
        let list = kernel
            .pointer(private, &[layout.seq_file_private])
            .and_then(|list| kernel.row(list, members));
        let Some([namespace, root @ ..]) = list else {
            return;
        };
        if namespaces::keep_real(kernel, vec![namespace.address()], self.sample) != [Address::NULL]
        {
            self.add(Target::Namespace(namespace.address()), held, Some(path));
            self.add_path(held, root);
        }
    }

    fn sockets(&mut self, carriers: &[Carrier<'a>]) {
        let kernel = self.kernel;
        let Some(layout) = kernel.needs(&kernel.layout.groups.sockets) else {
            return;
        };
        let path = layout.unix_path;
        let sockets: Vec<_> = carriers.iter().map(|carrier| carrier.private).collect();
        let socks = kernel.pointers(&sockets, layout.socket_sock);
        let families = kernel.rows(&socks, [layout.sock_family]);
        let unix = carriers.iter().zip(socks).zip(families);
        let (carriers, socks): (Vec<&Carrier>, Vec<_>) = unix
            .filter(|(_, family)| family.is_some_and(|[family]| family.u16() == AF_UNIX))
            .map(|(pair, _)| pair)
            .unzip();
        let rows = kernel.rows(
            &socks,
            [layout.sock_state, layout.sock_queue, path, path + 8],
        );
        for ((&Carrier { held, .. }, sock), row) in carriers.into_iter().zip(socks).zip(rows) {
            let Some([state, first, path @ ..]) = row else {
                continue;
            };
            self.add_path(
                Held {
                    via: Via::Socket(held.via.fd()),
                    file: sock,
                    ..held
                },
                path,
            );
            if first.address() == sock.member(layout.sock_queue) {
                continue;
            }
            if state.u8() == TCP_LISTEN {
                // Files can be sent over a connection that has not been accepted yet.
                for connection in kernel.pointers(&self.messages(layout, sock), layout.message_sock)
                {
                    self.files_in_flight(layout, held, connection);
                    // It has the listener's path too.
                    let via = Via::Socket(held.via.fd());
                    self.add_path(
                        Held {
                            via,
                            file: connection,
                            ..held
                        },
                        path,
                    );
                }
            } else {
                self.files_in_flight(layout, held, sock);
            }
        }
    }

    /// A queue too busy to be walked keeps nothing for long.
    fn messages(&self, layout: &Sockets, sock: Address) -> Vec<Address> {
        self.kernel
            .list(sock.member(layout.sock_queue), 0)
            .unwrap_or_default()
    }

    fn files_in_flight(&mut self, layout: &Sockets, held: Held<'a>, sock: Address) {
        let (kernel, member) = (self.kernel, layout.message_control + layout.unix_passed);
        let via = Via::InFlight(held.via.fd());
        for passed in kernel.pointers(&self.messages(layout, sock), member) {
            let Some([count]) = passed
                .is_plausible()
                .then(|| kernel.row(passed, [layout.passed_count]))
                .flatten()
            else {
                continue;
            };
            let files = kernel.array(
                passed.member(layout.passed_files),
                usize::from(count.u16()).min(SCM_MAX_FD),
            );
            self.hold_all(files.into_iter().map(|file| Held {
                via,
                file: file.address(),
                ..held
            }));
        }
    }
}
