//! `busymount manual`: the man pages, made from the same definitions as `--help`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::CommandFactory as _;

use super::{Command, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the main page and one for each subcommand into this directory
    directory: Option<PathBuf>,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    // `help` has no page for the main one to refer to.
    let command = Command::command().disable_help_subcommand(true);
    if let Some(directory) = arguments.directory {
        clap_mangen::generate_to(command, &directory)
            .with_context(|| format!("cannot write the man pages to {}", directory.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        print(&page)?;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_listed_subcommand_has_a_page() {
        let pages = tempfile::tempdir().unwrap();
        let directory = Some(pages.path().to_owned());
        main(Arguments { directory }).unwrap();
        let read = |name: &str| std::fs::read_to_string(pages.path().join(name));
        for subcommand in Command::command().get_subcommands() {
            let page = read(&format!("busymount-{}.1", subcommand.get_name()));
            assert_eq!(page.is_err(), subcommand.is_hide_set(), "{subcommand}");
        }
        assert!(read("busymount.1").unwrap().contains(r"busymount\-why(1)"));
        assert!(read("busymount-why.1").unwrap().contains("Exit code"));
    }
}
