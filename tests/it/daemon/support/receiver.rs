//! An HTTP server on loopback that keeps what is posted to it.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value as Json;

#[derive(Clone, Debug)]
pub struct Post {
    /// By name in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub time: Instant,
}

impl Post {
    pub fn json(&self) -> Json {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Default)]
struct Route {
    posts: Vec<Post>,
    refusals: VecDeque<String>,
}

type Routes = Mutex<BTreeMap<String, Route>>;

pub struct Receiver {
    address: SocketAddr,
    routes: Arc<Routes>,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), routes: Arc::default() };
        let routes = Arc::downgrade(&receiver.routes);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(routes) = routes.upgrade() else { break };
                // A client may hang up whenever it likes.
                let _ = answer(&stream, &routes);
            }
        });
        receiver
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Queues answers, each a status and any headers. After them it accepts again.
    pub fn refuse(&self, path: &str, answers: &[&str]) {
        let refusals = answers.iter().map(|&answer| answer.to_owned()).collect();
        self.routes.lock().entry(path.into()).or_default().refusals = refusals;
    }

    /// Refused ones too.
    pub fn posts(&self, path: &str) -> Vec<Post> {
        self.routes.lock().entry(path.into()).or_default().posts.clone()
    }
}

fn answer(mut stream: &TcpStream, routes: &Routes) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head = (&mut reader).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let path = head.first().and_then(|line| line.split(' ').nth(1));
    let path = path.ok_or(io::ErrorKind::InvalidData)?;
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let body = io::read_to_string(reader.take(length))?;

    let mut routes = routes.lock();
    let route = routes.entry(path.into()).or_default();
    route.posts.push(Post { headers, body, time: Instant::now() });
    let answer = route.refusals.pop_front().unwrap_or_else(|| "200 OK".into());
    write!(stream, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
}
