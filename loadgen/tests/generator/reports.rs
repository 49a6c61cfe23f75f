//! The commands that arrange many runs, and the files that they write.

use std::fs::read_to_string;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::fixture::{Broker, Load};

#[test]
fn a_sweeps_sizes_follow_its_settings() {
    let grid = "--vary batch.size=0,4KiB --vary max.partition.fetch.bytes=1,1MiB";
    let load = "--records 400 --rate 1000000 --partitions 1 --producers 1 --linger.ms 1000";
    let fetches = "--fetch.min.bytes 20KB --fetch.max.wait.ms 2";
    let ended = Broker::start()
        .load(&format!("sweep --repeats 2 {grid} {load} {fetches}"))
        .clean();
    let sizes = |key| [0, 1, 2, 3].map(|cell| ended.figure(cell, key));

    assert_eq!(sizes("batch_records")[..2], [1.0, 1.0]);
    assert!(
        sizes("batch_bytes")[2..]
            .iter()
            .all(|size| (3500.0..=4096.0).contains(size))
    );
    let (batch, fetch) = (sizes("batch_bytes"), sizes("fetch_bytes"));
    assert_eq!((fetch[0], fetch[2]), (batch[0], batch[2]));
    assert!(fetch[1] > batch[1] && fetch[3] > batch[3], "{fetch:?}");
    assert_eq!(
        ended.report["cells"][3]["runs"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn a_search_claims_a_rate_only_if_it_held() {
    let broker = Broker::start();
    let finding = |limit| {
        let ended = broker
            .load(&format!("search light --steps 3 -d 100ms --p99 {limit}"))
            .clean();
        ended.report["findings"][0].as_str().unwrap().to_owned()
    };
    assert!(finding("1min").contains("keeps p99 under 60s up to"));
    assert!(finding("1us").contains("none of the rates"));
}

#[test]
fn a_comparison_alternates_and_writes_every_format() {
    let brokers = [Broker::start(), Broker::start()];
    let [first, second] =
        [("first", &brokers[0]), ("second", &brokers[1])].map(|(name, broker)| {
            format!(
                "-b {},name={name},pid={},http={}",
                broker.address,
                broker.pid(),
                broker.http
            )
        });
    let load = "fan-out --records 300 --repeats 2 --pause-others";
    let ended = Load::start(&format!("compare {first} {second} {load}"))
        .finish()
        .clean();

    let order = ended
        .log
        .lines()
        .filter_map(|line| line.strip_prefix("fan-out on ")?.split(':').next());
    assert!(
        order.eq(["first", "second", "first", "second"]),
        "{}",
        ended.log
    );
    assert!(ended.figure(1, "cpu_micros_per_record") > 0.0);

    let text = |name| read_to_string(ended.file(name)).unwrap();
    assert_eq!(text("runs.csv").lines().count(), 5);
    assert!(text("report.md").contains("Ratios of first"));
    assert!(text("ratios.svg").contains("first as a multiple of second"));
    assert!(text("histograms/fan-out_on_first-2-produce.hgrm").contains("Percentile"));
    for part in [
        "Linux",
        "syncs before it acknowledges",
        "class=\"heat\"",
        "<svg",
        "validate",
    ] {
        assert!(text("report.html").contains(part), "{part}");
    }
    let log = text("histograms/fan-out_on_second-1.hlog");
    let tags: Vec<_> = IntervalLogIterator::new(log.as_bytes())
        .filter_map(|entry| match entry.unwrap() {
            LogEntry::Interval(interval) => Some(interval.tag()?.as_str()),
            _ => None,
        })
        .collect();
    assert!(tags.contains(&"produce") && tags.contains(&"end-to-end"));

    // Neither broker was left stopped.
    for broker in &brokers {
        broker.load("run --records 1").clean();
    }
}
