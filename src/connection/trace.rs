//! The firehose: while a virtual host is traced, what its clients publish and receive is copied to an exchange.

use super::channel::Channel;
use super::{Connection, Cx};
use crate::base::limits::{FRAME_BYTES_MAX, KIB};
use crate::mail::{Delivery, Mail, Parcel};
use crate::message::{Batch, Envelope, Traits, routing_keys};
use crate::topology::Routes;
use crate::wire::{ArrayBuf, Properties, Table, TableBuf, Value};

const EXCHANGE: &[u8] = b"amq.rabbitmq.trace";
/// The headers of a copy must fit in a frame.
const HEADERS_BYTES_MAX: usize = FRAME_BYTES_MAX as usize - KIB;

impl Connection {
    /// Follows the switch of the virtual host.
    pub(super) fn update_trace(&mut self) {
        self.link.traced_as = self.link.access.is_traced().then(|| self.login.endpoints.name().as_str().into());
    }
}

impl Channel {
    /// The desk's routes are those of the message.
    #[cold]
    pub(super) fn trace_publish(&mut self, envelope: &Envelope<'_>, body: &[u8], cx: &mut Cx<'_>) {
        let routed = |cx: &Cx<'_>, headers: &mut TableBuf| {
            let all = cx.vhost().into_iter().flat_map(|vhost| vhost.queues());
            let routed = all.filter(|def| cx.desk.routes.queues.binary_search(&def.id).is_ok());
            let names: ArrayBuf = routed.take(cx.desk.routes.queues.len()).map(|def| Value::Text(&def.name)).collect();
            headers.push("routed_queues", Value::Array(names.as_array()));
        };
        self.copy(&[b"publish.", envelope.exchange].concat(), envelope, body, routed, cx);
    }

    #[cold]
    pub(super) fn trace_delivery(&mut self, queue: &[u8], delivery: &Delivery, cx: &mut Cx<'_>) {
        let Delivery { batch, redelivered, .. } = delivery;
        let flag = |_: &Cx<'_>, headers: &mut TableBuf| headers.push("redelivered", Value::I32((*redelivered).into()));
        let key = [b"deliver.", queue].concat();
        // A copy of a copy would be delivered and copied without end.
        for message in batch.iter().filter(|message| message.envelope().exchange != EXCHANGE) {
            self.copy(&key, &message.envelope(), message.body(), flag, cx);
        }
    }

    fn copy(
        &mut self,
        key: &[u8],
        original: &Envelope<'_>,
        body: &[u8],
        add_headers: impl Fn(&Cx<'_>, &mut TableBuf),
        cx: &mut Cx<'_>,
    ) {
        let (key, mut routes) = (&key[..key.len().min(u8::MAX.into())], Routes::new(cx.desk.hasher.clone()));
        cx.vhost().into_iter().for_each(|vhost| vhost.route(EXCHANGE, &[key], &Properties::default(), &mut routes));
        if routes.queues.is_empty() {
            return;
        }
        let mut headers = self.describe(original, cx);
        add_headers(cx, &mut headers);
        let (headers, mut properties) = (within_limits(headers.as_table()), Vec::new());
        Properties { headers: Some(headers.as_table()), ..Properties::default() }.encode(&mut properties);
        let (time, annex) = (cx.desk.now, Table::default());
        let batch =
            Batch::of(&Envelope { time, exchange: EXCHANGE, routing_key: key, properties: &properties, annex }, body);
        let parcel = Parcel { queues: &routes.queues, batch, traits: Traits::default(), numbers: &[] };
        parcel.for_each_core(cx.desk.cores, None, |core, publish| {
            cx.link.unpinged_bytes += publish.batch.bytes.len();
            cx.link.unpinged_cores.insert(core);
            self.touched.insert(core);
            cx.desk.outbox.send(core, Mail::Publish(publish));
        });
    }

    fn describe(&self, original: &Envelope<'_>, cx: &Cx<'_>) -> TableBuf {
        let properties = Properties::decode(original.properties).unwrap_or_default();
        let keys: ArrayBuf =
            routing_keys(original.routing_key, properties.headers).into_iter().map(Value::Text).collect();
        let mut named: TableBuf = properties.named().collect();
        if Table::parse(TableBuf::from_iter([("", Value::Table(named.as_table()))]).as_table().as_bytes()).is_err() {
            // The headers nest too deep to go two levels further down.
            named = Properties { headers: None, ..properties }.named().collect();
        }
        TableBuf::from_iter([
            ("exchange_name", Value::Text(original.exchange)),
            ("vhost", Value::Text(cx.link.access.vhost())),
            ("user", Value::Text(cx.link.access.user())),
            ("connection", Value::Text(cx.link.traced_as.as_deref().unwrap_or_default())),
            ("channel", Value::I32(self.id.number.into())),
            ("routing_keys", Value::Array(keys.as_array())),
            ("properties", Value::Table(named.as_table())),
        ])
    }
}

/// Leaves out a header that would make the table too large.
fn within_limits(headers: Table<'_>) -> TableBuf {
    let mut room = HEADERS_BYTES_MAX;
    let fits = |entry: &(&[u8], Value<'_>)| {
        let bytes = TableBuf::from_iter([*entry]).as_table().as_bytes().len();
        room.checked_sub(bytes).map(|left| room = left).is_some()
    };
    headers.iter().filter(fits).collect()
}
