use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cluster::{self, add_claim, blocked};
use crate::server::{Answer, Server};
use crate::{eventually, expect};

const CLAIMS: usize = 12;

struct Recorder(Child);

impl Drop for Recorder {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn each_event_is_written_once_at_a_bounded_rate_across_a_refusal_and_a_restart() {
    let claims = || (0..CLAIMS).map(|it| format!("c{it}"));
    let mut objects = cluster::with_nodes(2);
    claims().for_each(|name| add_claim(&mut objects, &name));
    let rounds = Arc::new(AtomicUsize::default());
    let counted = rounds.clone();
    let server = Server::start(objects, move |pod, asked| {
        Answer::Line(if asked.contains("status") {
            counted.fetch_add((pod == "agent-0").into(), Ordering::SeqCst);
            json!({"status": {"stuck": usize::from(pod == "agent-0")}})
        } else {
            assert_eq!(pod, "agent-0", "a healthy node should take no census");
            blocked(0, claims())
        })
    });
    let start = || Recorder(server.plugin("events --interval 1").spawn().unwrap());
    let pass = |count| {
        let until = rounds.load(Ordering::SeqCst) + count;
        eventually("more rounds", || rounds.load(Ordering::SeqCst) > until);
    };

    server
        .forbidden
        .lock()
        .unwrap()
        .push("GET persistentvolumes");
    let recorder = start();
    pass(1);
    server.forbidden.lock().unwrap().clear();
    let allowed = Instant::now();
    // Those of the claims, the node and the holder.
    eventually("the Events", || {
        server.logged("POST events").len() == CLAIMS + 2
    });
    assert!(allowed.elapsed() > Duration::from_secs(2));
    pass(2);
    drop(recorder);
    let _recorder = start();
    pass(2);

    let written = server.logged("");
    assert_eq!(written.len(), CLAIMS + 2);
    expect(&written[0], "Stuck here: prod/c0, prod/c1");
    expect(
        &written[1],
        "held by DaemonSet monitoring/shipper (pod shipper-0). Run: kubectl busymount why pvc/c0 -n prod",
    );
    expect(
        &written[CLAIMS + 1],
        "This pod keeps 12 volumes from leaving the node node-0",
    );
}
