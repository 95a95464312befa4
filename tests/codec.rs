//! Seeded property tests of the codec, with the `amq-protocol` crate as the oracle.

use std::collections::BTreeSet;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{self, AMQPClass, basic::AMQPProperties};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, LongString, ShortString};
use fastrand::Rng;
use leveret::base::limits::TABLE_DEPTH_MAX;
use leveret::wire::frame::{self, ContentHeader, Frame};
use leveret::wire::{ArrayBuf, LongStr, Malformed, Method, MethodId, Properties, Table, TableBuf, Value};

const SEEDS: u64 = 100;
const VALUE_TYPES: u8 = 17;

/// A field type that can be drawn at random. What it borrows is leaked.
trait Draw {
    fn draw(rng: &mut Rng) -> Self;
}

/// A field type with a counterpart in the oracle.
trait Oracle<T> {
    fn oracle(self) -> T;
}

macro_rules! scalars {
    ($($type:ident($($range:tt)?))*) => {$(
        impl Draw for $type {
            fn draw(rng: &mut Rng) -> Self {
                rng.$type($($range)?)
            }
        }

        impl Oracle<$type> for $type {
            fn oracle(self) -> Self {
                self
            }
        }
    )*};
}
scalars!(bool() u8(..) u16(..) u32(..) u64(..));

fn text(rng: &mut Rng, len_max: usize) -> &'static [u8] {
    let len = [0, len_max, rng.usize(..12), rng.usize(..12)][rng.usize(..4)];
    (0..len).map(|_| rng.alphanumeric() as u8).collect::<Vec<_>>().leak()
}

fn bytes(rng: &mut Rng) -> &'static [u8] {
    (0..rng.usize(..20).pow(2)).map(|_| rng.u8(..)).collect::<Vec<_>>().leak()
}

impl Draw for &[u8] {
    fn draw(rng: &mut Rng) -> Self {
        text(rng, 255)
    }
}

impl Oracle<ShortString> for &[u8] {
    fn oracle(self) -> ShortString {
        str::from_utf8(self).unwrap().into()
    }
}

impl Draw for LongStr<'_> {
    fn draw(rng: &mut Rng) -> Self {
        Self(bytes(rng))
    }
}

impl Oracle<LongString> for LongStr<'_> {
    fn oracle(self) -> LongString {
        self.0.into()
    }
}

impl Draw for Table<'_> {
    fn draw(rng: &mut Rng) -> Self {
        table(rng, 2)
    }
}

impl Oracle<FieldTable> for Table<'_> {
    fn oracle(self) -> FieldTable {
        self.iter()
            .map(|(name, value)| (name.oracle(), value.oracle()))
            .collect::<std::collections::BTreeMap<_, _>>()
            .into()
    }
}

/// Its names are distinct and sorted, as the oracle writes them.
fn table(rng: &mut Rng, depth: u8) -> Table<'static> {
    let names: BTreeSet<_> = (0..rng.usize(..5)).map(|_| text(rng, 40)).collect();
    let table: TableBuf = names.into_iter().map(|name| (name, any_value(rng, depth))).collect();
    Box::leak(Box::new(table)).as_table()
}

fn any_value(rng: &mut Rng, depth: u8) -> Value<'static> {
    value(rng.u8(..if depth == 0 { VALUE_TYPES - 2 } else { VALUE_TYPES }), rng, depth)
}

fn value(kind: u8, rng: &mut Rng, depth: u8) -> Value<'static> {
    match kind {
        0 => Value::Bool(rng.bool()),
        1 => Value::I8(rng.i8(..)),
        2 => Value::U8(rng.u8(..)),
        3 => Value::I16(rng.i16(..)),
        4 => Value::U16(rng.u16(..)),
        5 => Value::I32(rng.i32(..)),
        6 => Value::U32(rng.u32(..)),
        7 => Value::I64(rng.i64(..)),
        8 => Value::F32(rng.f32() - 0.5),
        9 => Value::F64(rng.f64() - 0.5),
        10 => Value::Decimal { scale: rng.u8(..), value: rng.u32(..) },
        11 => Value::Text(bytes(rng)),
        12 => Value::Bytes(bytes(rng)),
        13 => Value::Timestamp(rng.u64(..)),
        14 => Value::Void,
        15 => Value::Table(table(rng, depth - 1)),
        _ => {
            let array: ArrayBuf = (0..rng.usize(..5)).map(|_| any_value(rng, depth - 1)).collect();
            Value::Array(Box::leak(Box::new(array)).as_array())
        }
    }
}

