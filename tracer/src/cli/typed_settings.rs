//! The settings that were typed, which every `busymount` command in the advice repeats. Without
//! them it would ask another agent, or take more devices than were planned.

use std::os::unix::ffi::OsStrExt;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use tracer_model::printable;

/// A setting is a flag that has a variable too. One that is set by its variable needs no repeating.
pub struct TypedSettings {
    /// How each subcommand's line begins, and what to add to it.
    endings: Vec<(String, String)>,
}

impl TypedSettings {
    pub fn new(program: &Command, matches: &ArgMatches) -> Self {
        let typed = matches.subcommand().map_or(matches, |(_, typed)| typed);
        let is_typed = |id: &str| {
            typed.ids().any(|known| known == id)
                && typed.value_source(id) == Some(ValueSource::CommandLine)
        };
        let ending = |subcommand: &Command| {
            let mut ending = String::new();
            for flag in subcommand.get_arguments() {
                let id = flag.get_id().as_str();
                let Some(name) = flag.get_env().and(flag.get_long()).filter(|_| is_typed(id))
                else {
                    continue;
                };
                for value in typed.get_raw(id).into_iter().flatten() {
                    let value = printable(value.as_bytes()).shell_word();
                    ending.extend([" --", name, "=", &value]);
                }
            }
            (format!("busymount {} ", subcommand.get_name()), ending)
        };
        Self {
            endings: program.get_subcommands().map(ending).collect(),
        }
    }

    /// Those that the subcommand takes, each after a space.
    pub fn of(&self, subcommand: &str) -> &str {
        let start = format!("busymount {subcommand} ");
        let found = self.endings.iter().find(|(known, _)| *known == start);
        found.map_or("", |(_, ending)| ending)
    }

    /// Gives each `busymount` command those that it takes, unless it has them.
    pub fn add_to<'a>(&self, commands: impl IntoIterator<Item = &'a mut String>) {
        for command in commands {
            let mut endings = self.endings.iter();
            if let Some((_, ending)) = endings.find(|(start, _)| command.starts_with(start))
                && !command.ends_with(ending)
            {
                command.push_str(ending);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn advised(typed: &str, command: &str) -> String {
        let program = super::super::Command::command();
        let matches = program.clone().try_get_matches_from(typed.split(' '));
        let mut command = command.to_owned();
        TypedSettings::new(&program, &matches.unwrap()).add_to([&mut command]);
        command
    }

    #[test]
    fn a_command_gets_the_settings_that_it_takes_and_no_other_flag() {
        let typed = "busymount why a --all --json --state.directory /s --device.exclude ^b|c$ --at-risk.paths /x,/y";
        let settings = "--device.exclude='^b|c$' --at-risk.paths=/x --at-risk.paths=/y";
        for (command, expected) in [
            (
                "busymount release a",
                format!(" --state.directory=/s {settings}"),
            ),
            ("busymount check-disk a", format!(" {settings}")),
            ("umount /mnt", String::new()),
        ] {
            let expected = format!("{command}{expected}");
            assert_eq!(advised(typed, command), expected);
            assert_eq!(advised(typed, &expected), expected);
            assert_eq!(advised("busymount release a --apply", command), command);
        }
    }
}
