//! Text as an operator sees it, on a real pseudo-terminal.

use std::{
    fs::{self, File},
    io::Read as _,
    os::fd::{FromRawFd, OwnedFd},
    process::Command,
    ptr,
};

use scenarios::{Agent, Container, Process, Propagation, Volume, busymount, check, sh};
use serde_json::json;

/// What the script writes to a terminal of that width.
fn on_terminal(columns: u16, script: &str) -> String {
    let size = libc::winsize {
        ws_row: 24,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let (mut screen, mut line) = (-1, -1);
    // SAFETY: the pointers are valid or null, and the two descriptors are new.
    let (mut screen, line) = unsafe {
        let result = libc::openpty(
            &raw mut screen,
            &raw mut line,
            ptr::null_mut(),
            ptr::null(),
            &raw const size,
        );
        assert_eq!(result, 0, "no pseudo-terminal");
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(line))
    };
    let mut child = Command::new("sh")
        .args(["-c", script])
        .env("TERM", "xterm")
        .env_remove("COLUMNS")
        .stdout(line)
        .spawn()
        .unwrap();
    let mut bytes = Vec::new();
    // It ends in EIO, once the other side is closed.
    screen.read_to_end(&mut bytes).unwrap_err();
    child.wait().unwrap();
    let text = String::from_utf8(bytes).unwrap().replace("\r\n", "\n");
    println!("$ {script}\n{text}");
    text
}

fn without_colour(text: &str) -> String {
    let mut parts = text.split('\x1b');
    let first = parts.next().into_iter();
    first
        .chain(parts.map(|it| it.split_once('m').unwrap().1))
        .collect()
}

fn commands(text: &str) -> Vec<&str> {
    let lines = text
        .lines()
        .filter_map(|it| it.strip_prefix("            "));
    lines.filter(|it| !it.starts_with(' ')).collect()
}

#[track_caller]
fn expect_fit(text: &str, columns: usize) {
    let is_fit = |line: &str| line.chars().count() <= columns || line.contains("busymount release");
    assert!(text.lines().skip(1).all(is_fit), "{text}");
}

/// A container with the node's root at `destination`, and the record that containerd has of a pod's.
fn pod(number: u8, name: &str, destination: &str) -> Container {
    let id = format!("{number:02x}").repeat(32);
    let cgroup = format!("/kubepods/pod{}-5b1f-4c5e-9d0a-0123456789ab/{id}", &id[..8]);
    let record = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}");
    let spec = Container::spec().bind("/", destination, Propagation::Private);
    spec.edit(|config| {
        config["linux"]["cgroupsPath"] = cgroup.into();
        config["annotations"] = json!({
            "io.kubernetes.cri.sandbox-namespace": "monitoring",
            "io.kubernetes.cri.sandbox-name": name,
            "io.kubernetes.cri.container-name": "main",
        });
        fs::create_dir_all(&record).unwrap();
        fs::write(format!("{record}/config.json"), config.to_string()).unwrap();
    })
    .start()
}

#[test]
fn eleven_volumes_in_three_pods_fit_a_screen_and_one_command_cures_them() {
    let agent = Agent::start_with(Agent::NO_GRACE);
    let volumes = [(); 11].map(|()| Volume::staged());
    let names = volumes.each_ref().map(Volume::name);
    let _pods = [
        pod(0xa1, "exporter-x7k2p", "/host"),
        pod(0xb2, "tuned-bq2zx", "/host"),
        pod(0xc3, "scanner-0", "/rootfs"),
    ];
    let at_risk = on_terminal(80, "NO_COLOR=1 busymount check --at-risk");
    assert_eq!(commands(&at_risk), ["busymount release --at-risk"]);
    volumes.iter().for_each(Volume::unmount);
    scenarios::try_sh(format!("dmsetup remove {}", names.join(" "))).expect_busy();
    agent.expect_failures("dmsetup", 11);

    let coloured = on_terminal(80, "busymount check");

    let text = without_colour(&coloured);
    assert!(text != coloured && text.starts_with("11 blocked: ") && text.lines().count() < 45);
    for plain in ["NO_COLOR=1", "TERM=dumb"] {
        assert_eq!(on_terminal(80, &format!("{plain} busymount check")), text);
    }
    expect_fit(&text, 80);
    assert!(
        names
            .iter()
            .all(|name| text.contains(&format!("  {name}  blocked")))
    );
    let groups = text.split("\n\n").filter(|it| it.starts_with("Cause"));
    let words = [
        "exporter-x7k2p",
        "tuned-bq2zx",
        "/host",
        "scanner-0",
        "/rootfs",
    ];
    assert_eq!(
        groups
            .map(|group| words.map(|it| group.contains(it)))
            .collect::<Vec<_>>(),
        [
            [true, true, true, false, false],
            [false, false, false, true, true]
        ]
    );
    let first = names[0];
    for command in ["why", "history", "release"] {
        let shown = on_terminal(72, &format!("busymount {command} {first}"));
        expect_fit(&format!("\n{}", without_colour(&shown)), 72);
        assert!(command == "release" || shown.contains('\x1b'));
    }
    for command in ["why", "history"] {
        busymount(&[command, first]).expect_text("for pod monitoring/scanner-0 (container main): set mountPropagation: HostToContainer on the volumeMount at /rootfs");
    }
    let json = on_terminal(40, &format!("busymount why {first} --json"));
    assert!(!json.contains(['\x1b', '…']));
    let full = busymount(&["check", "--full"]).expect_code(1).stdout;
    assert_eq!(full.matches("multipath) is blocked").count(), 11);
    assert_eq!(full.lines().next(), text.lines().next());

    assert_eq!(
        commands(&text),
        ["busymount release --all", "busymount release --all --apply"]
    );
    sh(commands(&text).join("\n"));
    assert!(volumes.iter().all(|it| it.open_count() == 0));
}

