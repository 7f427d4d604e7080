use std::time::{Duration, Instant};

use clap::Parser as _;

use super::*;

const DAEMON_SET: &str = "\
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shipper
  namespace: ops
spec:
  template:
    spec:
      containers:
        - name: ship
          volumeMounts:
            - name: host
              mountPath: /host
      volumes:
        - name: host
          hostPath:
            path: /
";
const POD: &str = r#"{"kind": "Pod", "metadata": {"name": "p"}, "spec": {
	"containers": [{"name": "c", "volumeMounts": [
		{"name": "v", "mountPath": "\/host"}]}],
	"volumes": [{"name": "v", "hostPath": {"path": "/var"}}]}}
"#;

#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    kubelet: KubeletDirectories,
}

fn with_flags(flags: &[&str], bytes: impl AsRef<[u8]>) -> Result<Vec<Finding>, Error> {
    let Flags { kubelet } = Flags::parse_from(["lint"].iter().chain(flags));
    lint(&"file".into(), bytes.as_ref(), &kubelet).map(|it| it.findings)
}

fn lines(bytes: impl AsRef<[u8]>) -> Vec<usize> {
    let findings = with_flags(&[], bytes).unwrap();
    findings.iter().map(|it| it.line).collect()
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    with_flags(&[], bytes).err().unwrap().to_string()
}

#[test]
fn it_objects_to_the_bad_cases_and_to_no_other() {
    let cases = include_str!("../../../tests/tests/cluster/cases.yaml");
    let found = with_flags(&[], cases).unwrap();
    assert!(found.iter().all(|it| it.name.starts_with("bad-")));
    assert_eq!(found.len(), cases.matches("name: bad-").count());
}

#[test]
fn a_finding_names_the_line_the_object_and_the_charts_file() {
    let rendered = format!(
        "---\n# Source: a/x.yaml\nkind: Service\n---\n# Source: a/y.yaml\n{DAEMON_SET}---\n"
    );
    assert_eq!(
        with_flags(&[], rendered).unwrap()[0].to_string(),
        "file:17: DaemonSet ops/shipper, container ship: the mount of hostPath / at /host keeps private copies \
         of the node's volumes. Set mountPropagation: HostToContainer (from a/y.yaml)"
    );
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let utf16 = format!("\u{feff}{DAEMON_SET}");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(lines(utf16), [12]);
    assert_eq!(
        lines([DAEMON_SET.as_bytes(), b"# caf\xe9\n"].concat()),
        [12]
    );
    assert_eq!(
        lines(format!("\u{feff}---\n{DAEMON_SET}").repeat(2)),
        [13, 31]
    );
    for text in [
        DAEMON_SET.replace('\n', "\r\n"),
        DAEMON_SET.replace('\n', "  \n"),
        DAEMON_SET.trim_end().to_owned(),
        format!("\u{feff}{DAEMON_SET}"),
        format!("{DAEMON_SET}...\n---\n# nothing\n---\n"),
        format!("{DAEMON_SET}      initContainers:\nstatus: {{}}\nstatus: {{}}\n"),
    ] {
        assert_eq!(lines(&text), [12], "{text:?}");
    }
}

#[test]
fn a_pod_is_found_in_json_in_lists_and_in_custom_kinds() {
    assert_eq!(lines(POD), [3]);
    assert_eq!(lines(POD.repeat(2)), [3, 7]);
    assert_eq!(lines(format!("[{POD}]")), [3]);
    let list = format!(r#"{{"kind": "List", "items": [{POD}, {POD}]}}"#);
    assert_eq!(with_flags(&[], list).unwrap()[1].kind, "Pod");
    assert_eq!(lines(DAEMON_SET.replace("DaemonSet", "Rollout")), [12]);
    let collector = "kind: Collector\nspec:\n  volumes: [{name: v, hostPath: {path: /}}]\n  volumeMounts:\n  - {name: v, mountPath: /h}";
    assert_eq!(lines(collector), [5]);
}

#[test]
fn an_alias_is_followed_to_the_line_that_must_change() {
    let text = "kind: Pod\nx: &mount\n  {name: v, mountPath: /host}\nspec:\n  containers:\n  - {name: a, volumeMounts: [*mount]}\n  \
                - {name: b, volumeMounts: [{<<: *mount, mountPropagation: HostToContainer}]}\n  \
                volumes: [{name: v, hostPath: {path: /}}]";
    assert_eq!(lines(text), [3]);
}

#[test]
fn kubelets_directory_may_be_another() {
    let text = DAEMON_SET.replace("path: /\n", "path: /data\n");
    assert_eq!(lines(&text), [0; 0]);
    assert_eq!(
        with_flags(&["--kubelet-dir", "/data/k8s/"], &text)
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn what_cannot_be_read_is_an_error_that_says_where() {
    for (text, words) in [
        (
            DAEMON_SET.replace("shipper", "{{ .Release.Name }}"),
            "line 4 is a template's",
        ),
        (
            format!("{{{{- if .Values.on }}}}\n{DAEMON_SET}"),
            "helm template",
        ),
        (
            DAEMON_SET.replace("  name: shipper", "\tname: shipper"),
            "line 4",
        ),
        (
            DAEMON_SET.replace("- name: host\n              mountPath", "mountPath"),
            "pod at line 9 is not valid",
        ),
        (POD[..60].to_owned(), "neither YAML nor JSON"),
        (
            DAEMON_SET.replace("path: /\n", "path: '{{ .Values.root }}'\n"),
            "line 12 has a variable",
        ),
        (
            DAEMON_SET.replace("path: /\n", "path: ${ROOT}/x\n"),
            "line 12 has a variable",
        ),
        ("Error\n".to_owned(), "plain text"),
    ] {
        assert!(error(&text).contains(words), "{words}: {}", error(&text));
    }
}

#[test]
fn input_that_would_take_for_ever_is_refused_at_once() {
    let started = Instant::now();
    assert!(error(vec![b' '; usize::try_from(MAX_BYTES).unwrap() + 1]).contains("larger"));
    assert!(error("[".repeat(100_000)).contains("neither"));
    assert!(started.elapsed() < Duration::from_secs(10));
    let levels = (1..30).map(|it| format!("k{it}: &a{it} [*a{0}, *a{0}, *a{0}]\n", it - 1));
    assert!(
        error("k0: &a0 x\n".to_owned() + &levels.collect::<Vec<_>>().concat()).contains("neither")
    );
}

#[test]
fn names_stay_text() {
    let text = DAEMON_SET.replace("shipper", r#""a\e[2J\nb""#);
    assert!(
        with_flags(&[], text).unwrap()[0]
            .to_string()
            .contains(r"ops/a\x1b[2J\x0ab,")
    );
}
