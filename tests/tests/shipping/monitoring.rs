//! Prometheus, Alertmanager and `node_exporter`, as Debian packages them.

use std::{
    collections::BTreeMap,
    fmt::Write as _,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use regex_lite::{Captures, Regex};
use scenarios::{Process, Scratch, eventually, http_get, sh, within};
use serde::Deserialize;
use serde_json::{Value, json};

/// The shipped alert rules.
pub fn rules() -> String {
    fs::read_to_string("/checkout/dashboards/alerts.yaml").unwrap()
}

pub type Labels = BTreeMap<String, String>;

#[derive(Debug, Deserialize)]
pub struct Series {
    #[serde(rename = "metric")]
    pub labels: Labels,
    value: (f64, String),
}

impl Series {
    pub fn value(&self) -> f64 {
        self.value.1.parse().expect("a sample should be a number")
    }
}

pub struct Prometheus {
    _server: Process,
}

impl Prometheus {
    const ADDRESS: &str = "127.0.0.1:9090";

    /// Scrapes each job's one address, and returns once it has. It has the shipped rules, except
    /// that an alert waits two seconds for each minute of its `for` and `keep_firing_for`.
    pub fn start(jobs: &[(&str, &str)]) -> Self {
        Self::start_with(jobs, &json!({}), &rules())
    }

    /// With more labels for each target, and these rules.
    pub fn start_with(jobs: &[(&str, &str)], labels: &Value, rules: &str) -> Self {
        let target = |address| json!([{"targets": [address], "labels": labels}]);
        let scrapes = jobs
            .iter()
            .map(|(job, address)| json!({"job_name": job, "static_configs": target(*address)}));
        let prometheus = Self::scraping(&scrapes.collect::<Vec<_>>(), rules);
        eventually("every target to be scraped", || {
            prometheus.query("up == 1").len() == jobs.len()
        });
        prometheus
    }

    /// With these `scrape_configs`, which need not succeed.
    pub fn scraping(scrapes: &[Value], rules: &str) -> Self {
        let directory = Scratch::new();
        let waits = Regex::new(r"for: (\d+)m\n").unwrap();
        let rules = waits.replace_all(rules, |wait: &Captures| {
            format!("for: {}s\n", 2 * wait[1].parse::<u32>().unwrap())
        });
        let config = json!({
            "global": {"scrape_interval": "3s", "evaluation_interval": "2s"},
            "rule_files": [directory.write("rules.yaml", rules.as_bytes())],
            "scrape_configs": scrapes,
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [Alertmanager::ADDRESS]}]}]},
        });
        let config = directory.write("config.yaml", config.to_string());
        Self {
            _server: serve(
                &format!("prometheus --config.file={config} --storage.tsdb.path={directory}/data"),
                Self::ADDRESS,
                "/-/ready",
            ),
        }
    }

    /// Returns once `alert`, which must be pending or firing, has been evaluated more than
    /// `seconds` from now.
    #[track_caller]
    pub fn keep_evaluating(&self, alert: &str, seconds: u32) {
        let end = self.query("vector(time())")[0].value() + f64::from(seconds);
        let latest = format!(r#"max(timestamp(ALERTS_FOR_STATE{{alertname="{alert}"}}))"#);
        eventually(&format!("{seconds} seconds of {alert}"), || {
            let latest = self.query(&latest);
            assert!(!latest.is_empty(), "{alert} has ended");
            latest[0].value() > end
        });
    }

    #[track_caller]
    #[expect(clippy::unused_self, reason = "the server must be running")]
    pub fn query(&self, expression: &str) -> Vec<Series> {
        let mut path = "/api/v1/query?query=".to_owned();
        for byte in expression.bytes() {
            write!(path, "%{byte:02x}").unwrap();
        }
        let (status, body) = http_get(Self::ADDRESS, &path).expect("Prometheus should answer");
        assert_eq!(status, 200, "{expression}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        Vec::deserialize(&answer["data"]["result"]).unwrap()
    }
}

/// An alert, as the webhook gets it.
#[derive(Clone, Debug, Deserialize)]
pub struct Notification {
    pub status: String,
    pub labels: Labels,
    pub annotations: Labels,
}

/// One request to the webhook: one page, or one ticket.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    pub receiver: String,
    pub group_labels: Labels,
    pub alerts: Vec<Notification>,
}

/// Delivers to a webhook in this process.
pub struct Alertmanager {
    _server: Process,
    delivered: Arc<Mutex<Vec<Message>>>,
}

