//! HdrHistogram's percentile distribution as text, which its plotters read and its Rust crate does not write.

use hdrhistogram::Histogram;

const TICKS_PER_HALVING: u32 = 5;
const NS_PER_MS: f64 = 1e6;

/// Takes nanoseconds and writes milliseconds.
pub fn format(histogram: &Histogram<u64>) -> String {
    let mut lines =
        vec![format!("{:>12} {:>14} {:>10} {:>14}\n", "Value", "Percentile", "TotalCount", "1/(1-Percentile)")];
    let mut count = 0;
    for step in histogram.iter_quantiles(TICKS_PER_HALVING) {
        count += step.count_since_last_iteration();
        let (value, quantile) = (step.value_iterated_to() as f64 / NS_PER_MS, step.quantile_iterated_to());
        let inverse = if quantile < 1.0 { format!(" {:14.2}", 1.0 / (1.0 - quantile)) } else { String::new() };
        lines.push(format!("{value:12.6} {quantile:2.12} {count:10}{inverse}"));
    }
    let [mean, deviation, max] = [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|ns| ns / NS_PER_MS);
    let buckets = usize::from(histogram.buckets());
    let sub_buckets = 2 * histogram.distinct_values() / (buckets + 1);
    lines.push(format!("#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]"));
    lines.push(format!("#[Max     = {max:12.6}, Total count    = {count:12}]"));
    lines.push(format!("#[Buckets = {buckets:12}, SubBuckets     = {sub_buckets:12}]\n"));
    lines.join("\n")
}
