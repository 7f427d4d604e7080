//! `busymount release`

mod container;
mod log;
mod planner;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write as _};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracer_model::plan::{Goal, Outcome, Reason, Refusal, Release};
use tracer_model::{printable, text};

use self::log::ReleaseLog;
use self::planner::{Planner, Plans};
use super::flags::{self, FromFile, NodeFlags, Socket, StateDirectory};
use super::typed_settings::TypedSettings;
use super::{fitted, note, print, settings_notes, source};
use crate::json;
use crate::kernel::privileges;
use crate::release::{self, Applier};

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "these are flags")]
pub struct Arguments {
    #[arg(value_name = "TARGET", help = flags::TARGET, required_unless_present_any = ["all", "at_risk"])]
    targets: Vec<OsString>,
    /// Every device that is leaked or blocked, or with --at-risk, every volume at risk
    #[arg(long, conflicts_with = "targets")]
    all: bool,
    /// Remove the copies of a volume that the node still has mounted, which writes nothing
    #[arg(long)]
    at_risk: bool,
    /// Do it. Without this, only the plan is printed
    #[arg(long, conflicts_with = "from")]
    apply: bool,
    /// Do not ask first, where a mount may be no copy, or the disk cannot be checked
    #[arg(long, requires = "apply")]
    yes: bool,
    /// Ask there also if standard input is no terminal
    #[arg(long, requires = "apply", conflicts_with = "yes")]
    ask: bool,
    /// Shut down an XFS filesystem that another node has, or may have, mounted, so that it ends
    /// without a write. This node's unwritten changes are lost
    #[arg(long, requires = "apply", conflicts_with = "at_risk")]
    shutdown: bool,
    /// Print the plan and its result as JSON: an object for one TARGET, and otherwise an array
    #[arg(long)]
    json: bool,
    /// How long one device's unmounts may take in all
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    timeout: Duration,
    /// Look for the agent's socket in this container, and refuse if no agent answers there
    #[arg(long = "agent.container", value_name = "ID", value_parser = container::id, conflicts_with = "from")]
    agent_container: Option<String>,
    #[command(flatten)]
    file: FromFile,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
    #[command(flatten)]
    node: NodeFlags,
}

impl Arguments {
    fn goal(&self) -> Goal {
        if self.at_risk {
            Goal::AtRisk
        } else {
            Goal::Free
        }
    }

    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.targets.iter().map(|word| word.as_bytes())
    }

    /// The command that applies the plan.
    fn command(&self) -> String {
        let mut words: Vec<_> = self.words().map(|it| printable(it).shell_word()).collect();
        words.extend(words.is_empty().then(|| "--all".to_owned()));
        words.extend(self.at_risk.then(|| "--at-risk".to_owned()));
        format!("busymount release {} --apply", words.join(" "))
    }
}

pub fn main(mut arguments: Arguments, typed: &TypedSettings) -> Result<u8> {
    if let Some(id) = &arguments.agent_container {
        arguments.socket.socket = container::socket_in(id, &arguments.socket.socket)?;
    }
    let arguments = &arguments;
    let show = |mut plans: Plans| {
        let mut command = arguments.command();
        typed.add_to(advised(&mut plans.releases).chain([&mut command]));
        let text = text::release::plan(&plans.releases, Some(&command));
        finish(&plans, &text, arguments)
    };
    if let Some(path) = &arguments.file.from {
        settings_notes::of_snapshot(&arguments.node);
        return show(planner::of_snapshot(&source::read_file(path)?, arguments)?);
    }
    let mut planner = Planner::new(arguments)?;
    let mut plans = planner.plan()?;
    let missing = privileges::missing(release::CAPABILITIES);
    for release in &mut plans.releases {
        release.missing_privileges.clone_from(&missing);
    }
    if !arguments.apply {
        return show(plans);
    }
    if let Some(missing) = missing.filter(|_| plans.releases.iter().any(Release::is_planned)) {
        bail!(text::release::missing_privileges(&missing));
    }
    for release in &mut plans.releases {
        applier(&planner, arguments).check_disks(release);
    }
    if !plans.releases.iter().any(Release::is_planned) {
        return show(plans);
    }
    typed.add_to(advised(&mut plans.releases));
    confirm(&mut plans.releases, arguments)?;
    apply(&mut plans.releases, &mut planner, arguments)?;
    typed.add_to(advised(&mut plans.releases));
    finish(&plans, &text::release::results(&plans.releases), arguments)
}

