//! The machine that the commands run on: its programs, its packages and the cache.

pub mod cache;
pub mod conda;
pub mod debian;

use std::{
    env,
    ffi::OsStr,
    fmt::Display,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    time::Instant,
};

use anyhow::{Context, Result, ensure};

/// The root of the repository.
pub fn checkout() -> PathBuf {
    // Cargo sets this at run time too, which stays right when a built checkout is moved.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    let mut root = PathBuf::from(xtask);
    root.pop();
    root
}

/// Says what is about to happen, and how long the command has been running.
pub fn step(what: impl Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    eprintln!("[{:2}:{:02}] {what}", seconds / 60, seconds % 60);
}

/// Ways to run a program for which failure is an error that names it.
pub trait Run {
    /// Runs with the terminal as its output.
    fn run(&mut self) -> Result<()>;
    /// Runs silently and returns the standard output. An error carries all that was printed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "{self:?} failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_start(self))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.success(),
            "{self:?} failed ({})\n{stdout}{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(stdout.into_owned())
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

/// Finds a program on `PATH`, or in the `sbin` directories that Debian leaves off a user's.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}

/// A command for `program`, which is first installed from `package` if it is missing.
pub fn tool(program: &str, package: &str) -> Result<Command> {
    if find(program).is_none() {
        install(&[package])?;
    }
    let path = find(program).with_context(|| format!("{package} did not bring {program}"))?;
    Ok(Command::new(path))
}

/// A command that runs as root, through `sudo` for anyone else.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0) {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg("--preserve-env=http_proxy,https_proxy,no_proxy");
    sudo.arg(program);
    sudo
}

/// Like [`as_root`], in mount and PID namespaces of its own: the scripts of a guest's packages see
/// none of this machine's processes, and what they mount or start ends with them.
pub fn as_root_in_namespaces(program: &str) -> Command {
    let mut unshare = as_root("unshare");
    unshare.args(["--mount", "--pid", "--mount-proc", "--kill-child", program]);
    unshare
}

/// Installs those of the distribution's `packages` that are missing.
pub fn install(packages: &[&str]) -> Result<()> {
    if packages.iter().all(|package| is_installed(package)) {
        return Ok(());
    }
    let _one_apt_at_a_time = cache::lock("apt")?;
    let missing: Vec<_> = packages
        .iter()
        .copied()
        .filter(|package| !is_installed(package))
        .collect();
    let names = missing.join(", ");
    ensure!(
        find("apt-get").is_some(),
        "this needs Debian or Ubuntu, to install {names}"
    );
    step(format_args!("Installing {names} with apt-get"));
    // One unreachable third-party source fails the update, and need not fail the installation.
    let update = as_root("apt-get").arg("update").read();
    let installed = as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install"])
        .args(["--yes", "--no-install-recommends"])
        .args(["-o", "DPkg::Lock::Timeout=300"])
        .args(missing)
        .stdin(Stdio::null())
        .read();
    match (installed, update) {
        (Ok(_), _) => Ok(()),
        (Err(error), Ok(_)) => Err(error),
        (Err(error), Err(update)) => Err(update.context(error)),
    }
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}", package])
        .read()
        .is_ok_and(|status| status == "installed")
}

/// Writes a file and the directories above it. One that starts with `#!` is made executable.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let contents = contents.as_ref();
    make_parent(path)?;
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    if contents.starts_with(b"#!") {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Copies a file, making the directories above its copy.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    make_parent(to)?;
    fs::copy(from, to)
        .map(drop)
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

/// Copies the files below `from` to the same places below `to`.
pub fn copy_below(from: &Path, to: &Path) -> Result<()> {
    let mut files = files_below(from)?.into_iter();
    files.try_for_each(|file| copy(&file, &to.join(file.strip_prefix(from)?)))
}

fn make_parent(path: &Path) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .with_context(|| format!("cannot make the directory of {}", path.display()))
}

/// Every file below `directory`, in order of path.
pub fn files_below(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_below(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