impl Oracle<AMQPValue> for Value<'_> {
    fn oracle(self) -> AMQPValue {
        match self {
            Value::Bool(value) => AMQPValue::Boolean(value),
            Value::I8(value) => AMQPValue::ShortShortInt(value),
            Value::U8(value) => AMQPValue::ShortShortUInt(value),
            Value::I16(value) => AMQPValue::ShortInt(value),
            Value::U16(value) => AMQPValue::ShortUInt(value),
            Value::I32(value) => AMQPValue::LongInt(value),
            Value::U32(value) => AMQPValue::LongUInt(value),
            Value::I64(value) => AMQPValue::LongLongInt(value),
            Value::F32(value) => AMQPValue::Float(value),
            Value::F64(value) => AMQPValue::Double(value),
            Value::Decimal { scale, value } => AMQPValue::DecimalValue(DecimalValue { scale, value }),
            Value::Text(text) => AMQPValue::LongString(text.into()),
            Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.into()),
            Value::Timestamp(value) => AMQPValue::Timestamp(value),
            Value::Array(array) => AMQPValue::FieldArray(array.iter().map(Oracle::oracle).collect::<Vec<_>>().into()),
            Value::Table(table) => AMQPValue::FieldTable(table.oracle()),
            Value::Void => AMQPValue::Void,
        }
    }
}

/// Pairs each method with the oracle's, field by field. Fields in brackets are fixed, since the oracle hides them.
macro_rules! methods {
    ($($module:ident $class:ident { $(
        $ours:ident $theirs:ident { $($field:ident $(: $renamed:ident)?),* } $([$($fixed:ident = $value:expr),*])?
    )* })*) => {
        fn every_method(rng: &mut Rng) -> Vec<(Method<'static>, AMQPClass)> {
            vec![$($({
                $(let $field = Draw::draw(rng);)*
                let ours = Method::$ours { $($field,)* $($($fixed: $value),*)? };
                #[allow(unused_mut)]
                let mut theirs = protocol::$module::$theirs::default();
                $(methods!(@set theirs $($renamed)? $field = $field);)*
                (ours, AMQPClass::$class(protocol::$module::AMQPMethod::$theirs(theirs)))
            },)*)*]
        }
    };
    (@set $method:ident $name:ident $($ours:ident)? = $value:ident) => {
        $method.$name = Oracle::oracle($value)
    };
}

