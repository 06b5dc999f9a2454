//! A `nats-server` of a test's own.

use std::fs;
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

use super::wait_until;
use crate::diagnostic::Reporter;
use crate::pool::wire::Queue;
use crate::pool::{Access, Address, Connection};

pub struct Server {
    pub folder: TempDir,
    process: Option<Child>,
    /// On loopback, and its own: while it is down, another test's server may get its port.
    host: Ipv4Addr,
    port: Option<u16>,
    /// It is short, so that a dead worker is soon found out.
    pub beat: Duration,
}

impl Server {
    pub fn new() -> Server {
        Server::configured("jetstream { store_dir: store }")
    }

    pub fn configured(configuration: &str) -> Server {
        let (folder, beat) = (tempfile::tempdir().unwrap(), Duration::from_millis(300));
        fs::write(folder.path().join("nats.conf"), configuration).unwrap();
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let mut server = Server { folder, process: None, host, port: None, beat };
        server.start();
        server
    }

    fn spawn(&self) -> Child {
        let port = self.port.map_or("-1".into(), |port| port.to_string());
        // Debian puts it where only root looks.
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        Command::new("nats-server")
            .args(["--config", "nats.conf", "--addr", &self.host.to_string(), "--port", &port])
            .args(["--ports_file_dir", "."])
            .env("PATH", path)
            .current_dir(self.folder.path())
            .stderr(Stdio::null())
            .spawn()
            .expect("`scripts/setup.sh --tests` installs nats-server")
    }

    /// On any free port the first time, and then on the same one.
    pub fn start(&mut self) {
        wait_until(|| {
            // Another test may have the port for a moment.
            if self.process.as_mut().is_none_or(|it| it.try_wait().unwrap().is_some()) {
                self.process = Some(self.spawn());
            }
            let name = format!("nats-server_{}.ports", self.process.as_ref().unwrap().id());
            let ports = fs::read(self.folder.path().join(name)).unwrap_or_default();
            let ports: serde_json::Value = serde_json::from_slice(&ports).unwrap_or_default();
            let port = ports["nats"][0].as_str().and_then(|url| url.rsplit(':').next());
            port.inspect(|port| self.port = port.parse().ok()).is_some()
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn address(&self) -> Address {
        format!("{}:{}", self.host, self.port.unwrap()).parse().unwrap()
    }

    pub fn log_in(&self, access: &Access) -> Result<Connection> {
        Connection::with_beat(&self.address(), access, &Reporter::default(), self.beat)
    }

    pub fn connect_with(&self, reporter: &Reporter) -> Connection {
        Connection::with_beat(&self.address(), &Access::default(), reporter, self.beat).unwrap()
    }

    pub fn connect(&self) -> Connection {
        self.connect_with(&Reporter::default())
    }

    pub fn queued(&self, queue: Queue) -> u64 {
        let link = self.connect();
        link.wait(link.stream(queue)).unwrap().cached_info().state.messages
    }

    pub fn enqueue(&self, queue: Queue, rest_of_subject: &str, bytes: &[u8]) -> Result<()> {
        let link = self.connect();
        link.wait(link.stream(queue))?;
        link.wait(link.enqueue(format!("{}.{rest_of_subject}", queue.prefix), bytes.into()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
