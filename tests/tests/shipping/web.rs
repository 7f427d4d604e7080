//! `--web.config.file`, beside a `node_exporter` that has the same file.

use std::fs;

use scenarios::{Agent, Process, Scratch, eventually, http_get, sh, try_sh};
use serde_json::json;

use crate::{
    certificates::{Certificates, PASSWORD, password_hash},
    monitoring::{NODE_EXPORTER, Prometheus},
};

const SECOND_ADDRESS: &str = "127.0.0.2:10116";
const HEALTH: &str = "127.0.0.1:10119";
const SERVER_NAMES: &str = "IP:127.0.0.1,IP:127.0.0.2";

fn start_agent(file: &str) -> Agent {
    let flags = [
        ["--web.config.file", file],
        ["--web.listen-address", Agent::ADDRESS],
        ["--web.listen-address", SECOND_ADDRESS],
        ["--health.listen-address", HEALTH],
    ];
    let agent = Agent::spawn("", flags.as_flattened());
    eventually("the agent to be ready", || {
        matches!(http_get(HEALTH, "/readyz"), Some((200, _)))
    });
    agent
}

/// Its paths are relative, and lead through a link as those of a Secret's volume do.
fn write_config(files: &Certificates, more_tls: &str) -> String {
    let text = format!(
        "tls_server_config:
  cert_file: current/server.crt
  key_file: current/server.key
  client_auth_type: RequireAndVerifyClientCert
  client_ca_file: clients.crt
{more_tls}
http_server_config:
  headers:
    X-Frame-Options: deny
basic_auth_users:
  prometheus: {}
",
        password_hash()
    );
    let path = format!("{files}/web.yaml");
    fs::write(&path, text).unwrap();
    path
}

#[test]
fn prometheus_scrapes_through_a_rotation_and_nobody_else_gets_in() {
    let (files, strangers) = (Certificates::new(), Certificates::new());
    files.issue("server", SERVER_NAMES);
    files.issue("client", "DNS:prometheus");
    files.self_signed("pinned");
    files.request("server-only", "-addext extendedKeyUsage=serverAuth");
    files.request("leaf", "-addext basicConstraints=CA:FALSE");
    files.self_signed("expired");
    for issuer in ["leaf", "expired"] {
        let options =
            format!("-CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=CA:FALSE");
        files.request(&format!("of-{issuer}"), &options);
    }
    strangers.issue("client", "DNS:prometheus");
    sh(format!(
        "cd {files}; ln -s . current; cat ca.crt pinned.crt server-only.crt leaf.crt >clients.crt
         openssl x509 -in expired.crt -key expired.key -days -1 >>clients.crt"
    ));
    let config = write_config(&files, "");
    let agent = start_agent(&config);
    let _node_exporter = Process::spawn(format!(
        "exec prometheus-node-exporter --collector.disable-defaults --log.level=error \
         --web.listen-address={NODE_EXPORTER} --web.config.file={config}"
    ));
    let login = format!("--user prometheus:{PASSWORD}");
    let admitted = format!("{} {login}", files.shown("client"));
    eventually("node_exporter to answer", || {
        files.status(&format!("https://{NODE_EXPORTER}/"), &admitted) == 200
    });

    for (scheme, options, status) in [
        ("https", admitted.clone(), 200),
        ("https", format!("{admitted} --tls-max 1.2"), 200),
        ("https", format!("{} {login}", files.shown("pinned")), 200),
        ("https", files.shown("client"), 401),
        ("https", format!("{admitted}2"), 401),
        ("https", login.clone(), 0),
        ("https", files.shown("leaf"), 401),
        ("https", files.shown("of-leaf"), 0),
        ("https", files.shown("of-expired"), 0),
        ("https", files.shown("server-only"), 0),
        ("https", format!("{} {login}", strangers.shown("client")), 0),
        ("http", login.clone(), 400),
    ] {
        for address in [NODE_EXPORTER, Agent::ADDRESS, SECOND_ADDRESS] {
            let url = format!("{scheme}://{address}/metrics");
            assert_eq!(files.status(&url, &options), status, "{url} {options}");
        }
    }
    let ready = format!("https://{}/readyz", Agent::ADDRESS);
    assert_eq!(files.status(&ready, &files.shown("client")), 401);
    assert_eq!(http_get(HEALTH, "/metrics").unwrap().0, 404);
    try_sh(format!(
        "curl -sI --cacert {files}/ca.crt {admitted} {ready}"
    ))
    .expect_text("x-frame-options: deny");
    agent.event("tls_failed");

    // The second job trusts only the authority that the server has yet to move to.
    let job = |name, authority: &Certificates| {
        json!({
            "job_name": name,
            "scheme": "https",
            "static_configs": [{"targets": [Agent::ADDRESS]}],
            "basic_auth": {"username": "prometheus", "password": PASSWORD},
            "tls_config": {
                "ca_file": format!("{authority}/ca.crt"),
                "cert_file": format!("{files}/client.crt"),
                "key_file": format!("{files}/client.key"),
            },
        })
    };
    let next = Certificates::new();
    next.issue("server", SERVER_NAMES);
    let prometheus = Prometheus::scraping(&[job("old", &files), job("new", &next)], "");
    let expect = |job: &str, is_valid: u8| {
        eventually(
            &format!("only {job} to scrape, with validity {is_valid}"),
            || {
                let found = prometheus.query(&format!(
                    "busymount_web_config_valid == {is_valid} and on (job) up == 1"
                ));
                matches!(&found[..], [only] if only.labels["job"] == job)
            },
        );
    };
    expect("old", 1);

    sh(format!("cp {next}/server.crt {files}"));
    expect("old", 0);
    let failure = agent.event("web_config_failed").to_string();
    assert!(failure.contains("is not the key of"), "{failure}");

    sh(format!("ln -sfn {next} {files}/current"));
    expect("new", 1);

    fs::write(&config, "").unwrap();
    expect("new", 0);
    assert_eq!(http_get(Agent::ADDRESS, "/metrics").unwrap().0, 400);
}

