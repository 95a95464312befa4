//! The frames between the nodes of a cluster.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::hint::black_box(leveret::cluster::decode_frame(bytes));
});
