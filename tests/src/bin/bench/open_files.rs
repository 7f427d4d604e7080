//! One leak, beside processes that have a great many other files open.

use std::{thread::sleep, time::Duration};

use scenarios::{Agent, Fleet, Namespace, Process, Propagation};

use crate::measures::{flush_to_metric, heading, mib, mountsnoop, ms, row, share, time};

/// What the holder does in its copy. If anything, it takes a look at every open file to find it.
const HOLDERS: [(&str, &str); 2] = [("an idle copy", "true"), ("a copy in use", "cd")];

fn leak(name: &str, command: &str) -> Namespace {
    Fleet::mount(name);
    let setup = format!("{command} {}", Fleet::mount_point(name));
    let holder = Namespace::copy_and(Propagation::Private, setup);
    Fleet::unmount(name).unwrap();
    holder
}

pub fn descriptors() {
    let fleet = Fleet::new(1);
    let name = &fleet.names[0];
    for count in [300_000, 3_000_000] {
        let _bystanders = Process::holding_by("descriptors", &format!("/etc/hosts {count}"));
        heading(&["", &format!("{count} descriptors")]);
        for (kind, command) in HOLDERS {
            let (holder, agent) = (leak(name, command), Agent::start());
            let flush = flush_to_metric(&agent, name, || ());
            assert_eq!(agent.why(name).pids(), [holder.pid()]);
            let why = time(1, &["busymount", "why", name]);
            row(&[&format!("{kind}: failed flush to metric"), &ms(flush)]);
            row(&[&format!("{kind}: `why`"), &ms(why)]);
            let peak = mib(agent.pid().kib("VmHWM"));
            row(&[&format!("{kind}: peak memory"), &peak]);
        }
        // At full size it is too slow to wait for under emulation, and lsof is at either.
        if count < 1_000_000 {
            let _holder = Fleet::leak(name);
            let fuser = time(3, &["fuser", "-m", &format!("/dev/mapper/{name}")]);
            row(&["`fuser -m`", &ms(fuser)]);
        }
    }
}

pub fn cycling() {
    let fleet = Fleet::new(2);
    let [name, cycled] = &fleet.names[..] else {
        unreachable!("it has two")
    };
    let cycle = |seconds| {
        for _ in 0..seconds {
            Fleet::mount(cycled);
            sleep(Duration::from_millis(500));
            Fleet::unmount(cycled).unwrap();
            sleep(Duration::from_millis(500));
        }
    };
    for count in [20_000, 200_000] {
        let _bystanders = Process::holding_by("files", &format!("/etc/hosts {count}"));
        heading(&["", &format!("{count} open files")]);
        for (kind, command) in HOLDERS {
            let (_holder, agent) = (leak(name, command), Agent::start());
            // The leak outlasts its grace, and the agent spends the quiet that it has saved up.
            cycle(45);
            assert!(agent.metrics().has("busymount_device_leaked", &[]));
            row(&[kind, &share(agent.pid(), || cycle(60))]);
        }
        let peer = mountsnoop();
        row(&["mountsnoop", &share(peer.pid(), || cycle(60))]);
    }
}
