//! What it costs to pass mail from one thread to another, by how much of it a turn sends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use leveret::mail::Mail;
use leveret::runtime::mailbox::{Bell, Mailbox};

fn mailbox(criterion: &mut Criterion) {
    let mut mesh = Mailbox::mesh(&[Bell::new().unwrap(), Bell::new().unwrap()]).into_iter().flatten();
    let (mut near, mut far, is_done) = (mesh.next().unwrap(), mesh.next().unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                far.receive().flatten().for_each(|mail| drop(std::hint::black_box(mail)));
            }
        });
        let (mut group, mut tray) = (criterion.benchmark_group("mailbox"), Vec::new());
        for count in [1, 16, 256] {
            group.throughput(Throughput::Elements(count)).bench_function(
                BenchmarkId::from_parameter(count),
                |bencher| {
                    bencher.iter(|| {
                        tray.extend((0..count).map(Mail::Version));
                        while !near.send(&mut tray) {}
                    });
                },
            );
        }
        is_done.store(true, Relaxed);
    });
}

criterion_group!(benches, mailbox);
criterion_main!(benches);
