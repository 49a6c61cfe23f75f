//! Starts the clients of a run, each on a thread of its own, and has their history judged.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::{env, fs, mem};

use fastrand::Rng;

use super::run::{
    COPIERS, INPUT, OUTPUT, Run, SUBSCRIBERS, all_partitions, announce, hope_for, partitions_of,
};
use super::scout::Scout;
use super::{audit, copier, readers, writers};
use crate::fixture::cluster::{NodeId, PartitionState};
use crate::fixture::{Cluster, wait_until};
use crate::history::{Anomaly, Commit, Consumer, History, Outcome, Partition};

const ANOMALIES_SHOWN: usize = 3;

/// What one client is given.
pub struct Shift {
    pub run: Arc<Run>,
    /// No other client of its crew has it.
    pub number: u32,
    pub random: Rng,
    over: Arc<AtomicBool>,
}

impl Shift {
    pub fn goes_on(&self) -> bool {
        !self.over.load(Relaxed)
    }
}

/// Clients that end together. Dropping it tells them to, and does not wait.
#[derive(Default)]
struct Crew {
    over: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Crew {
    fn hire(&mut self, run: &Arc<Run>, random: Rng, work: impl FnOnce(Shift) + Send + 'static) {
        let shift = Shift {
            run: run.clone(),
            number: self.threads.len() as u32,
            random,
            over: self.over.clone(),
        };
        let thread = thread::Builder::new().name(format!("client {}", shift.number));
        self.threads.push(thread.spawn(|| work(shift)).unwrap());
    }

    fn dismiss(mut self) {
        self.over.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            let name = thread.thread().name().unwrap();
            wait_until(&format!("{name} has ended"), || thread.is_finished());
            thread.join().expect("a client failed");
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.over.store(true, Relaxed);
    }
}

/// Writes the history of a run that fails to the file that `CHAOS_HISTORY` names.
struct Witness(Arc<Run>);

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(path) = env::var_os("CHAOS_HISTORY").filter(|_| thread::panicking()) {
            let written = fs::write(path, self.0.history().to_string());
            written.unwrap_or_else(|error| eprintln!("cannot write the history: {error}"));
        }
    }
}

pub struct Workload {
    run: Arc<Run>,
    _witness: Witness,
    writers: Crew,
    readers: Crew,
}

impl Workload {
    /// Creates the topics, and returns once every kind of client is at work.
    pub fn start(cluster: &Cluster, session: usize, mut random: Rng) -> Self {
        let run = Arc::new(Run::new(cluster, session));
        let (mut writing, mut reading) = (Crew::default(), Crew::default());
        writing.hire(&run, random.fork(), writers::write_idempotently);
        writing.hire(&run, random.fork(), writers::write_without_retries);
        for group in COPIERS {
            writing.hire(&run, random.fork(), move |shift| copier::copy(shift, group));
        }
        for (group, protocol) in SUBSCRIBERS.repeat(2) {
            reading.hire(&run, random.fork(), move |shift| {
                let member = shift.number;
                readers::read(shift, Consumer { group, member }, protocol);
            });
        }
        reading.hire(&run, random.fork(), readers::watch_marks);

        run.history().subscribers = SUBSCRIBERS.map(|(group, _)| group).into();
        let workload = Self {
            _witness: Witness(run.clone()),
            run,
            writers: writing,
            readers: reading,
        };
        workload.wait_for_everyone();
        workload
    }

    /// Starts to move every partition to these brokers, which take turns at being preferred.
    pub fn move_to(&self, cluster: &Cluster, brokers: &[NodeId]) {
        for Partition { topic, index } in all_partitions() {
            let mut replicas = brokers.to_vec();
            replicas.rotate_left(index as usize % brokers.len());
            cluster.reassign(&self.run.topics[topic], index, &replicas);
        }
    }

    /// Waits until the moves have taken every replica from a broker, and writes go on.
    #[track_caller]
    pub fn wait_until_left(&self, cluster: &Cluster, broker: NodeId) {
        for Partition { topic, index } in all_partitions() {
            let has_left = |state: &PartitionState| !state.replicas.contains(&broker);
            cluster.wait_for(
                &self.run.topics[topic],
                index,
                "the move is complete",
                has_left,
            );
        }
        self.wait_for_writes();
    }

