//! Which cluster, and as whom: kubectl's flags.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tracer_model::printable;

use super::{Api, inert};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// A node that is down keeps a whole check waiting for this long.
const DEFAULT_NODE_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// How long to wait for one request, or for one node; 0 is a day [default: 30s, and 15s for a node]
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    request_timeout: Option<Duration>,
}

/// As for kubectl, a bare number is seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let with_unit = || Duration::try_from(text.parse::<jiff::SignedDuration>().ok()?).ok();
    match text
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(with_unit)
    {
        Some(Duration::ZERO) => Ok(LONGEST_TIMEOUT),
        Some(duration) => Ok(duration.min(LONGEST_TIMEOUT)),
        None => Err("write a duration like 30s or 2m"),
    }
}

impl Connection {
    pub async fn open(&self) -> Result<Api> {
        let unusable = |cause: &dyn std::fmt::Display| {
            anyhow!(
                "cannot use the kubeconfig: {}. `kubectl config get-contexts` lists its contexts; \
                 name one with --context, or another file with --kubeconfig",
                inert(cause)
            )
        };
        let mut config = self.config().await.map_err(|it| unusable(&it))?;
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }
        Ok(Api {
            server: config.cluster_url.to_string(),
            client: config.try_into().map_err(|it| unusable(&it))?,
            timeout: self.request_timeout.unwrap_or(DEFAULT_TIMEOUT),
            node_timeout: self.request_timeout.unwrap_or(DEFAULT_NODE_TIMEOUT),
        })
    }

    async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
        };
        let is_chosen = self.context.is_some() || self.cluster.is_some() || self.user.is_some();
        let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        Ok(match &self.kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            None if is_in_pod && !is_chosen => Config::infer().await?,
            None => Config::from_kubeconfig(&options).await?,
        })
    }

    /// What an advised `kubectl` command needs to go to the same cluster, each with a space before it.
    pub fn flags(&self) -> String {
        let kubeconfig = (self.kubeconfig.as_ref()).map(|it| it.to_string_lossy().into_owned());
        let flags = [
            ("kubeconfig", &kubeconfig),
            ("context", &self.context),
            ("cluster", &self.cluster),
            ("user", &self.user),
            ("as", &self.as_user),
        ];
        let given = (flags.into_iter()).filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
        let groups = self.as_group.iter().map(|group| ("as-group", group));
        let words = given
            .chain(groups)
            .map(|(flag, value)| format!(" --{flag}={}", printable(value).shell_word()));
        words.collect()
    }
}
