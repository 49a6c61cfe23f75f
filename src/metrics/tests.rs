//! From recording to an interval's figures.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use uuid::Uuid;

use super::*;

fn request(api: ApiKey, client_id: &str, stages: &[(Stage, u64)]) {
    let mut timeline = Timeline::start(Moment::now());
    for &(stage, micros) in stages {
        timeline.charge(stage, micros * 1_000);
    }
    timeline.finish(api, client_id);
}

fn produce(micros: u64) {
    request(ApiKey::Produce, "producer", &[(Stage::Disk, micros)]);
}

fn measure(work: impl FnOnce()) -> Measurements {
    let before = snapshot();
    work();
    snapshot().since(&before)
}

fn slowest_micros(measurements: &Measurements) -> Vec<u64> {
    let slowest = measurements.slowest.iter();
    slowest.map(|slow| slow.total_nanos() / 1_000).collect()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64) {
    assert!(
        (actual - expected).abs() <= expected / 100.0,
        "{actual} is not {expected}"
    );
}

#[test]
fn an_interval_holds_only_its_own_requests_to_within_a_percent() {
    produce(900_000);
    request(ApiKey::Metadata, "", &[(Stage::Handle, 5)]);
    let measured = measure(|| (1..=1_000).for_each(produce));

    assert!(measured.stage(ApiKey::Metadata, Stage::Total).is_none());
    assert!(measured.stage(ApiKey::Produce, Stage::Mailbox).is_none());
    let disk = measured
        .stage(ApiKey::Produce, Stage::Disk)
        .unwrap()
        .summary();
    assert_eq!(disk.count, 1_000);
    assert_near(disk.mean, 500.0);
    assert_near(disk.p50, 500.0);
    assert_near(disk.p99, 990.0);
    assert_near(disk.max, 1_000.0);
}

#[test]
fn the_total_adds_up_recurring_stages_and_leaves_out_intended_waiting() {
    let (read, wait) = ((Stage::CachedRead, 20), (Stage::Wait, 500_000));
    let measured = measure(|| request(ApiKey::Fetch, "", &[read, wait, read, (Stage::Send, 60)]));
    let max = |stage| measured.stage(ApiKey::Fetch, stage).unwrap().summary().max;
    assert_near(max(Stage::CachedRead), 40.0);
    assert_near(max(Stage::Wait), 500_000.0);
    assert_near(max(Stage::Total), 100.0);
}

#[test]
fn a_shared_reading_from_before_the_last_stage_is_not_charged_twice() {
    let [commit_start, start, end] = [(); 3].map(|()| {
        std::thread::sleep(Duration::from_millis(1));
        Moment::now()
    });
    let mut timeline = Timeline::start(start);
    timeline.end_at(Stage::CommitWait, commit_start);
    timeline.end_at(Stage::Disk, end);

    let whole = end.since(start).as_nanos() as u64;
    assert!(whole > 900_000);
    let expected = [
        (Stage::CommitWait, 0),
        (Stage::Disk, whole),
        (Stage::Total, whole),
    ];
    assert!(timeline.stages().eq(expected));
}

#[test]
fn the_slowest_are_exact_for_every_reader_however_their_intervals_overlap() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut periods: Vec<(Snapshot, Vec<u64>)> = Vec::new();
    for _ in 0..60 {
        let totals = Vec::from_iter((0..random.usize(..40)).map(|_| random.u64(..5_000)));
        periods.push((snapshot(), totals.clone()));
        totals.into_iter().for_each(produce);
    }
    let (last, mut expected) = (snapshot(), Vec::new());
    for (earlier, totals) in periods.into_iter().rev() {
        expected.extend(totals);
        expected.sort_by(|left, right| right.cmp(left));
        expected.truncate(10);
        assert_eq!(slowest_micros(&last.since(&earlier)), expected);
    }
}

#[test]
fn a_long_client_id_is_cut_between_characters() {
    let measured = measure(|| request(ApiKey::Fetch, &"€".repeat(10_000), &[]));
    assert_eq!(measured.slowest[0].client_id, "€".repeat(33));
}

#[test]
fn shards_record_apart_and_merge_into_one_view() {
    let shard = |micros| {
        let work = move || {
            produce(micros);
            record_commit(4_096, 3, Duration::from_micros(micros));
        };
        std::thread::spawn(move || measure(work)).join().unwrap()
    };
    let interval = Interval {
        duration: Duration::ZERO,
        shards: vec![shard(100), shard(300)],
    };
    assert_eq!(slowest_micros(&interval.shards[1]), [300]);

    let merged = interval.merged();
    assert_eq!(slowest_micros(&merged), [300, 100]);
    let mean = |metric| merged.get(metric).unwrap().summary().mean;
    assert_near(mean(Metric::CommitDisk), 200.0);
    assert_near(mean(Metric::CommitBytes), 4_096.0);
    assert_near(mean(Metric::CommitPartitions), 3.0);
}

#[test]
fn a_value_beyond_the_range_counts_as_the_largest() {
    let measured = measure(|| record_stall(Duration::from_secs(1_000_000)));
    let stalls = measured.get(Metric::Stall).unwrap().summary();
    assert_eq!(stalls.count, 1);
    assert!(stalls.max > 3_600e6);
}

#[test]
fn snapshots_of_different_runs_make_no_interval() {
    let [first, second] = [(); 2].map(|()| BrokerSnapshot {
        run: Uuid::new_v4(),
        uptime: Duration::ZERO,
        shards: vec![snapshot()],
    });
    assert_eq!(second.since(&first), Err(Restarted));
}

#[test]
fn an_hgrm_file_runs_from_the_least_value_to_the_greatest() {
    let mut histogram = distribution::new_histogram();
    (1..=100).for_each(|value| histogram.saturating_record(value));
    let mut file = Vec::new();
    write_hgrm(&histogram, 10.0, &mut file).unwrap();

    let file = String::from_utf8(file).unwrap();
    let lines = Vec::from_iter(
        file.lines()
            .map(|line| Vec::from_iter(line.split_whitespace())),
    );
    assert_eq!(lines[2], ["0.100", "0.000000000000", "1", "1.00"]);
    assert_eq!(lines[lines.len() - 3], ["10.000", "1.000000000000", "100"]);
}