#[test]
fn names_versions_and_suites_narrow_who_is_admitted() {
    let files = Certificates::new();
    files.issue("server", SERVER_NAMES);
    sh(format!(
        "cd {files}; ln -s . current; cp ca.crt clients.crt"
    ));
    let agent = start_agent(&write_config(&files, ""));
    let status = |client: &str, options: &str| {
        let options = format!(
            "{} --user prometheus:{PASSWORD} {options}",
            files.shown(client)
        );
        files.status(&format!("https://{}/", Agent::ADDRESS), &options)
    };

    files.issue("client", "DNS:prometheus");
    let suites =
        "  cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, TLS_RSA_WITH_AES_128_CBC_SHA]";
    for (setting, refused, admitted) in [
        ("  min_version: TLS13", "--tls-max 1.2", "--tlsv1.3"),
        ("  max_version: TLS12", "--tlsv1.3", "--tls-max 1.2"),
        (
            "  curve_preferences: [CurveP384]",
            "--curves X25519",
            "--curves P-384",
        ),
        (
            suites,
            "--tls-max 1.2 --ciphers ECDHE-ECDSA-AES128-GCM-SHA256",
            "--tls-max 1.2 --ciphers ECDHE-ECDSA-AES256-GCM-SHA384",
        ),
    ] {
        write_config(&files, setting);
        assert_eq!(
            [refused, admitted].map(|it| status("client", it)),
            [0, 200],
            "{setting}"
        );
    }

    write_config(
        &files,
        "  max_version: TLS12\n  cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]",
    );
    assert_eq!(status("client", ""), 200);
    let failure = agent.event("web_config_failed").to_string();
    assert!(failure.contains("none for an ECDSA key"), "{failure}");

    write_config(
        &files,
        "  client_allowed_sans: [a.test, 127.0.0.9, 'spiffe://a.test/b', c@a.test]",
    );
    for (names, expected) in [
        ("DNS:b.a.test", 0),
        ("DNS:*.test", 0),
        ("DNS:other,DNS:a.test", 200),
        ("IP:127.0.0.9", 200),
        ("URI:spiffe://a.test/b", 200),
        ("email:c@a.test", 200),
    ] {
        files.issue("client", names);
        assert_eq!(status("client", ""), expected, "{names}");
    }
}

#[test]
fn a_file_that_cannot_be_honoured_ends_even_a_sidecar() {
    let file = Scratch::new().write("web.yaml", "rate_limit: {interval: 1s, burst: 1}");
    try_sh(format!(
        "timeout 60 busymount run --keep-running --web.config.file={file}"
    ))
    .expect_code(2)
    .expect_text("rate_limit is not supported");
}
