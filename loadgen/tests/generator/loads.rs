//! Every kind of load runs, and moves the records that it should.

use crate::fixture::Broker;

#[test]
fn prebuilt_requests_have_the_shape_of_their_workload() {
    let ended = Broker::start()
        .load("run default small lz4 keyed chatty --records 8400 --prebuilt-size 64KiB")
        .clean();
    let shapes = [
        (15.0, 1.0),
        (140.0, 4.0),
        (30.0, 4.0),
        (1.0, 50.0),
        (1.0, 1.0),
    ];
    for (cell, shape) in shapes.into_iter().enumerate() {
        assert_eq!(
            (
                ended.figure(cell, "batch_records"),
                ended.figure(cell, "request_batches")
            ),
            shape
        );
        assert_eq!(ended.figure(cell, "produced_records"), 8400.0);
    }
}

#[test]
fn each_consumer_reads_and_times_everything_whatever_the_producers_settings() {
    let broker = Broker::start();
    for settings in [
        "--acks 0",
        "--acks 1 --batch.size 0",
        "--keys none --linger.ms 0 --threads 3",
        "--keys skewed --compression.type gzip",
        "--compression.type snappy --in-flight 1",
        "--compression.type lz4 --enable.idempotence false",
        "--compression.type zstd --compressibility 3",
        "--batching prebuilt --batch-records 5 --max.partition.fetch.bytes 1 --fetch.max.bytes 1",
        "--group-members 3 --heartbeat.interval.ms 20 --threads 2",
    ] {
        let shared = "run --producers 2 --consumers 2 --records 500 --record-size 8..300";
        let ended = broker.load(&format!("{shared} {settings}")).clean();
        assert_eq!(ended.figure(0, "produced_records"), 500.0, "{settings}");
        assert_eq!(ended.figure(0, "consumed_records"), 1000.0, "{settings}");
        assert!(ended.figure(0, "end_to_end_max_ms") < 1e3 * ended.figure(0, "seconds") + 10.0);
    }
}

#[test]
fn a_fixed_rate_offers_exactly_its_records() {
    let ended = Broker::start()
        .load("run --producers 3 --rate 1000 -d 300ms")
        .clean();
    let unsent = ended.run(0)["figures"]["unsent_records"]
        .as_f64()
        .unwrap_or(0.0);
    assert_eq!(ended.figure(0, "produced_records") + unsent, 300.0);
}

#[test]
fn a_backlog_is_read_from_its_start_in_every_run() {
    let ended = Broker::start()
        .load("run --consumers 1 --record-size 92 --backlog 100KB --repeats 2")
        .clean();
    for run in ended.report["cells"][0]["runs"].as_array().unwrap() {
        assert_eq!(run["figures"]["consumed_records"], 1000.0);
    }
}

#[test]
fn groups_commit_and_a_group_that_rejoins_is_timed_each_run() {
    let broker = Broker::start();
    let commits = broker.load("run commits --consumers 5").clean();
    assert!(commits.figure(0, "commits_per_second") > 0.0);

    let big =
        "run big-group --partitions 8 --group-members 10 --heartbeat.interval.ms 20 --repeats 2";
    let runs = broker.load(big).clean().report["cells"][0]["runs"].take();
    assert!(
        [0, 1]
            .iter()
            .all(|run| runs[run]["figures"]["settling_ms"].is_number()),
        "{runs}"
    );
}

#[test]
fn values_come_from_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "12345\n").unwrap();
    let load = format!(
        "run --keys none --batch.size 0 --records 9 --payload-file {}",
        file.path().display()
    );
    // A header of 61 bytes, and 7 around the value.
    assert_eq!(
        Broker::start().load(&load).clean().figure(0, "batch_bytes"),
        73.0
    );
}

#[test]
fn ctrl_c_reports_and_deletes_only_its_own_topic() {
    let broker = Broker::start();
    let kept = broker.kept_topic();
    let mut load = broker.start_load("run --rate 100 --consumers 1 -d 10min");
    load.await_first_second();
    load.interrupt();

    let ended = load.finish();
    assert_eq!(ended.status, 130);
    assert!(ended.figure(0, "produced_records") >= 99.0);
    assert_eq!(ended.run(0)["faults"]["lost"], 0);
    // Twice, because reading a topic must not delete it either.
    for _ in 0..2 {
        let read = broker
            .load(&format!("run --topic {kept} --producers 0 --consumers 1"))
            .clean();
        assert_eq!(read.figure(0, "consumed_records"), 100.0);
    }
    let is_deleted = |_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        !broker.has_topic_besides(&kept)
    };
    assert!((0..400).any(is_deleted));
}
