//! Stands in for a CSI driver's compiled wrapper: installed under the name `multipath`, it runs the
//! real one as a child, from a second thread as a Go program might, and passes its exit code on.

use std::{env, process, thread};

fn main() {
    let run = || {
        let arguments = env::args_os().skip(1);
        process::Command::new("/sbin/multipath")
            .args(arguments)
            .status()
    };
    let status = thread::spawn(run).join().expect("the thread cannot panic");
    process::exit(status.expect("multipath should start").code().unwrap_or(1));
}