impl Alertmanager {
    const ADDRESS: &str = "127.0.0.1:9093";

    /// Delivers every alert, ungrouped.
    pub fn start() -> Self {
        Self::configured(|webhooks| {
            let route = json!({"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"});
            let receiver = json!({"name": "hook", "webhook_configs": webhooks});
            json!({"route": route, "receivers": [receiver]}).to_string()
        })
    }

    /// Its waits are cut to four seconds.
    pub fn start_with_the_shipped_route() -> Self {
        let shipped = fs::read_to_string("/checkout/dashboards/alertmanager.yaml").unwrap();
        let waits = Regex::new(r"(group_wait|group_interval): \d+m").unwrap();
        let receivers = Regex::new(r"- name: \w+").unwrap();
        Self::configured(|webhooks| {
            let config = waits.replace_all(&shipped, "$1: 4s");
            let hooked = format!("$0\n    webhook_configs: {webhooks}");
            receivers.replace_all(&config, hooked).into_owned()
        })
    }

    fn configured(config: impl FnOnce(Value) -> String) -> Self {
        let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", webhook.local_addr().unwrap());
        let delivered = Arc::<Mutex<Vec<_>>>::default();
        let inbox = delivered.clone();
        thread::spawn(move || {
            for request in webhook.incoming() {
                let message = receive(&request.unwrap());
                inbox.lock().unwrap().push(message);
            }
        });

        let directory = Scratch::new();
        let config = directory.write("config.yaml", config(json!([{"url": url}])));
        let command = format!(
            "prometheus-alertmanager --config.file={config} --storage.path={directory} \
             --cluster.listen-address="
        );
        Self {
            _server: serve(&command, Self::ADDRESS, "/-/ready"),
            delivered,
        }
    }

    /// Fires alerts with these labels, as a Prometheus would.
    #[expect(clippy::unused_self, reason = "the server must be running")]
    pub fn post(&self, alerts: &[Labels]) {
        let alerts = alerts.iter().map(|labels| json!({"labels": labels}));
        let file = Scratch::new().write("alerts.json", alerts.collect::<Value>().to_string());
        sh(format!(
            "curl -sS --fail-with-body --json @{file} http://{}/api/v2/alerts",
            Self::ADDRESS
        ));
    }

    pub fn messages(&self) -> Vec<Message> {
        self.delivered.lock().unwrap().clone()
    }

    pub fn delivered(&self) -> Vec<Notification> {
        let messages = self.messages().into_iter();
        messages.flat_map(|message| message.alerts).collect()
    }

    /// Waits for a notification that `alert` is `firing` or `resolved`.
    #[track_caller]
    pub fn wait_for(&self, alert: &str, status: &str) -> Notification {
        let find = || {
            let mut all = self.delivered().into_iter();
            all.find(|one| one.labels["alertname"] == alert && one.status == status)
        };
        // The agent may take a minute to see that a fault has come or gone.
        let what = format!("{alert} to be {status}");
        within(Duration::from_mins(2), &what, || find().is_some());
        let found = find().unwrap();
        println!("{found:?}");
        found
    }
}

fn receive(mut connection: &TcpStream) -> Message {
    let mut request = BufReader::new(connection);
    let headers = request.by_ref().lines().map(Result::unwrap);
    let length = headers
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())
        .last();
    let message = serde_json::from_reader(request.take(length.unwrap())).unwrap();
    let answer = b"HTTP/1.0 204 No Content\r\n\r\n";
    connection.write_all(answer).unwrap();
    message
}

pub const NODE_EXPORTER: &str = "127.0.0.1:9100";

/// Runs as `nobody`, as it does in Kubernetes, with the collectors that rules and panels use.
pub fn start_node_exporter(textfiles: &Scratch) -> Process {
    let command = format!(
        "setpriv --reuid=nobody --regid=nogroup --clear-groups prometheus-node-exporter \
         --web.disable-exporter-metrics --collector.disable-defaults --collector.diskstats \
         --collector.uname --collector.textfile --collector.textfile.directory={textfiles}"
    );
    serve(&command, NODE_EXPORTER, "/")
}

fn serve(command: &str, address: &str, ready: &str) -> Process {
    let flags = format!("--log.level=warn --web.listen-address={address}");
    let mut server = Process::spawn(format!("exec {command} {flags}"));
    eventually(&format!("{address} to be ready"), || {
        assert_eq!(server.status(), None, "the server ended");
        matches!(http_get(address, ready), Some((200, _)))
    });
    server
}
