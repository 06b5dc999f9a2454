//! The connection to the server. It has a thread of its own, so that it stays alive while its owner
//! measures or trains, and it comes back by itself after it was lost.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_nats::connection::State;
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::{self, stream};
use async_nats::{Client, ClientError, ConnectErrorKind, Event, ServerError};
use tokio::runtime::{self, Handle, Runtime};
use tokio::time::timeout;

use super::access::{Access, Address};
use super::wire::{self, MAX_MESSAGE_BYTES, Queue};
use crate::diagnostic::Reporter;

/// How long the server may take over an answer.
pub const ANSWER_TIME: Duration = Duration::from_secs(3);
pub const BEAT: Duration = Duration::from_secs(1);

pub const NO_JETSTREAM: &str = "it has no JetStream; start nats-server with --jetstream";

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The client's errors have their causes in their text, so a chain would show each twice.
pub fn flat(error: impl ToString) -> anyhow::Error {
    anyhow!(wire::plain(&error.to_string()))
}

/// What a task needs of a connection.
#[derive(Clone)]
pub struct Link {
    pub address: Address,
    pub client: Client,
    pub jetstream: jetstream::Context,
    pub tasks: Handle,
    pub reporter: Reporter,
    /// The time between two heartbeats, of which the pool's other times are multiples.
    pub beat: Duration,
    /// What the server has refused since the last login, which no retry will change.
    refusal: Arc<Mutex<Option<String>>>,
}

/// Dropping it ends all its tasks.
pub struct Connection {
    link: Link,
    runtime: Option<Runtime>,
}

impl Deref for Connection {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn login_refused(address: &Address) -> String {
    format!("the server at {address} refused the login; check the token or the credentials")
}

/// The client gives the errors of TLS as text alone.
fn tls_hint(reason: &str) -> &'static str {
    let hints = [
        ("InvalidContentType", "; it seems to have no TLS"),
        ("UnknownIssuer", "; give the certificate of its authority with --tls-ca"),
        ("CaUsedAsEndEntity", "; its certificate must be made with CA:FALSE"),
    ];
    hints.into_iter().find(|(sign, _)| reason.contains(sign)).map_or("", |(_, hint)| hint)
}

fn take_in(event: Event, address: &Address, refusal: &Mutex<Option<String>>, reporter: &Reporter) {
    let is_login = |text: &str| text == ConnectErrorKind::AuthorizationViolation.to_string();
    match event {
        Event::Disconnected => {
            reporter.warn_again(format!("lost the server at {address}; trying to reach it again"));
        }
        Event::Connected => *lock(refusal) = None,
        Event::ClientError(ClientError::Other(text)) if is_login(&text) => {
            *lock(refusal) = Some(login_refused(address));
        }
        Event::ServerError(ServerError::Other(text)) if text.starts_with("Permissions") => {
            let text = wire::plain(&text);
            lock(refusal).get_or_insert(format!("the server at {address} refused: {text}"));
        }
        _ => {}
    }
}

impl Connection {
    pub fn open(address: &Address, access: &Access, reporter: &Reporter) -> Result<Connection> {
        Connection::with_beat(address, access, reporter, BEAT)
    }

    pub(super) fn with_beat(
        address: &Address,
        access: &Access,
        reporter: &Reporter,
        beat: Duration,
    ) -> Result<Connection> {
        let refusal = Arc::<Mutex<Option<String>>>::default();
        let listener = (address.clone(), refusal.clone(), reporter.clone());
        let options = (access.options()?)
            .name("hopt")
            .connection_timeout(ANSWER_TIME)
            .request_timeout(Some(ANSWER_TIME))
            .ping_interval(ANSWER_TIME)
            .reconnect_delay_callback(move |attempt| {
                beat / 4 * attempt.clamp(1, 4) as u32 - beat / 4
            })
            .event_callback(move |event| {
                take_in(event, &listener.0, &listener.1, &listener.2);
                async {}
            });
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.context("cannot start a thread")?;
        let connect = async {
            let client = match timeout(2 * ANSWER_TIME, options.connect(&address.0)).await {
                Ok(Ok(client)) => client,
                Ok(Err(error)) if error.kind() == ConnectErrorKind::AuthorizationViolation => {
                    bail!(login_refused(address))
                }
                Ok(Err(error)) => {
                    let reason = flat(error).to_string();
                    bail!("cannot reach a NATS server at {address}: {reason}{}", tls_hint(&reason))
                }
                Err(_) => bail!("cannot reach a NATS server at {address}: timed out"),
            };
            let mut jetstream = jetstream::new(client.clone());
            jetstream.set_timeout(ANSWER_TIME);
            let (address, reporter) = (address.clone(), reporter.clone());
            let tasks = Handle::current();
            Ok(Link { address, client, jetstream, tasks, reporter, beat, refusal })
        };
        match runtime.block_on(connect) {
            Ok(link) => Ok(Connection { link, runtime: Some(runtime) }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }
}

impl Link {
    /// A worker that has not been heard for so long is gone, and its job goes to another.
    pub fn silence(&self) -> Duration {
        5 * self.beat
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub fn check_connected(&self) -> Result<()> {
        ensure!(self.is_connected(), "cannot reach the server at {}", self.address);
        Ok(())
    }

    /// It may still reach that of another server in its cluster, so this only explains a failure.
    pub fn lacks_jetstream(&self) -> bool {
        self.is_connected() && !self.client.server_info().jetstream
    }

    pub fn check_welcome(&self) -> Result<()> {
        lock(&self.refusal).clone().map_or(Ok(()), |refusal| Err(anyhow!(refusal)))
    }

    pub fn max_message_bytes(&self) -> usize {
        self.client.max_payload().min(MAX_MESSAGE_BYTES)
    }

    /// Waits for `work`, but not for long. Without a server, the client would hold it for ever.
    pub fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let done = self.tasks.block_on(async { timeout(2 * ANSWER_TIME, work).await });
        let done = done.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        // The server answers a forbidden request with silence, and says why on the side.
        done.or_else(|error| {
            self.check_welcome()?;
            self.check_connected()?;
            Err(error.context(format!("cannot use the server at {}", self.address)))
        })
    }

    /// Makes it if the server lacks it, as one does that has lost its storage.
    pub async fn stream(&self, queue: Queue) -> Result<stream::Stream> {
        let config = stream::Config {
            name: queue.stream.into(),
            subjects: vec![format!("{}.>", queue.prefix)],
            retention: stream::RetentionPolicy::WorkQueue,
            max_age: queue.max_age,
            max_message_size: MAX_MESSAGE_BYTES as i32,
            ..stream::Config::default()
        };
        self.jetstream.get_or_create_stream(config).await.map_err(|error| match error.kind() {
            CreateStreamErrorKind::JetStreamUnavailable => {
                anyhow!(NO_JETSTREAM)
            }
            _ => flat(error),
        })
    }

    /// Returns once the server has stored it.
    pub async fn enqueue(&self, subject: String, bytes: Vec<u8>) -> Result<()> {
        let receipt = self.jetstream.publish(subject, bytes.into()).await.map_err(flat)?;
        receipt.await.map(drop).map_err(flat)
    }
}
