//! `kubectl busymount lint`

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use tracer_model::text::counted;
use tracer_model::{Printable, printable};
use walkdir::WalkDir;

use super::Common;
use crate::api::inert;
use crate::lint::{Finding, Linted, MAX_BYTES, lint};
use crate::manifests::KubeletDirectories;
use crate::output::{SCHEMA, note, print, show};

#[derive(clap::Args)]
pub struct Arguments {
    /// YAML or JSON; a directory of such files; or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "filename")]
    files: Vec<PathBuf>,
    /// The same, as kubectl takes it
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    kubelet: KubeletDirectories,
}

#[derive(Default, Serialize)]
struct Answer {
    schema: u32,
    objects: usize,
    findings: Vec<Finding>,
    errors: Vec<Unread>,
}

#[derive(Serialize)]
struct Unread {
    file: Printable,
    message: String,
}

pub fn main(common: &Common, arguments: &Arguments) -> Result<u8> {
    let mut answer = Answer {
        schema: SCHEMA,
        ..Answer::default()
    };
    for path in arguments.files.iter().chain(&arguments.filename) {
        if path.is_dir() && path != "-" {
            answer.add_directory(path, &arguments.kubelet);
        } else {
            answer.add(path, read(path, &arguments.kubelet));
        }
    }
    if common.is_structured() {
        show(common.output, &answer, |_| String::new())?;
    } else if answer.objects > 0 || !answer.findings.is_empty() {
        // Editors and CI read these lines, so none is wrapped.
        print(
            answer
                .findings
                .iter()
                .map(|it| it.to_string() + "\n")
                .collect::<String>(),
        )?;
        let found = counted(answer.findings.len(), "mount to fix", "mounts to fix");
        note(format_args!(
            "{found} in {}",
            counted(answer.objects, "object", "objects")
        ));
    }
    for Unread { file, message } in &answer.errors {
        note(format_args!("cannot read {file}: {message}"));
    }
    Ok(if answer.errors.is_empty() {
        (!answer.findings.is_empty()).into()
    } else {
        2
    })
}

impl Answer {
    fn add(&mut self, path: &Path, linted: Result<Linted>) {
        match linted {
            Ok(linted) => {
                self.objects += linted.objects;
                self.findings.extend(linted.findings);
            }
            Err(error) => self.errors.push(Unread {
                file: name(path),
                message: error.to_string(),
            }),
        }
    }

    fn add_directory(&mut self, directory: &Path, kubelet: &KubeletDirectories) {
        let is_manifest = |path: &Path| {
            let extension = path.extension().unwrap_or_default();
            path.is_file()
                && ["yaml", "yml", "json"]
                    .iter()
                    .any(|it| extension.eq_ignore_ascii_case(it))
        };
        let before = (self.objects, self.errors.len());
        let walk = WalkDir::new(directory)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        for entry in walk.filter_entry(|it| {
            it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".")
        }) {
            match entry {
                Ok(entry) if is_manifest(entry.path()) => {
                    self.add(entry.path(), read_any(entry.path(), kubelet));
                }
                Ok(_) => {}
                Err(error) => {
                    self.add(directory, Err(anyhow::Error::msg(inert(error))));
                }
            }
        }
        if before == (self.objects, self.errors.len()) {
            self.add(
                directory,
                Err(anyhow!(
                    "no .yaml, .yml or .json file in it has a Kubernetes object"
                )),
            );
        }
    }
}

fn name(path: &Path) -> Printable {
    printable(if path == "-" {
        b"<stdin>"
    } else {
        path.as_os_str().as_encoded_bytes()
    })
}

/// What was named must have an object: the empty output of a command that failed is not to pass.
fn read(path: &Path, kubelet: &KubeletDirectories) -> Result<Linted> {
    let linted = read_any(path, kubelet)?;
    if linted.objects == 0 && linted.findings.is_empty() {
        bail!("it has no Kubernetes object");
    }
    Ok(linted)
}

fn read_any(path: &Path, kubelet: &KubeletDirectories) -> Result<Linted> {
    let file: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(lint(&name(path), &bytes, kubelet)?)
}