/// The commands that the refusals offer.
fn advised(releases: &mut [Release]) -> impl Iterator<Item = &mut String> {
    let refusals = releases.iter_mut().flat_map(|it| &mut it.refusals);
    refusals.flat_map(|refusal| &mut refusal.commands)
}

fn applier<'a>(planner: &'a Planner, arguments: &Arguments) -> Applier<'a> {
    Applier {
        collector: &planner.collector,
        timeout: arguments.timeout,
        shutdown: arguments.shutdown,
    }
}

/// Nothing is done that the operator has not been shown. A "no" spares only the devices in doubt.
fn confirm(releases: &mut [Release], arguments: &Arguments) -> Result<()> {
    let plan = text::release::plan(releases, None);
    let shown = if arguments.json {
        io::stderr().write_all(plan.as_bytes())
    } else {
        writeln!(io::stdout(), "{}", fitted(&plan))
    };
    shown.context("cannot show the plan, so nothing was changed")?;
    let in_doubt = releases.iter_mut().filter(|it| it.needs_confirmation());
    let in_doubt: Vec<_> = in_doubt.collect();
    if in_doubt.is_empty() || arguments.yes || !(arguments.ask || io::stdin().is_terminal()) {
        return Ok(());
    }
    let names = text::some_of(in_doubt.iter().map(|release| release.name()), 10);
    let mut answer = String::new();
    write!(
        io::stderr(),
        "Release {names} all the same? {}",
        text::release::QUESTION_END
    )
    .and_then(|()| io::stdin().read_line(&mut answer))
    .context("cannot ask, so nothing was changed")?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        for release in in_doubt {
            release.refuse([Refusal::new(Reason::Declined)]);
        }
    }
    Ok(())
}

fn apply(releases: &mut [Release], planner: &mut Planner, arguments: &Arguments) -> Result<()> {
    let mut chosen: Vec<_> = releases.iter_mut().filter(|it| it.is_planned()).collect();
    let keys: Vec<_> = chosen.iter().map(|release| release.key).collect();
    if keys.is_empty() {
        return Ok(());
    }
    // Time has passed while the plan was shown.
    let now = planner.snapshot(&keys);
    for release in &mut chosen {
        release.confirm_by(&now);
    }
    drop(now);
    let mut log = ReleaseLog::start(&arguments.socket.socket).context("cannot catch signals")?;
    let applier = applier(planner, arguments);
    for (number, release) in (1..).zip(&mut chosen) {
        if release.is_planned() {
            applier.apply(release, &mut log);
        }
        if keys.len() > 1 {
            let (name, removed) = (release.name(), release.removed());
            let (devices, copies) = (keys.len(), release.steps.len());
            note(format_args!(
                "[{number}/{devices}] {name}: unmounted {removed} of {copies}"
            ));
        }
    }
    log.finish();
    let after = planner.snapshot_after(&keys);
    for release in chosen {
        release.conclude(&after);
    }
    Ok(())
}

fn finish(plans: &Plans, text: &str, arguments: &Arguments) -> Result<u8> {
    let Plans { releases, gaps } = plans;
    let is_blind = releases.is_empty() && !gaps.is_empty();
    match &releases[..] {
        // An empty list would be an "all clear".
        _ if is_blind => {}
        _ if !arguments.json => print(fitted(text))?,
        [only] if arguments.targets.len() == 1 => print(json::pretty(only))?,
        all => print(json::pretty(&all))?,
    }
    if !gaps.is_empty() {
        let gaps = text::some_of(gaps, 3);
        bail!("there may be more devices to release, as not all could be seen: {gaps}");
    }
    let codes = releases.iter().map(|release| match release.outcome {
        Outcome::Free | Outcome::NotAtRisk | Outcome::Planned | Outcome::Released => 0,
        Outcome::Refused => 1,
        Outcome::Failed => 2,
    });
    Ok(codes.max().unwrap_or(0))
}
