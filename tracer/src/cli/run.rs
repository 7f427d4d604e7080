//! `busymount run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::flags::{self, NodeFlags, Socket, StateDirectory};
use crate::agent::{self, Options, Policy};
use crate::sinks::web::ListenAddress;

const DEFAULT_ADDRESS: &str = ":10116";
const DEFAULT_LIMIT: &str = "1000";

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to serve HTTP; may be repeated [default: :10116, or nowhere with --textfile.directory]
    #[arg(
        long = "web.listen-address",
        value_name = "ADDRESS",
        env = "BUSYMOUNT_WEB_LISTEN_ADDRESS",
        value_delimiter = ','
    )]
    listen: Vec<String>,
    /// TLS and basic authentication for those addresses, in the format of Prometheus's exporters
    #[arg(
        long = "web.config.file",
        value_name = "FILE",
        env = "BUSYMOUNT_WEB_CONFIG_FILE"
    )]
    web_config: Option<OsString>,
    /// Also serve /healthz and /readyz here, in plain HTTP and with no password, for kubelet's probes
    #[arg(
        long = "health.listen-address",
        value_name = "ADDRESS",
        env = "BUSYMOUNT_HEALTH_LISTEN_ADDRESS"
    )]
    health: Option<String>,
    /// The path of the metrics
    #[arg(long = "web.telemetry-path", value_name = "PATH", env = "BUSYMOUNT_WEB_TELEMETRY_PATH", default_value = "/metrics", value_parser = url_path)]
    metrics_path: String,
    /// Answer `kubectl busymount` on this port of 127.0.0.1. Only root may ask
    #[arg(long = "reports.port", value_name = "PORT", env = "BUSYMOUNT_REPORTS_PORT", value_parser = clap::value_parser!(u16).range(1..))]
    reports_port: Option<u16>,
    /// Write the metrics to busymount.prom in this directory; implies --keep-running
    #[arg(
        long = "textfile.directory",
        value_name = "DIR",
        env = "BUSYMOUNT_TEXTFILE_DIRECTORY"
    )]
    textfile_directory: Option<OsString>,
    /// How long a device must be leaked or at risk before it is exported
    #[arg(long = "leak.grace", value_name = "DURATION", env = "BUSYMOUNT_LEAK_GRACE", default_value = "30s", value_parser = flags::duration)]
    grace: Duration,
    /// Stay up and export that it is down, where tracing is impossible
    #[arg(long, env = "BUSYMOUNT_KEEP_RUNNING", value_parser = clap::builder::FalseyValueParser::new())]
    keep_running: bool,
    /// Remove each copy that puts a volume at risk, once it has outlasted the grace. Its workload
    /// loses its view of that volume
    #[arg(long = "release.automatic", env = "BUSYMOUNT_RELEASE_AUTOMATIC", value_parser = switch)]
    automatic: bool,
    /// Workloads whose copies it leaves: NAMESPACE/POD, a job, container, unit or command; * is any text
    #[arg(
        long = "release.exclude",
        value_name = "WORKLOAD,…",
        env = "BUSYMOUNT_RELEASE_EXCLUDE"
    )]
    spared: Vec<String>,
    /// The most copies that it removes in a minute
    #[arg(long = "release.limit", value_name = "COUNT", env = "BUSYMOUNT_RELEASE_LIMIT", default_value = DEFAULT_LIMIT, value_parser = limit)]
    limit: usize,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
    #[command(flatten)]
    node: NodeFlags,
}

/// What changes the node is switched on by a clear yes alone.
fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" | "" => Ok(false),
        _ => Err("write true or false"),
    }
}

/// An empty variable is an unset one.
fn limit(text: &str) -> Result<usize, &'static str> {
    let text = Some(text.trim()).filter(|text| !text.is_empty());
    let limit = text.unwrap_or(DEFAULT_LIMIT).parse().ok();
    (limit.filter(|&limit| limit > 0)).ok_or("write a whole number of copies, from 1")
}

fn url_path(text: &str) -> Result<String, &'static str> {
    let is_plain = text.starts_with('/')
        && text
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte));
    if is_plain && !["/healthz", "/readyz"].contains(&text) {
        Ok(text.to_owned())
    } else {
        Err("write a path like /metrics, other than /healthz and /readyz")
    }
}

pub fn main(arguments: Arguments) -> u8 {
    let is_silent = arguments.node.log_level == tracing::level_filters::LevelFilter::OFF;
    let Err(error) = options(arguments).and_then(|options| agent::run(&options)) else {
        return 0;
    };
    tracing::error!(event = "failed", "{error:#}");
    if is_silent {
        super::note(format_args!("{error:#}"));
    }
    2
}

fn options(arguments: Arguments) -> anyhow::Result<Options> {
    let settings = arguments.node.settings()?;
    let textfile_directory = arguments.textfile_directory.filter(|path| !path.is_empty());
    let mut listen = Vec::new();
    for address in arguments.listen.iter().map(|address| address.trim()) {
        if !address.is_empty() && !listen.contains(&address) {
            listen.push(address);
        }
    }
    if listen.is_empty() && textfile_directory.is_none() {
        listen.push(DEFAULT_ADDRESS);
    }
    let listen = (listen.iter()).map(|text| ListenAddress::parse(text, "--web.listen-address"));
    let health = (arguments.health.filter(|text| !text.is_empty()))
        .map(|text| ListenAddress::parse(text.trim(), "--health.listen-address"));
    // As for node_exporter, an empty name is no file.
    let web_config = arguments.web_config.filter(|path| !path.is_empty());
    let policy = Policy::new(&arguments.spared, arguments.limit)
        .map_err(|error| anyhow::anyhow!("--release.exclude: {error}"))?;
    Ok(Options {
        automatic: arguments.automatic.then_some(policy),
        listen: listen.collect::<anyhow::Result<_>>()?,
        web_config: web_config.map(PathBuf::from),
        health: health.transpose()?,
        metrics_path: arguments.metrics_path,
        reports: (arguments.reports_port)
            .map(|port| ListenAddress::loopback(port, "--reports.port")),
        keep_running: arguments.keep_running || textfile_directory.is_some(),
        textfile_directory: textfile_directory.map(Into::into),
        socket: arguments.socket.socket,
        state_directory: arguments.state.path(),
        grace: arguments.grace,
        settings,
    })
}
