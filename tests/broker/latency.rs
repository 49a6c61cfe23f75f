//! What a running broker measures, and what `corelog latency` makes of it.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::fixture::disk::{Disk, FileSystem};
use crate::fixture::process::{Port, corelog};
use crate::fixture::{Batch, Broker, eventually, wait_until};

const PRODUCE_STAGES: [&str; 7] = [
    "read",
    "validate",
    "mailbox",
    "commit-wait",
    "disk",
    "send",
    "total",
];

#[test]
#[ignore = "needs root, to mount and freeze a file system"]
fn a_delay_of_the_disk_shows_in_the_disk_stage_and_in_no_other() {
    const DELAY: Duration = Duration::from_secs(3);
    let (disk, http) = (Disk::mount(FileSystem::Ext4, 4096), Port::reserve());
    let mut broker = Broker::prepare(&[&format!("corelog.http.listener={}", http.address())]);
    disk.host(&broker);
    broker.launch();
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let produce = topic.produce([(0, Batch::of(["value"]))]);
    // The first commit may wait for a journal file, and is recorded by the second's answer.
    client.call(&produce);
    client.call(&produce);
    let reader = corelog::web::Client::new(&http.address().to_string());
    let before = reader.snapshot().unwrap();

    let frozen = disk.freeze();
    let pending = client.send(&produce);
    assert!(client.is_silent_for(DELAY));
    drop(frozen);
    client.receive(pending);

    let delayed = eventually("the produce is recorded", || {
        let series = reader.interval_since(&before).unwrap().merged().series;
        let stages = series.iter().filter(|it| it.metric.subject() == "Produce");
        let longest = BTreeMap::from_iter(stages.map(|it| (it.metric.measure(), it.summary().max)));
        let delayed = longest
            .into_iter()
            .filter(|(_, micros)| *micros > DELAY.as_micros() as f64 / 2.0);
        Some(Vec::from_iter(delayed.map(|(stage, _)| stage))).filter(|it| !it.is_empty())
    });
    assert_eq!(delayed, ["disk", "total"]);
}

#[test]
fn the_stages_of_produces_under_way_are_printed_and_exported() {
    let http = Port::reserve();
    let broker = Broker::start(&[&format!("corelog.http.listener={}", http.address())]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 2, &[]);
    let read = |name: &str| fs::read_to_string(broker.scratch(name)).unwrap();

    // A busy disk may finish no commit in one interval.
    wait_until("an interval has a produce", || {
        let mut command = corelog()
            .args(["latency", "--address", &http.address().to_string()])
            .args("--duration 500ms --json out.json --csv out.csv --hgrm out".split(' '))
            .current_dir(broker.scratch(""))
            .stdout(fs::File::create(broker.scratch("printed")).unwrap())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the command ends", || {
            for partition in 0..2 {
                client.append(&topic, partition, Batch::of(["value"]));
            }
            command.try_wait().unwrap().is_some()
        });
        assert!(command.wait().unwrap().success());
        read("printed").contains("Produce")
    });

    let json: Value = serde_json::from_str(&read("out.json")).unwrap();
    let figures = json["figures"].as_array().unwrap();
    let produce = Vec::from_iter(figures.iter().filter(|row| row["subject"] == "Produce"));
    let stages = produce.iter().map(|row| row["measure"].as_str().unwrap());
    assert_eq!(Vec::from_iter(stages), PRODUCE_STAGES);
    let (disk, total) = (produce[4], produce[6]);
    let count = &total["count"];
    assert!(produce.iter().all(|row| row["count"] == *count), "{json}");
    assert!(disk["max"].as_f64().unwrap() > 0.0, "{json}");
    assert_eq!(json["slowest"][0]["client_id"], "test");

    let printed = Vec::from_iter(read("printed").split_whitespace().map(str::to_owned));
    let printed = printed.join(",");
    for table in [printed, read("out.csv")] {
        let row = format!("all,Produce,disk,us,{count},");
        assert!(table.contains(&row), "{table}");
    }
    assert!(read("out/all-Produce-disk.hgrm").contains("Percentile"));
}