    /// Waits until each partition of the input has acknowledged a write that begins from now on.
    #[track_caller]
    pub fn wait_for_writes(&self) {
        let now = self.run.now();
        wait_until("writes are acknowledged again", || {
            partitions_of(INPUT).all(|partition| self.run.is_written_since(now, partition))
        });
    }

    /// The same for the output's transactions and each group's commits too.
    #[track_caller]
    pub fn wait_for_everyone(&self) {
        let (run, now) = (&self.run, self.run.now());
        self.wait_for_writes();
        wait_until("transactions are committed again", || {
            partitions_of(OUTPUT).all(|partition| run.is_written_since(now, partition))
        });
        for (group, _) in SUBSCRIBERS {
            let is_news = |it: &Commit| {
                it.group == group && it.outcome == Outcome::Ok && it.during.start > now
            };
            wait_until(&format!("{group} commits again"), || {
                let history = run.history();
                let latest = history.commits.iter().rev();
                latest.take_while(|it| it.during.end > now).any(is_news)
            });
        }
    }

    /// Lets a cluster whose faults are over recover, reads what it holds, and fails on any anomaly.
    /// Then deletes the topics.
    pub fn finish(self, cluster: &Cluster) {
        let run = self.run;
        announce("the faults are over");
        let healed = run.now();
        run.history().healed = healed;
        hope_for(|| all_partitions().all(|partition| run.is_written_since(healed, partition)));
        audit::wait_for_compaction(cluster, &run);
        self.writers.dismiss();

        announce("the writers have ended");
        cluster.wait_until_all_is_whole();
        audit::stop_compaction(cluster, &run);
        audit::read_each_replica(cluster, &run);
        announce("each replica has been read");
        let is_undelivered = |anomaly: &Anomaly| matches!(anomaly, Anomaly::NeverDelivered(..));
        hope_for(|| !run.history().anomalies().iter().any(is_undelivered));
        self.readers.dismiss();
        announce("the readers have ended");
        let mut scout = Scout::new(run.clone(), Rng::new());
        for group in COPIERS
            .into_iter()
            .chain(SUBSCRIBERS.map(|(group, _)| group))
        {
            wait_until("a group's offsets are read", || {
                scout.read_offsets(group).is_some()
            });
        }
        audit::read_files(cluster, &run);

        announce(summary(&run.history()));
        let anomalies = run.history().anomalies();
        assert!(anomalies.is_empty(), "anomalies:\n{}", report(&anomalies));
        announce("no anomaly");
        let topics = Vec::from_iter(run.topics.values().cloned());
        cluster.client().delete_topics(&topics);
    }
}

/// The first few of each kind.
fn report(anomalies: &[Anomaly]) -> String {
    let mut by_kind = HashMap::<_, Vec<_>>::new();
    for anomaly in anomalies {
        let kind = mem::discriminant(anomaly);
        by_kind.entry(kind).or_default().push(anomaly);
    }
    let describe = |alike: Vec<_>| {
        let shown = &alike[..alike.len().min(ANOMALIES_SHOWN)];
        format!("{} such as {shown:?}\n", alike.len())
    };
    by_kind.into_values().map(describe).collect()
}

fn summary(history: &History) -> String {
    let tally = |outcomes: Vec<Outcome>| {
        let count = |wanted| {
            outcomes
                .iter()
                .filter(|&&outcome| outcome == wanted)
                .count()
        };
        let [ok, failed, unknown] = [Outcome::Ok, Outcome::Failed, Outcome::Unknown].map(count);
        format!("{ok} ok, {failed} failed, {unknown} unknown")
    };
    format!(
        "sends: {}\ncommits: {}\ntransactions: {}\n{} records polled, {} marks read",
        tally(history.sends.values().map(|send| send.outcome).collect()),
        tally(
            history
                .commits
                .iter()
                .map(|commit| commit.outcome)
                .collect()
        ),
        tally(history.transactions.iter().map(|it| it.outcome).collect()),
        history.polled().count(),
        history.readings.len(),
    )
}
