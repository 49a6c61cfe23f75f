//! The figures of a run. Tables, JSON and CSV are all derived from this list.

use hdrhistogram::Histogram;

use super::observation::{Costs, Observation, Usage};

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Throughput,
    Latency,
    Groups,
    Transactions,
    Sizes,
    /// Only in JSON and CSV.
    Detail,
}

pub struct Metric {
    /// In JSON and CSV.
    pub key: &'static str,
    pub title: &'static str,
    pub section: Section,
    /// `None` if the run has no such figure.
    pub compute: fn(&Observation) -> Option<f64>,
}

macro_rules! metrics {
    ($($section:ident { $($name:ident $key:literal $title:literal = $compute:expr;)* })*) => {
        $($(pub const $name: Metric =
            Metric { key: $key, title: $title, section: Section::$section, compute: $compute };)*)*
        pub const METRICS: &[Metric] = &[$($($name,)*)*];
    };
}

metrics! {
    Throughput {
        RATE "records_per_second" "records/s" = |run| per_second(run, run.volume().0);
        BYTE_RATE "megabytes_per_second" "MB/s" = |run| Some(per_second(run, run.volume().1)? / 1e6);
        CPU_PER_RECORD "cpu_micros_per_record" "CPU µs/record" = |run| Some(cpu_per(run, run.volume().0)? * 1e6);
        CPU_PER_GIGABYTE "cpu_seconds_per_gigabyte" "CPU s/GB" = |run| Some(cpu_per(run, run.volume().1)? * 1e9);
        DEFERRED_CPU "deferred_cpu_percent" "% of CPU after load" = |run| {
            let costs = run.costs.as_ref()?;
            let [during, all] = [&costs.under_load, &costs.until_idle].map(|usage| costs.broker_cpu(usage));
            Some((100.0 * (1.0 - during? / all?)).max(0.0))
        };
        BROKER_CORES "broker_cores" "broker cores" = |run| under_load(run, |costs| costs.broker_cpu(&costs.under_load));
        GENERATOR_CORES "generator_cores" "generator cores" = |run| under_load(run, |costs| Some(costs.under_load.generator_cpu));
        DISK_WRITES "disk_write_megabytes_per_second" "disk writes MB/s" = |run| disk_rate(run, |usage| usage.written_bytes);
        DISK_READS "disk_read_megabytes_per_second" "disk reads MB/s" = |run| disk_rate(run, |usage| usage.read_bytes).filter(|rate| *rate >= 1.0);
        UNSENT "unsent_records" "unsent" = |run| share(run.total.counts.unsent_records, 1);
    }
    Latency {
        PRODUCE_P50 "produce_p50_ms" "produce p50" = |run| millis(&run.total.latencies.produce, 0.5);
        PRODUCE_P99 "produce_p99_ms" "produce p99" = |run| millis(&run.total.latencies.produce, 0.99);
        PRODUCE_P999 "produce_p999_ms" "produce p99.9" = |run| millis(&run.total.latencies.produce, 0.999);
        PRODUCE_MAX "produce_max_ms" "produce max" = |run| millis(&run.total.latencies.produce, 1.0);
        END_TO_END_P50 "end_to_end_p50_ms" "end-to-end p50" = |run| millis(&run.total.latencies.end_to_end, 0.5);
        END_TO_END_P99 "end_to_end_p99_ms" "end-to-end p99" = |run| millis(&run.total.latencies.end_to_end, 0.99);
        END_TO_END_P999 "end_to_end_p999_ms" "end-to-end p99.9" = |run| millis(&run.total.latencies.end_to_end, 0.999);
        END_TO_END_MAX "end_to_end_max_ms" "end-to-end max" = |run| millis(&run.total.latencies.end_to_end, 1.0);
    }
    Groups {
        COMMIT_RATE "commits_per_second" "commits/s" = |run| per_second(run, run.total.counts.commits);
        CPU_PER_COMMIT "cpu_micros_per_commit" "CPU µs/commit" = |run| {
            Some(cpu_per(run, run.total.counts.commits).filter(|_| run.volume().0 == 0)? * 1e6)
        };
        COMMIT_P50 "commit_p50_ms" "commit p50 ms" = |run| millis(&run.total.latencies.commit, 0.5);
        COMMIT_P99 "commit_p99_ms" "commit p99 ms" = |run| millis(&run.total.latencies.commit, 0.99);
        SETTLING "settling_ms" "settled in ms" = |run| millis(&run.total.latencies.join, 1.0);
    }
    Transactions {
        TRANSACTION_RATE "transactions_per_second" "transactions/s" = |run| per_second(run, run.total.counts.transactions);
        CPU_PER_TRANSACTION "cpu_micros_per_transaction" "CPU µs/transaction" = |run| Some(cpu_per(run, run.total.counts.transactions)? * 1e6);
        ABORTED "aborted_percent" "% aborted" = |run| Some(100.0 * share(run.total.counts.aborted_transactions, run.total.counts.transactions)?);
        TRANSACTION_COMMIT_P50 "transaction_commit_p50_ms" "commit p50 ms" = |run| millis(&run.total.latencies.transaction_commit, 0.5);
        TRANSACTION_COMMIT_P99 "transaction_commit_p99_ms" "commit p99 ms" = |run| millis(&run.total.latencies.transaction_commit, 0.99);
        TRANSACTION_P50 "transaction_p50_ms" "whole p50 ms" = |run| millis(&run.total.latencies.transaction, 0.5);
        TRANSACTION_P99 "transaction_p99_ms" "whole p99 ms" = |run| millis(&run.total.latencies.transaction, 0.99);
    }
    Sizes {
        BATCH_BYTES "batch_bytes" "bytes/batch" = |run| share(run.total.counts.produced_bytes, run.total.counts.produced_batches);
        BATCH_RECORDS "batch_records" "records/batch" = |run| share(run.total.counts.produced_records, run.total.counts.produced_batches);
        REQUEST_BATCHES "request_batches" "batches/request" = |run| share(run.total.counts.produced_batches, run.total.counts.produce_requests);
        FETCH_BYTES "fetch_bytes" "bytes/fetch" = |run| share(run.total.counts.consumed_bytes, run.total.counts.fetches);
    }
    Detail {
        SECONDS "seconds" "seconds" = |run| Some(run.elapsed.as_secs_f64());
        PRODUCED "produced_records" "produced" = |run| share(run.total.counts.produced_records, 1);
        CONSUMED "consumed_records" "consumed" = |run| share(run.total.counts.consumed_records, 1);
        TRANSACTIONS "transactions" "transactions" = |run| share(run.total.counts.transactions, 1);
        PROCESS_CPU "broker_process_cpu_seconds" "process CPU s" = |run| {
            run.costs.as_ref().and_then(|costs| costs.broker_cpus.map(|_| costs.until_idle.process_cpu))
        };
    }
}

