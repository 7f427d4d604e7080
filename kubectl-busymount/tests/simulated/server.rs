//! An API server on loopback. A test gives it objects, and plays the agents behind it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket, handshake::derive_accept_key};

const PLUGIN: &str = env!("CARGO_BIN_EXE_kubectl-busymount");

/// What comes of a port-forward or an exec.
pub enum Answer {
    Line(Value),
    /// An exit code, standard output and standard error.
    Exit(u8, String, &'static str),
    /// A release asks this, logs the answer, and is refused.
    Question(&'static str),
    Refused,
    Never,
}

/// Takes the pod's name, and the question or the command.
type Pods = Box<dyn Fn(&str, &str) -> Answer + Send + Sync>;
/// Takes the objects, and one that has just been created.
pub type Controller = fn(&mut Objects, &Value);
/// By the plural of their kind.
pub type Objects = HashMap<&'static str, Vec<Value>>;

pub struct Server {
    pub objects: Mutex<Objects>,
    /// Each request that changes something, and each command that is run.
    pub log: Mutex<Vec<String>>,
    pub forbidden: Mutex<Vec<&'static str>>,
    pub controller: Mutex<Controller>,
    pub most_streams: AtomicUsize,
    streams: AtomicUsize,
    pods: Pods,
    kubeconfig: NamedTempFile,
}

struct Request {
    method: String,
    namespace: Option<String>,
    /// The resource, and perhaps a name and a subresource.
    path: Vec<String>,
    query: Vec<(String, String)>,
    headers: HashMap<String, String>,
    body: Value,
}

impl Server {
    pub fn start(
        objects: Objects,
        pods: impl Fn(&str, &str) -> Answer + Send + Sync + 'static,
    ) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut kubeconfig = NamedTempFile::new().unwrap();
        let cluster = json!({"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}});
        let context = json!({"name": "c", "context": {"cluster": "c", "namespace": "prod"}});
        write!(
            kubeconfig,
            "{}",
            json!({"clusters": [cluster], "contexts": [context], "current-context": "c"})
        )
        .unwrap();
        let server = Arc::new(Self {
            objects: objects.into(),
            log: Mutex::default(),
            forbidden: Mutex::default(),
            controller: Mutex::new(|_, _| {}),
            most_streams: AtomicUsize::default(),
            streams: AtomicUsize::default(),
            pods: Box::new(pods),
            kubeconfig,
        });
        let shared = server.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = shared.clone();
                thread::spawn(move || server.serve(client));
            }
        });
        server
    }

    pub fn plugin(&self, arguments: &str) -> Command {
        self.command(PLUGIN, arguments.split(' '))
    }

    /// Its input is typed on that terminal.
    pub fn plugin_on_terminal(&self, arguments: &str) -> Command {
        let mut script = self.command(
            "script",
            ["-qec", &format!("'{PLUGIN}' {arguments}"), "/dev/null"],
        );
        script.stdin(Stdio::piped());
        script
    }

