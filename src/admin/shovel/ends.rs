//! Connecting a shovel's two ends, and declaring what they need.

use anyhow::{Context, ensure};
use tokio::net::TcpStream;

use super::Shovel;
use super::plan::{End, Until, shown};
use crate::admin::link::{Link, in_time};
use crate::base::Name;
use crate::client::{Error, Uri};
use crate::topology::Identity;
use crate::wire::{Code, Method, Table};

/// Says the queue's name, and how many messages it has ready.
async fn declare(link: &mut Link, queue: &[u8], arguments: Option<Table<'_>>) -> Result<(Name, u64), Error> {
    let (passive, arguments, exclusive) = (arguments.is_none(), arguments.unwrap_or_default(), queue.is_empty());
    let (durable, auto_delete, no_wait) = (!exclusive, false, false);
    link.send(&Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments });
    link.method(|method| match method {
        Method::QueueDeclareOk { queue, messages, .. } => Some((queue.into(), messages.into())),
        _ => None,
    })
    .await
}

/// A queue that is there is taken as it is, whatever its arguments.
async fn find_queue(link: &mut Link, queue: &[u8], end: &End) -> Result<(Name, u64), Error> {
    match (declare(link, queue, None).await, &end.queue_arguments) {
        (Err(Error::Closed { code, .. }), Some(arguments)) if code == Code::NotFound as u16 => {
            link.send(&Method::ChannelCloseOk);
            link.call(&Method::ChannelOpen).await?;
            declare(link, queue, Some(arguments.as_table())).await
        }
        (outcome, _) => outcome,
    }
}

impl Shovel {
    async fn connect(&self, uri: &Uri) -> anyhow::Result<Link> {
        if !uri.has_host {
            return Ok(Link::local(&self.broker, self.identity.clone(), &uri.vhost).await?);
        }
        let socket = in_time(async { Ok(TcpStream::connect(&uri.address).await?) }).await?;
        let peer = socket.peer_addr()?;
        let is_own = peer.ip().to_canonical().is_loopback()
            && self.broker.listeners.iter().any(|listener| listener.address.port() == peer.port());
        // Everybody knows guest's password, and a shovel would lend them the broker's own address.
        let is_trusted = !matches!(&self.identity, Identity::User(user) if !user.has_tag("administrator"));
        ensure!(
            is_trusted || !is_own || uri.user != b"guest",
            "only an administrator's shovel may log in here as guest"
        );
        Ok(Link::remote(socket, uri, &format!("Shovel {}", self.name)).await?)
    }

    /// Starts consuming. Also says how many messages to move, if that is limited; `left` is what remains of a count.
    pub(super) async fn open_source(&self, attempt: usize, left: Option<u64>) -> anyhow::Result<(Link, Option<u64>)> {
        let (plan, end) = (&self.plan, &self.plan.source);
        let uri = &end.uris[attempt % end.uris.len()];
        let open = async {
            let mut link = self.connect(uri).await?;
            let (queue, ready) = match &end.queue {
                Some(queue) => find_queue(&mut link, queue, end).await?,
                None => declare(&mut link, b"", Some(Table::default())).await?,
            };
            let (queue, no_wait) = (&*queue, false);
            if let Some(exchange) = &end.exchange {
                let (routing_key, arguments) = (end.key.as_deref().unwrap_or_default(), Table::default());
                link.call(&Method::QueueBind { queue, exchange, routing_key, no_wait, arguments }).await?;
            }
            let left = if plan.until == Until::QueueLength { Some(ready) } else { left };
            if left != Some(0) {
                let prefetch_count = left.map_or(plan.prefetch, |left| left.min(plan.prefetch.into()) as u16);
                link.call(&Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }).await?;
                let (consumer_tag, arguments) = (&*plan.consumer_tag, plan.consumer_arguments.as_table());
                let (no_local, no_ack, exclusive) = (false, false, false);
                link.call(&Method::BasicConsume {
                    queue,
                    consumer_tag,
                    no_local,
                    no_ack,
                    exclusive,
                    no_wait,
                    arguments,
                })
                .await?;
            }
            anyhow::Ok((link, left))
        };
        open.await.with_context(|| format!("source {}", shown(uri)))
    }

    pub(super) async fn open_destination(&self, attempt: usize) -> anyhow::Result<Link> {
        let end = &self.plan.destination;
        let uri = &end.uris[attempt % end.uris.len()];
        let open = async {
            let mut link = self.connect(uri).await?;
            if let Some(queue) = &end.queue {
                find_queue(&mut link, queue, end).await?;
            }
            link.call(&Method::ConfirmSelect { no_wait: false }).await?;
            anyhow::Ok(link)
        };
        open.await.with_context(|| format!("destination {}", shown(uri)))
    }
}