/// The figures that sum a run up, and whose spread is shown.
pub const MAIN: [Metric; 9] = [
    RATE,
    CPU_PER_RECORD,
    PRODUCE_P99,
    END_TO_END_P99,
    COMMIT_RATE,
    CPU_PER_COMMIT,
    SETTLING,
    TRANSACTION_RATE,
    CPU_PER_TRANSACTION,
];

fn share(amount: u64, among: u64) -> Option<f64> {
    (amount > 0 && among > 0).then(|| amount as f64 / among as f64)
}

fn per_second(run: &Observation, amount: u64) -> Option<f64> {
    Some(share(amount, 1)? / run.elapsed.as_secs_f64())
}

/// The broker's CPU seconds for each of `amount`.
fn cpu_per(run: &Observation, amount: u64) -> Option<f64> {
    let costs = run.costs.as_ref()?;
    Some(costs.broker_cpu(&costs.until_idle)? / share(amount, 1)?)
}

/// An amount for each second of load.
fn under_load(run: &Observation, amount: fn(&Costs) -> Option<f64>) -> Option<f64> {
    let costs = run.costs.as_ref()?;
    Some(amount(costs)? / costs.under_load.seconds)
}

/// This machine's disks say something of the broker only if it runs here.
fn disk_rate(run: &Observation, bytes: fn(&Usage) -> u64) -> Option<f64> {
    let costs = run
        .costs
        .as_ref()
        .filter(|costs| costs.broker_cpus.is_some())?;
    Some(bytes(&costs.under_load) as f64 / 1e6 / costs.under_load.seconds)
}

pub fn millis(micros: &Histogram<u64>, quantile: f64) -> Option<f64> {
    (!micros.is_empty()).then(|| micros.value_at_quantile(quantile) as f64 / 1e3)
}
