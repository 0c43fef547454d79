//! `pawl forward` as a process, and endpoints for it to post to.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::{Bytes, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use pawl_tests::{Host, wait_for};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::{Kafka, Outcome, command, pawl};

pub const GROUP: &str = "billing";

/// An HTTP server that remembers what it is sent.
pub struct Endpoint {
    pub address: SocketAddr,
    posts: Arc<Mutex<Vec<Post>>>,
    _runtime: Runtime,
}

#[derive(Clone, Debug)]
pub struct Post {
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Endpoint {
    pub fn start<R: IntoResponse>(answer: impl Fn(&Post) -> R + Send + Sync + 'static) -> Self {
        Self::answering_later(move |post| std::future::ready(answer(post).into_response()))
    }

    pub fn answering_later<F>(answer: impl Fn(&Post) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + Send,
    {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, posts) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let (seen, answer) = (posts.clone(), Arc::new(answer));
        let app = axum::Router::new().fallback(move |request: Request| async move {
            let (head, body) = request.into_parts();
            let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
            let post = Post { target: format!("{} {}", head.method, head.uri), headers: head.headers, body };
            let response = answer(&post).await.into_response();
            seen.lock().unwrap().push(post);
            response
        });
        runtime.spawn(async { axum::serve(listener, app).await });
        Self { address, posts, _runtime: runtime }
    }

    /// Fails every record permanently.
    pub fn refusing() -> Self {
        Self::start(|_| StatusCode::UNPROCESSABLE_ENTITY)
    }

    pub fn url(&self) -> String {
        format!("http://{}/orders", self.address)
    }

    pub fn posts(&self) -> Vec<Post> {
        self.posts.lock().unwrap().clone()
    }
}

impl Post {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// A broker with one partition of `orders`, and a directory for the settings, the log and the store of a worker.
pub struct Site {
    pub kafka: Kafka,
    directory: TempDir,
}

impl Site {
    /// `settings` are lines of TOML with dotted keys.
    pub fn new(settings: &str) -> Self {
        let site = Self { kafka: Kafka::start(1), directory: tempfile::tempdir().unwrap() };
        site.configure(settings);
        site
    }

    pub fn configure(&self, settings: &str) {
        let (brokers, store) = (self.kafka.broker.bootstrap(), self.store());
        let text = format!(
            "brokers = '{brokers}'\ngroup = '{GROUP}'\ntopics = ['orders']\ncommit.interval = '20ms'\n\
             dead_letters.path = {store:?}\n{settings}\n"
        );
        fs::write(self.path("worker.toml"), text).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn store(&self) -> PathBuf {
        self.path("store")
    }

    /// Produces each line as a record.
    pub fn produce(&self, lines: impl AsRef<[u8]>) {
        self.kafka.pipe(lines, "produce orders").ok();
    }

    pub fn command(&self, url: &str) -> Command {
        let mut command = command(&["forward", "--url", url, "--config"]);
        command.arg(self.path("worker.toml"));
        command
    }

    pub fn forward(&self, endpoint: &Endpoint) -> Host {
        self.spawn(&mut self.command(&endpoint.url()))
    }

    pub fn spawn(&self, command: &mut Command) -> Host {
        Host::process(command, &self.path("worker.log"))
    }

    pub fn committed(&self) -> i64 {
        self.kafka.broker.committed(GROUP, "orders", 0).map_or(0, |commit| commit.offset)
    }

    #[track_caller]
    pub fn wait_for_commit(&self, offset: i64) {
        wait_for(&format!("the commit of {offset}"), || (self.committed() >= offset).then_some(()));
    }

    /// What `pawl dlq list` shows.
    pub fn entries(&self) -> Vec<Value> {
        self.pawl(&["dlq", "list", "--json"]).json()
    }

    /// Runs a command on the worker's store.
    pub fn pawl(&self, args: &[&str]) -> Outcome {
        pawl(&[args, &["--store", self.store().to_str().unwrap()]].concat())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.path("worker.log")).unwrap_or_default());
        }
    }
}