methods! {
    connection Connection {
        ConnectionStart Start
            { major: version_major, minor: version_minor, properties: server_properties, mechanisms, locales }
        ConnectionStartOk StartOk { properties: client_properties, mechanism, response, locale }
        ConnectionSecure Secure { challenge }
        ConnectionSecureOk SecureOk { response }
        ConnectionTune Tune { channel_max, frame_max, heartbeat }
        ConnectionTuneOk TuneOk { channel_max, frame_max, heartbeat }
        ConnectionOpen Open { vhost: virtual_host } [capabilities = b"", insist = false]
        ConnectionOpenOk OpenOk {}
        ConnectionClose Close { code: reply_code, text: reply_text, class: class_id, method: method_id }
        ConnectionCloseOk CloseOk {}
        ConnectionBlocked Blocked { reason }
        ConnectionUnblocked Unblocked {}
        ConnectionUpdateSecret UpdateSecret { secret: new_secret, reason }
        ConnectionUpdateSecretOk UpdateSecretOk {}
    }
    channel Channel {
        ChannelOpen Open {}
        ChannelOpenOk OpenOk {}
        ChannelFlow Flow { active }
        ChannelFlowOk FlowOk { active }
        ChannelClose Close { code: reply_code, text: reply_text, class: class_id, method: method_id }
        ChannelCloseOk CloseOk {}
    }
    access Access {
        AccessRequest Request {}
        AccessRequestOk RequestOk {} [ticket = 1]
    }
    exchange Exchange {
        ExchangeDeclare Declare { exchange, kind, passive, durable, auto_delete, internal, no_wait: nowait, arguments }
        ExchangeDeclareOk DeclareOk {}
        ExchangeDelete Delete { exchange, if_unused, no_wait: nowait }
        ExchangeDeleteOk DeleteOk {}
        ExchangeBind Bind { destination, source, routing_key, no_wait: nowait, arguments }
        ExchangeBindOk BindOk {}
        ExchangeUnbind Unbind { destination, source, routing_key, no_wait: nowait, arguments }
        ExchangeUnbindOk UnbindOk {}
    }
    queue Queue {
        QueueDeclare Declare { queue, passive, durable, exclusive, auto_delete, no_wait: nowait, arguments }
        QueueDeclareOk DeclareOk { queue, messages: message_count, consumers: consumer_count }
        QueueBind Bind { queue, exchange, routing_key, no_wait: nowait, arguments }
        QueueBindOk BindOk {}
        QueuePurge Purge { queue, no_wait: nowait }
        QueuePurgeOk PurgeOk { messages: message_count }
        QueueDelete Delete { queue, if_unused, if_empty, no_wait: nowait }
        QueueDeleteOk DeleteOk { messages: message_count }
        QueueUnbind Unbind { queue, exchange, routing_key, arguments }
        QueueUnbindOk UnbindOk {}
    }
    basic Basic {
        BasicQos Qos { prefetch_count, global } [prefetch_size = 0]
        BasicQosOk QosOk {}
        BasicConsume Consume { queue, consumer_tag, no_local, no_ack, exclusive, no_wait: nowait, arguments }
        BasicConsumeOk ConsumeOk { consumer_tag }
        BasicCancel Cancel { consumer_tag, no_wait: nowait }
        BasicCancelOk CancelOk { consumer_tag }
        BasicPublish Publish { exchange, routing_key, mandatory, immediate }
        BasicReturn Return { code: reply_code, text: reply_text, exchange, routing_key }
        BasicDeliver Deliver { consumer_tag, tag: delivery_tag, redelivered, exchange, routing_key }
        BasicGet Get { queue, no_ack }
        BasicGetOk GetOk { tag: delivery_tag, redelivered, exchange, routing_key, messages: message_count }
        BasicGetEmpty GetEmpty {}
        BasicAck Ack { tag: delivery_tag, multiple }
        BasicReject Reject { tag: delivery_tag, requeue }
        BasicRecoverAsync RecoverAsync { requeue }
        BasicRecover Recover { requeue }
        BasicRecoverOk RecoverOk {}
        BasicNack Nack { tag: delivery_tag, multiple, requeue }
    }
    confirm Confirm {
        ConfirmSelect Select { no_wait: nowait }
        ConfirmSelectOk SelectOk {}
    }
    tx Tx {
        TxSelect Select {}
        TxSelectOk SelectOk {}
        TxCommit Commit {}
        TxCommitOk CommitOk {}
        TxRollback Rollback {}
        TxRollbackOk RollbackOk {}
    }
}

fn properties(rng: &mut Rng) -> (Properties<'static>, AMQPProperties) {
    macro_rules! draw {
        ($($name:ident $with:ident,)*) => {{
            let (ours, mut theirs) =
                (Properties { $($name: rng.bool().then(|| Draw::draw(rng)),)* }, AMQPProperties::default());
            $(if let Some(value) = ours.$name {
                theirs = theirs.$with(value.oracle());
            })*
            (ours, theirs)
        }};
    }
    draw! {
        content_type with_content_type, content_encoding with_content_encoding, headers with_headers,
        delivery_mode with_delivery_mode, priority with_priority, correlation_id with_correlation_id,
        reply_to with_reply_to, expiration with_expiration, message_id with_message_id, timestamp with_timestamp,
        kind with_type, user_id with_user_id, app_id with_app_id, cluster_id with_cluster_id,
    }
}

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&mut bytes);
    bytes
}

