//! A whole drain under `--release.automatic`.

use std::{
    collections::VecDeque,
    fs,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use scenarios::{Agent, Container, Fleet, Propagation, sh, try_sh, within};

const VOLUMES: usize = 100;
const PODS: usize = 5;
/// The default.
const GRACE: Duration = Duration::from_secs(30);

fn pod() -> Container {
    Container::with_host_root(Propagation::Private)
}

/// Sets the flag when it is dropped, as by a failed assertion.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Unstages them ten at a time, and tries each flush until it works. Returns the longest time
/// from an unmount to a flush of that volume which failed.
fn unstage(names: &[String]) -> Duration {
    let (mut longest, mut waiting) = (Duration::ZERO, VecDeque::new());
    let mut batches = names.chunks(10);
    loop {
        for name in batches.next().unwrap_or_default() {
            Fleet::unmount(name).expect("no release keeps the node's mount busy");
            waiting.push_back((name, Instant::now()));
        }
        if waiting.is_empty() {
            return longest;
        }
        waiting.retain(|(name, unmounted)| {
            let tried = unmounted.elapsed();
            let has_failed =
                try_sh(format!("DM_DISABLE_UDEV=1 exec multipath -f {name}")).code != 0;
            if has_failed {
                longest = longest.max(tried);
                assert!(tried <= GRACE, "{name} has failed for {tried:?}");
            }
            has_failed
        });
    }
}

/// The pods that stay would block every flush for good. Those that restart take new copies all the
/// time, and make the plans go stale.
#[test]
fn a_hundred_volumes_leave_a_node_whose_pods_keep_restarting() {
    // The flushes remove its maps.
    let fleet = std::mem::ManuallyDrop::new(Fleet::new(VOLUMES));
    let names = fleet.names.clone();
    for name in &names {
        Fleet::mount(name);
        fs::write(format!("{}/file", Fleet::mount_point(name)), name).unwrap();
    }
    let disks = sh("losetup --noheadings --output BACK-FILE");
    let staying = [pod(), pod()];
    let agent = Agent::start_with(&["--release.automatic"]);
    let (is_over, restarts) = (AtomicBool::new(false), AtomicUsize::new(0));

    thread::scope(|scope| {
        let _ending = Ending(&is_over);
        scope.spawn(|| {
            let mut pods: VecDeque<_> = (0..PODS).map(|_| pod()).collect();
            while !is_over.load(Relaxed) {
                pods.pop_front();
                pods.push_back(pod());
                restarts.fetch_add(1, Relaxed);
            }
        });
        let started = Instant::now();
        within(GRACE * 5, "the staying pods' copies to go", || {
            thread::sleep(Duration::from_secs(1));
            let released = agent
                .metrics()
                .count("busymount_copies_released_total", &[]);
            released >= (staying.len() * VOLUMES) as u64
        });
        let (cleared, before) = (started.elapsed(), restarts.load(Relaxed));

        let longest = unstage(&names);

        let restarts = restarts.load(Relaxed) - before;
        println!(
            "copies gone after {cleared:?}; {restarts} restarts in {:?}; a flush failed for {longest:?}",
            started.elapsed()
        );
        assert!(restarts >= PODS);
    });

    for pod in &staying {
        pod.try_sh("ls /host/etc").expect_success();
    }
    let disks: Vec<_> = disks
        .lines()
        .filter(|disk| disk.contains("/fleet"))
        .collect();
    assert_eq!(disks.len(), VOLUMES);
    for disk in disks {
        let name = disk.rsplit('/').next().unwrap();
        let read = sh(format!(
            "e2fsck -fn {disk} >/dev/null 2>&1; exec debugfs -R 'cat file' {disk}"
        ));
        assert_eq!(read, name);
    }
}