#[test]
fn what_no_release_frees_gets_its_own_steps_and_a_name_makes_no_escape() {
    let agent = Agent::start_with(Agent::NO_GRACE);
    let (leaked, open) = (Volume::staged(), Volume::unmounted());
    let _copy = leaked.leak();
    let _reader = Process::spawn(format!(
        r"exec 3<{}; cd $(mktemp -d); mkfifo f; printf '\033[2J\tx' >/proc/self/comm; read _ <f",
        open.path()
    ))
    .once_named("\x1b[2J\tx");
    open.flush().expect_busy();
    agent.expect_failures("multipath", 1);

    let coloured = on_terminal(60, "busymount check");

    assert!(coloured.contains(r"\x1b[2J\x09x") && !coloured.contains("\x1b[2J"));
    let text = without_colour(&coloured);
    assert!(commands(&text).contains(&&*format!("busymount release {leaked} --apply")));
    assert!(!text.contains("--all") && !text.contains(&format!("release {open}")));
    sh(commands(&text).join("\n"));
    scenarios::eventually("both to be free", || check(&[]).is_empty());
}

#[test]
fn a_hash_is_short_except_in_a_command_and_is_taken_back_as_it_was_shown() {
    let uid = "ae77c1d2-5b1f-4c5e-9d0a-0123456789ab";
    let path = format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~projected/token");
    sh(format!("mkdir -p {path}; mount -t tmpfs none {path}"));
    let _unmount = scenarios::Cleanup::new(format!("umount {path}"));
    let _user = Process::holding(format!("cd {path}"));

    let text = on_terminal(80, &format!("NO_COLOR=1 busymount why {path}"));

    let (with, without): (Vec<_>, Vec<_>) = text.lines().partition(|it| it.contains(uid));
    assert_eq!(with, [format!("            umount '{path}'")]);
    assert!(without[0].contains("/pods/ae77c1d2…/volumes/"));
    busymount(&["why", "ae77c1d2…"])
        .expect_code(1)
        .expect_text(&path);
    let shown = without[0].split(' ').next().unwrap();
    busymount(&["why", shown])
        .expect_code(2)
        .expect_text("was shortened");
}

#[test]
fn a_failed_unmount_a_fault_and_a_leak_on_no_device_each_have_their_cure() {
    let _agent = Agent::start_with(Agent::NO_GRACE);
    let share = "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-share/globalmount";
    let token = "/var/lib/kubelet/pods/0d1e2f3a-5b1f-4c5e-9d0a-0123456789ab/volumes/kubernetes.io~projected/token";
    sh(format!(
        "mkdir -p {share} {token}; mount -t tmpfs tank/share {share}"
    ));
    let _copy = scenarios::Namespace::copy(Propagation::Private);
    sh(format!("umount {share}; mount -t tmpfs tmpfs {token}"));
    let mut user = Process::holding(format!("cd {token}"));
    scenarios::try_sh(format!("umount {token} || umount {token}")).expect_busy();
    let suspended = Volume::blank();
    sh(format!("dmsetup suspend {suspended}"));

    let text = on_terminal(80, "NO_COLOR=1 busymount check --all");

    for words in [
        "1 blocked, 1 leaked, 1 broken: ",
        "Waiting   pod with uid 0d1e2f3a…",
        &format!("(pid {}) has", user.pid()),
        &format!("Fault     {suspended} is suspended"),
        "pvc-share",
    ] {
        assert!(text.contains(words), "no {words}");
    }
    expect_fit(&on_terminal(80, "NO_COLOR=1 busymount list"), 80);
    for command in commands(&text) {
        sh(command);
        if command.starts_with("kill") {
            scenarios::eventually("it to end", || user.status().is_some());
        }
    }
    assert!(check(&["--all"]).is_empty());
}