fn payload(mut bytes: &[u8]) -> &[u8] {
    let frame = Frame::split(&mut bytes).unwrap();
    assert_eq!((frame.end, bytes.len()), (frame::END, 0));
    frame.payload
}

/// The oracle reads our bytes as `theirs`, and writes the same ones for it.
#[track_caller]
fn assert_same(ours: &[u8], theirs: &AMQPFrame) {
    assert_eq!(parse_frame(ours).unwrap(), (&[][..], theirs.clone()));
    assert_eq!(ours, gen_frame(theirs)(WriteContext::from(Vec::new())).unwrap().write, "{theirs:?}");
}

/// Runs every decoder on `bytes` and walks whatever it accepts. Says how many did.
fn decode_anyhow(bytes: &[u8]) -> usize {
    let method = Method::decode(bytes).inspect(|method| {
        let again = encoded(|out| method.encode(0, out));
        assert_eq!(Method::decode(payload(&again)).as_ref(), Ok(method));
    });
    let walked = [
        method.map(|method| format!("{method:?}")),
        Properties::decode(bytes).map(|properties| format!("{properties:?}")),
        Table::parse(bytes).map(|table| format!("{table:?}")),
        ContentHeader::decode(bytes)
            .and_then(|header| Properties::decode(header.properties))
            .map(|all| format!("{all:?}")),
    ];
    walked.iter().flatten().count() + usize::from(Frame::split(&mut &*bytes).is_some())
}

#[test]
fn methods_agree_with_the_oracle_both_ways() {
    for mut rng in (0..SEEDS).map(Rng::with_seed) {
        for (ours, theirs) in every_method(&mut rng) {
            let channel = if ours.id().0 == MethodId::CONNECTION_CLASS { 0 } else { rng.u16(1..) };
            let bytes = encoded(|out| ours.encode(channel, out));
            assert_same(&bytes, &AMQPFrame::Method(channel, theirs));
            assert_eq!((Method::decode(payload(&bytes)), MethodId::of(payload(&bytes))), (Ok(ours), ours.id()));
        }
    }
}

#[test]
fn the_codec_and_the_oracle_know_exactly_the_methods_that_are_tested() {
    let tested: Vec<_> = every_method(&mut Rng::with_seed(0)).iter().map(|(ours, _)| ours.id()).collect();
    for id in (0..=130).flat_map(|class| (0..=130).map(move |method| MethodId(class, method))) {
        let bytes = [&id.0.to_be_bytes()[..], &id.1.to_be_bytes(), &[0; 32]].concat();
        let known = (Method::decode(&bytes) != Err(Malformed::UnknownMethod), protocol::parse_class(&*bytes).is_ok());
        assert_eq!(known, (tested.contains(&id), tested.contains(&id)), "{id}");
    }
}

#[test]
fn properties_agree_with_the_oracle_both_ways() {
    for mut rng in (0..10 * SEEDS).map(Rng::with_seed) {
        let ((ours, properties), body_size) = (properties(&mut rng), rng.u64(..));
        let list = encoded(|out| ours.encode(out));
        let bytes = encoded(|out| frame::encode_header(7, body_size as usize, &list, out));
        assert_same(&bytes, &AMQPFrame::Header(7, AMQPContentHeader { class_id: 60, body_size, properties }));
        let header = ContentHeader::decode(payload(&bytes)).unwrap();
        assert_eq!((header.class, header.body_bytes, Properties::decode(header.properties)), (60, body_size, Ok(ours)));
    }
}

#[test]
fn every_type_of_value_agrees_with_the_oracle_both_ways() {
    for mut rng in (0..SEEDS).map(Rng::with_seed) {
        for value in (0..VALUE_TYPES).map(|kind| value(kind, &mut rng, 3)) {
            let bytes = encoded(|out| value.encode(out));
            assert_eq!(amq_protocol::types::parsing::parse_value(&*bytes).unwrap(), (&[][..], value.oracle()));
            let entry = WriteContext::from(b"\x01k".to_vec());
            let entry = amq_protocol::types::generation::gen_value(&value.oracle())(entry).unwrap().write;
            assert_eq!(Table::parse(&entry).unwrap().get("k"), Some(value));
        }
    }
}