    fn command<'a>(&self, program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .env("KUBECONFIG", self.kubeconfig.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Asserts the exit code, and returns both streams.
    #[track_caller]
    pub fn run(&self, arguments: &str, code: i32) -> String {
        let output = self.plugin(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{text}");
        text
    }

    pub fn logged(&self, start: &str) -> Vec<String> {
        let log = self.log.lock().unwrap();
        log.iter()
            .filter(|it| it.starts_with(start))
            .cloned()
            .collect()
    }

    fn serve(&self, client: TcpStream) -> Option<()> {
        client.set_nodelay(true).ok()?;
        let mut client = BufReader::new(client);
        loop {
            let request = Request::read(&mut client)?;
            let asked = format!("{} {}", request.method, request.path.join("/"));
            let (code, body) = if self
                .forbidden
                .lock()
                .unwrap()
                .iter()
                .any(|it| asked.contains(it))
            {
                failure(403, &format!("User cannot {asked}"))
            } else if request.path.len() == 3 {
                return self.stream(client.into_inner(), &request);
            } else {
                self.answer(&request)
            };
            let body = body.to_string();
            let response = format!(
                "HTTP/1.1 {code} -\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            client.get_mut().write_all(response.as_bytes()).ok()?;
        }
    }

    fn answer(&self, request: &Request) -> (u16, Value) {
        let mut objects = self.objects.lock().unwrap();
        let all = objects.get_mut(&*request.path[0]).unwrap();
        let name = request.path.get(1).map(|it| json!(it));
        let name = name.unwrap_or(request.body["metadata"]["name"].clone());
        let place = all
            .iter()
            .position(|it| it["metadata"]["name"] == name && request.selects(it));
        if request.method != "GET" {
            self.log.lock().unwrap().push(format!(
                "{} {} {}",
                request.method, request.path[0], request.body
            ));
        }
        match (&*request.method, place) {
            ("GET", _) if name.is_null() => (200, request.page_of(all)),
            ("GET" | "PATCH", Some(place)) => (200, all[place].clone()),
            ("DELETE", Some(place)) => (200, all.remove(place)),
            ("POST", Some(_)) => failure(409, "it exists"),
            ("POST", None) => {
                let mut object = request.body.clone();
                (object["metadata"]["namespace"], object["metadata"]["uid"]) =
                    (json!(request.namespace), name);
                all.push(object.clone());
                self.controller.lock().unwrap()(&mut objects, &object);
                (201, object)
            }
            _ => failure(404, "it is not found"),
        }
    }

    /// Each message starts with its channel's number.
    fn stream(&self, mut client: TcpStream, request: &Request) -> Option<()> {
        let head = format!(
            "HTTP/1.1 101 -\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Accept: {}\r\n\r\n",
            derive_accept_key(request.headers["sec-websocket-key"].as_bytes())
        );
        client.write_all(head.as_bytes()).ok()?;
        let mut socket = WebSocket::from_raw_socket(client, Role::Server, None);
        let send = |socket: &mut WebSocket<_>, channel: u8, bytes: &[u8]| {
            bytes.chunks(32 << 10).try_for_each(|part| {
                socket
                    .send(Message::binary([&[channel], part].concat()))
                    .ok()
            })
        };
        let asked = if let Some(port) = request.values("ports").next() {
            for channel in [0, 1] {
                send(
                    &mut socket,
                    channel,
                    &port.parse::<u16>().unwrap().to_le_bytes(),
                )?;
            }
            String::from_utf8_lossy(&socket.read().ok()?.into_data()[1..]).into_owned()
        } else {
            let command = request.values("command").collect::<Vec<_>>().join(" ");
            self.log.lock().unwrap().push(command.clone());
            command
        };
        self.most_streams.fetch_max(
            self.streams.fetch_add(1, Ordering::SeqCst) + 1,
            Ordering::SeqCst,
        );
        let mut answer = (self.pods)(&request.path[1], &asked);
        self.streams.fetch_sub(1, Ordering::SeqCst);
        if let Answer::Question(question) = answer {
            send(&mut socket, 2, question.as_bytes())?;
            let line = String::from_utf8_lossy(&socket.read().ok()?.into_data()[1..]).into_owned();
            self.log.lock().unwrap().push(format!("answer {line}"));
            answer = Answer::Exit(1, String::new(), "");
        }
        match answer {
            Answer::Line(reply) => send(&mut socket, 0, format!("{reply}\n").as_bytes())?,
            Answer::Refused => send(
                &mut socket,
                1,
                b"dial tcp4 127.0.0.1:10117: connect: connection refused",
            )?,
            Answer::Never | Answer::Question(_) => {}
            Answer::Exit(code, output, errors) => {
                send(&mut socket, 1, output.as_bytes())?;
                send(&mut socket, 2, errors.as_bytes())?;
                let causes = [json!({"reason": "ExitCode", "message": code.to_string()})];
                let status = if code == 0 { "Success" } else { "Failure" };
                send(
                    &mut socket,
                    3,
                    json!({"status": status, "details": {"causes": causes}})
                        .to_string()
                        .as_bytes(),
                )?;
            }
        }
        loop {
            socket.read().ok()?;
        }
    }
}

fn failure(code: u16, message: &str) -> (u16, Value) {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": message}),
    )
}

impl Request {
    fn read(from: &mut impl BufRead) -> Option<Self> {
        let mut lines = from
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty());
        let first = lines.next()?;
        let header = |line: String| {
            line.split_once(": ")
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers: HashMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![
            0;
            headers
                .get("content-length")
                .map_or(0, |it| it.parse().unwrap())
        ];
        Read::read_exact(from, &mut body).ok()?;
        let mut words = first.split(' ');
        let (method, url) = (words.next()?, words.next()?);
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let mut path: Vec<_> = path
            .split_once("/v1/")?
            .1
            .split('/')
            .map(str::to_owned)
            .collect();
        Some(Self {
            method: method.to_owned(),
            namespace: (path[0] == "namespaces").then(|| path.drain(..2).next_back().unwrap()),
            path,
            query: form_urlencoded::parse(query.as_bytes())
                .into_owned()
                .collect(),
            headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    fn values(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.query
            .iter()
            .filter(move |it| it.0 == name)
            .map(|it| &*it.1)
    }

    fn selects(&self, object: &Value) -> bool {
        let terms = |name| {
            self.values(name)
                .flat_map(|it| it.split(','))
                .filter_map(|it| it.split_once('='))
        };
        (self.namespace.as_ref()).is_none_or(|it| object["metadata"]["namespace"] == **it)
            && terms("labelSelector").all(|(key, value)| object["metadata"]["labels"][key] == value)
            && terms("fieldSelector")
                .all(|(path, value)| path.split('.').fold(object, |it, key| &it[key]) == value)
    }

    fn page_of(&self, all: &[Value]) -> Value {
        let limit: usize = self
            .values("limit")
            .next()
            .expect("a list should be paged")
            .parse()
            .unwrap();
        assert!(limit <= 500);
        let start = self
            .values("continue")
            .next()
            .map_or(0, |it| it.parse().unwrap());
        let mut rest = all
            .iter()
            .enumerate()
            .skip(start)
            .filter(|it| self.selects(it.1));
        let items: Vec<_> = rest.by_ref().take(limit).map(|it| it.1).collect();
        json!({"metadata": {"continue": rest.next().map(|it| it.0.to_string())}, "items": items})
    }
}
