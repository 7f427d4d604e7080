//! Running commands. Each is printed, so that a failed scenario shows how it got there.

use std::{
    fmt,
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

/// Runs a script that must succeed, and returns its output without the last newline.
///
/// It waits for the output to close: start what keeps running with [`crate::Process`].
#[track_caller]
pub fn sh(script: impl AsRef<str>) -> String {
    let stdout = try_sh(script).expect_success().stdout;
    stdout.trim_end_matches('\n').to_owned()
}

/// Runs a script up to its first failure.
#[track_caller]
pub fn try_sh(script: impl AsRef<str>) -> Outcome {
    let script = script.as_ref();
    Outcome::run(Command::new("sh").args(["-ec", script]), script)
}

/// Runs `busymount` to its end.
#[track_caller]
pub fn busymount(arguments: &[&str]) -> Outcome {
    let shown = format!("busymount {}", arguments.join(" "));
    Outcome::run(Command::new("busymount").args(arguments), &shown)
}

/// `text` as one word of a script.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or 128 plus the signal, as a shell has it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let shown = format!("{command:?}");
        Self::run(command, &shown)
    }

    #[track_caller]
    fn run(command: &mut Command, shown: &str) -> Self {
        println!("$ {shown}");
        let output = command.stdin(Stdio::null()).output();
        let output = output.expect("the command should start");
        let signal = output.status.signal().unwrap_or_default();
        Self {
            code: output.status.code().unwrap_or(128 + signal),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

#[expect(
    clippy::return_self_not_must_use,
    reason = "assertions stand alone as often as they chain"
)]
impl Outcome {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit code {code}, got {self}");
        self
    }

    #[track_caller]
    pub fn expect_success(self) -> Self {
        self.expect_code(0)
    }

    #[track_caller]
    pub fn expect_failure(self) -> Self {
        assert!(self.code != 0, "expected a failure, got {self}");
        self
    }

    /// Asserts that the command failed, and said that something is in use.
    #[track_caller]
    pub fn expect_busy(self) -> Self {
        let text = self.text();
        let busy = text.contains("in use") || text.contains("busy");
        assert!(busy, "expected to hear that it is in use, got {self}");
        self.expect_failure()
    }

    /// Asserts that either stream has `words`.
    #[track_caller]
    pub fn expect_text(self, words: &str) -> Self {
        assert!(self.text().contains(words), "expected {words:?} in {self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "exit code {}:\n{}", self.code, self.text())
    }
}

/// A script that runs when this is dropped, and must succeed.
#[must_use]
pub struct Cleanup(String);

impl Cleanup {
    pub fn new(script: impl Into<String>) -> Self {
        Self(script.into())
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // After a failure the guest is thrown away, and tidying it might only hang.
        if !thread::panicking() {
            sh(&self.0);
        }
    }
}

/// A directory on the guest's root disk, with a path that needs no quoting.
///
/// It is never removed: that would detach every copy of a mount below it.
pub struct Scratch(String);

impl Scratch {
    #[expect(clippy::new_without_default, reason = "it makes a directory")]
    pub fn new() -> Self {
        let path = format!("/srv/scratch{:03}", serial_number());
        fs::create_dir_all(&path).expect("the root disk should be writable");
        Self(path)
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    /// Writes a file below it and returns the path. One that starts with `#!` is executable.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = format!("{self}/{name}");
        write(&path, contents.as_ref());
        path
    }
}

impl fmt::Display for Scratch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub(crate) fn write(path: &str, contents: &[u8]) {
    let mode = if contents.starts_with(b"#!") {
        0o755
    } else {
        0o644
    };
    let directory = Path::new(path).parent();
    directory
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, contents))
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .unwrap_or_else(|error| panic!("cannot write {path}: {error}"));
}

/// A number that no other call in this suite returns.
pub(crate) fn serial_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