#[test]
fn a_body_is_cut_into_frames_that_fit() {
    for len in [0, 1, 4087, 4088, 4089, 3 * 4088, 20_000] {
        let body: Vec<u8> = (0..=250).cycle().take(len).collect();
        let bytes = encoded(|out| frame::encode_body(3, &body, 4096, out, |out, piece| out.extend_from_slice(piece)));
        let mut rest = &bytes[..];
        for piece in body.chunks(4096 - frame::OVERHEAD_BYTES) {
            assert_same(
                rest.split_off(..piece.len() + frame::OVERHEAD_BYTES).unwrap(),
                &AMQPFrame::Body(3, piece.into()),
            );
        }
        assert!(rest.is_empty());
    }
}

#[test]
fn anything_cut_short_or_padded_is_refused() {
    fn check(bytes: &[u8], decode: impl Fn(&[u8]) -> Option<Malformed>) {
        assert!((0..bytes.len()).all(|len| decode(&bytes[..len]) == Some(Malformed::Truncated)), "{bytes:?}");
        assert_eq!(decode(&[bytes, &[0]].concat()), Some(Malformed::Trailing));
    }
    for mut rng in (0..SEEDS / 5).map(Rng::with_seed) {
        for (method, _) in every_method(&mut rng) {
            let bytes = encoded(|out| method.encode(1, out));
            assert!((0..bytes.len()).all(|len| Frame::split(&mut &bytes[..len]).is_none()));
            check(payload(&bytes), |bytes| Method::decode(bytes).err());
        }
        check(&encoded(|out| properties(&mut rng).0.encode(out)), |bytes| Properties::decode(bytes).err());
    }
}

#[test]
fn random_and_damaged_bytes_never_panic() {
    let (mut accepted, mut refused) = (0, 0);
    for mut rng in (0..SEEDS).map(Rng::with_seed) {
        let methods =
            every_method(&mut rng).into_iter().map(|(ours, _)| payload(&encoded(|out| ours.encode(1, out))).into());
        let others = [encoded(|out| properties(&mut rng).0.encode(out)), table(&mut rng, 3).as_bytes().into()];
        for mut bytes in methods.chain(others).chain([bytes(&mut rng).to_vec()]).filter(|bytes| !bytes.is_empty()) {
            for _ in 0..8 {
                let at = rng.usize(..bytes.len());
                bytes[at] = [0, 0xFF, b'F', b'A', rng.u8(..)][rng.usize(..5)];
                *(if decode_anyhow(&bytes) > 0 { &mut accepted } else { &mut refused }) += 1;
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "both paths must be well trodden: {accepted}, {refused}");
}

#[test]
fn unknown_types_and_properties_are_refused() {
    assert_eq!(Table::parse(b"\x01kZ"), Err(Malformed::UnknownType(b'Z')));
    assert_eq!(Table::parse(b"\x01kA\0\0\0\x01Z"), Err(Malformed::UnknownType(b'Z')));
    for flags in [[0, 1], [0, 2]] {
        assert_eq!(Properties::decode(&flags), Err(Malformed::UnknownProperty));
    }
}

#[test]
fn nesting_stops_at_the_limit() {
    // Each level is the only thing in the one around it. The outermost table counts as one.
    let nested = |opening: &[u8], depth: usize| {
        let mut bytes = vec![0];
        for inside in (0..depth - 1).rev() {
            bytes.push(opening[0]);
            bytes.extend(((inside * (opening.len() + 4)) as u32).to_be_bytes());
            bytes.extend(opening[1..].iter().filter(|_| inside > 0));
        }
        Table::parse(&bytes).err()
    };
    for opening in [&b"F\0"[..], b"A"] {
        assert_eq!(nested(opening, TABLE_DEPTH_MAX), None);
        assert_eq!(nested(opening, TABLE_DEPTH_MAX + 1), Some(Malformed::TooDeep));
        assert_eq!(nested(opening, 100_000), Some(Malformed::TooDeep));
    }
}
