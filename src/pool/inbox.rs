//! Takes one reader's messages from a work queue.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::connection::{ANSWER_TIME, Link, flat};
use super::wire::Queue;

/// The most workers of one CPU.
const MAX_READERS: i64 = 4096;

pub struct Inbox {
    link: Link,
    queue: Queue,
    reader: String,
    /// The server's account of what the reader has taken. `None` if the server may have lost it.
    consumer: Option<PullConsumer>,
}

impl Inbox {
    pub fn new(link: &Link, queue: Queue, reader: &str) -> Inbox {
        Inbox { link: link.clone(), queue, reader: reader.into(), consumer: None }
    }

    /// Returns how many messages were waiting when it was opened.
    pub async fn open(&mut self) -> Result<u64> {
        let config = pull::Config {
            durable_name: Some(self.reader.clone()),
            filter_subject: format!("{}.{}.>", self.queue.prefix, self.reader),
            ack_policy: AckPolicy::Explicit,
            ack_wait: self.link.silence(),
            max_ack_pending: -1,
            max_waiting: MAX_READERS,
            inactive_threshold: self.queue.max_age,
            ..pull::Config::default()
        };
        let stream = self.link.stream(self.queue).await?;
        let consumer = stream.create_consumer(config).await.map_err(flat)?;
        Ok(self.consumer.insert(consumer).cached_info().num_pending)
    }

    /// Hands over up to `most` messages, each as it comes, for no longer than `time`. Nothing is
    /// fetched ahead, since a job that waited here would be kept from a worker that is idle.
    pub async fn receive(
        &mut self,
        most: usize,
        time: Duration,
        mut take: impl FnMut(Message),
    ) -> Result<()> {
        if self.consumer.is_none() {
            self.open().await?;
        }
        let consumer = self.consumer.take().expect("it is open");
        let pull = async {
            let batch = consumer.batch().max_messages(most).expires(time);
            let mut messages = batch.messages().await.map_err(flat)?;
            while let Some(message) = messages.next().await {
                take(message.map_err(flat)?);
            }
            anyhow::Ok(())
        };
        // A server that restarts forgets the request, and never says that its time is up.
        let patience = time + ANSWER_TIME.min(2 * self.link.beat);
        timeout(patience, pull).await.map_err(|_| anyhow!("it does not answer"))??;
        self.consumer = Some(consumer);
        Ok(())
    }
}
