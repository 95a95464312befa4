//! When the error of a method without a reply is sent, by a clock that the test moves.

use fastrand::Rng;
use leveret::base::Time;
use leveret::shard::Shard;
use leveret::stats::Endpoints;
use leveret::store::Tuning;
use leveret::wire::Method;

use crate::client::Client;
use crate::disk::MemoryDisk;
use crate::host::Host;

#[test]
fn the_error_of_an_ack_waits_for_the_next_request_or_a_few_milliseconds() {
    let request = Method::BasicQos { prefetch_size: 0, prefetch_count: 1, global: false };
    for next in [Some(request), None] {
        let (start, address) = (Time(1000), ([127, 0, 0, 1], 1).into());
        let mut host = Host::start(&MemoryDisk::default(), Tuning::for_cores(1), 1, start, Rng::with_seed(0)).unwrap();
        let id = host.control(0, start, |it| it.accept(Endpoints { peer: address, local: address, tls: None }, None));
        let mut bytes = Client::connect().to_broker;
        // Gives the time of the next turn, and whether the broker has answered.
        let mut turn = |now, method: Option<Method<'_>>| {
            host.control(0, now, |shard: &mut Shard| {
                method.into_iter().for_each(|method| method.encode(1, &mut bytes));
                shard.receive(id, &std::mem::take(&mut bytes));
                shard.finish_turn().unwrap();
                let answers = shard.connection(id).unwrap().has_output();
                if answers {
                    shard.write(id, &mut Vec::new(), |slices| Ok(slices.iter().map(|it| it.len()).sum())).unwrap();
                }
                shard.take_stirred(&mut Vec::new());
                (shard.next_turn(), answers)
            })
        };
        assert!(turn(start, Some(Method::ChannelOpen)).1);
        let end = start.plus_ms(5);
        assert_eq!(turn(start, Some(Method::BasicAck { tag: 7, multiple: false })), (Some(end), false));
        assert!(turn(if next.is_some() { start } else { end }, next).1);
    }
}
