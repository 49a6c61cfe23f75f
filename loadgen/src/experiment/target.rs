//! One broker under test, with the topic and clients that stay between its runs.
//!
//! If the broker's process is known, a run starts when it is idle and its CPU is counted
//! until it is idle again, so that work it puts off counts for the run that caused it.

use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use corelog::metrics::BrokerSnapshot;
use corelog::model::Offset;
use corelog::security::Properties;

use super::Method;
use super::broker::Broker;
use super::machine::{self, Sample};
use super::plan::Plan;
use crate::engine::cluster::Cluster;
use crate::engine::interrupt;
use crate::engine::session::{Offer, Outcome, Session};
use crate::engine::topic::{Created, Topic};
use crate::error::{Error, Result};
use crate::load::tally::Tally;
use crate::load::workload::Workload;
use crate::report::observation::{Costs, Observation, StageTimes};
use crate::report::{BrokerFacts, progress};

/// After a deletion, disk space is still being freed if it grows by this much in this time.
const FREEING_BYTES: u64 = 4 << 20;
const FREEING_SPAN: Duration = Duration::from_millis(200);

pub struct Target {
    pub broker: Broker,
    method: Method,
    cluster: Cluster,
    http: Option<corelog::web::Client>,
    created: Option<Created>,
    topic: Option<Topic>,
    /// What a run that only reads has to read.
    stored: Vec<Range<Offset>>,
    session: Option<Session>,
    /// When the broker last had load that it may not have finished with.
    loaded_at: Option<Instant>,
}

impl Target {
    pub fn connect(broker: &Broker, method: &Method, properties: &Properties) -> Result<Self> {
        let target = Self {
            broker: broker.clone(),
            method: method.clone(),
            cluster: Cluster::connect(broker.contact(properties.clone())?, method.timeout)?,
            http: broker.http.as_deref().map(corelog::web::Client::new),
            created: None,
            topic: None,
            stored: Vec::new(),
            session: None,
            loaded_at: None,
        };
        Sample::take(&broker.pids)?;
        target.snapshot()?;
        Ok(target)
    }

    fn snapshot(&self) -> Result<Option<BrokerSnapshot>> {
        let snapshot = self.http.as_ref().map(corelog::web::Client::snapshot);
        Ok(snapshot.transpose()?)
    }

    pub fn describe(&self, plan: &Plan) -> Result<BrokerFacts> {
        let settings = self.cluster.broker_settings()?;
        let mut topic_config = self
            .broker
            .topic_config
            .iter()
            .chain(&plan.workload.topic_config);
        let flush_messages = (topic_config
            .find(|(key, _)| key == "flush.messages")
            .map(|(_, value)| value))
        .or(settings.get("log.flush.interval.messages"));
        let syncs = (settings.get("corelog.sync").map(|value| value == "true"))
            .or(flush_messages.map(|messages| messages == "1"));
        Ok(BrokerFacts {
            name: self.broker.name.clone(),
            version: self.broker.version.clone(),
            syncs,
            cpus: machine::allowed_cpus(&self.broker.pids),
        })
    }

    /// Refuses a plan whose next run, `with_warm_up` or not, could fill the broker's disk.
    pub fn check_room(&self, plan: &Plan, with_warm_up: bool) -> Result<()> {
        let warms_up = with_warm_up || self.session.is_none();
        let warm_up = if warms_up {
            self.method.warm_up
        } else {
            Duration::ZERO
        };
        let needed = plan.disk_space(
            self.method.duration.saturating_add(warm_up),
            self.method.threads,
        );
        match self.cluster.free_bytes()? {
            Some(free) if needed > free => Err(Error::DiskTooSmall { needed, free }),
            _ => Ok(()),
        }
    }

    /// Makes one run. Beside what it observed, returns the error that ended it early, if any.
    pub fn measure(&mut self, plan: &Plan) -> Result<(Observation, Option<Error>)> {
        self.prepare(plan)?;
        self.settle()?;
        self.run_hook(plan)?;

        let snapshot = self.snapshot()?;
        let (started, before) = (SystemTime::now(), Sample::take(&self.broker.pids)?);
        let outcome = self.offer(plan, self.method.duration, &self.broker.name.clone());
        let mut observation = Observation::new(
            started,
            outcome.elapsed,
            outcome.seconds,
            plan.workload.rate,
        );
        let mut failure = outcome.failure;
        if failure.is_none() {
            failure = self
                .complete(&mut observation, &before, snapshot.as_ref())
                .err();
        }
        observation.failure = failure.as_ref().map(Error::to_string);
        Ok((observation, failure))
    }

    /// Adds the costs, the broker's own view and the audit to what the clients saw.
    fn complete(
        &mut self,
        observation: &mut Observation,
        before: &Sample,
        snapshot: Option<&BrokerSnapshot>,
    ) -> Result<()> {
        let under_load = Sample::take(&self.broker.pids)?.since(before);
        let never_idle = !interrupt::is_requested() && !self.settle()?;
        observation.costs = Some(Costs {
            under_load,
            never_idle,
            until_idle: Sample::take(&self.broker.pids)?.since(before),
            broker_cpus: machine::allowed_cpus(&self.broker.pids),
            generator_threads: self.method.threads.into(),
            whole_machine: self.method.whole_machine,
            disk_limit: self.method.disk_limit,
        });
        if let Some((http, snapshot)) = self.http.as_ref().zip(snapshot) {
            let series = http.interval_since(snapshot)?.merged().series;
            observation.broker_view = series.iter().map(StageTimes::of).collect();
        }
        let session = self.session.as_mut().expect("it has just run");
        observation.total.faults += &session.audit(&self.cluster)?;
        Ok(())
    }

    /// Provides the topic, and clients that are warm.
    fn prepare(&mut self, plan: &Plan) -> Result<()> {
        let is_first = self.topic.is_none();
        if is_first {
            self.provide_topic(plan)?;
        }
        if plan.workload.reads_stored() {
            if is_first && !self.method.warm_up.is_zero() {
                self.open_reader(plan)?;
                self.warm_up(plan)?;
            }
            return self.open_reader(plan);
        }
        if self.session.is_none() {
            let ends = self.topic().ends(&self.cluster)?;
            let ends = ends.into_iter().map(|end| end..end);
            self.open(plan, plan.workload.clone(), ends.collect())?;
            if !self.method.warm_up.is_zero() && plan.workload.records.is_none() {
                self.warm_up(plan)?;
            }
        }
        Ok(())
    }

    fn provide_topic(&mut self, plan: &Plan) -> Result<()> {
        let mut workload = plan.workload.clone();
        workload
            .topic_config
            .extend(self.broker.topic_config.iter().cloned());
        self.topic = Some(match &workload.topic {
            Some(name) => Topic::locate(&self.cluster, name, false)?,
            None => {
                let created = self.created.insert(Created::new(&self.cluster, &workload)?);
                Topic::locate(&self.cluster, created.name(), true)?
            }
        });
        if workload.reads_stored() {
            self.store(plan, workload.backlog.unwrap_or(0))?;
            self.stored = self.topic().extents(&self.cluster)?;
            self.store(plan, workload.backlog_cover)?;
        }
        Ok(())
    }

    /// Produces at least `bytes` of keys and values, unmeasured.
    fn store(&mut self, plan: &Plan, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let mut plan = plan.clone();
        let records = bytes.div_ceil(plan.workload.mean_record_size().max(1) as u64);
        (plan.workload.consumers, plan.workload.group_members) = (0, None);
        (plan.workload.backlog, plan.workload.records) = (None, Some(records));
        self.session = None;
        self.prepare(&plan)?;
        let outcome = self.offer(&plan, Duration::ZERO, "storing");
        self.require_clean(outcome)
    }

    fn open_reader(&mut self, plan: &Plan) -> Result<()> {
        let readers = Workload {
            producers: 0,
            ..plan.workload.clone()
        };
        self.open(plan, readers, self.stored.clone())
    }

    fn open(&mut self, plan: &Plan, workload: Workload, stored: Vec<Range<Offset>>) -> Result<()> {
        self.session = None;
        self.session = Some(Session::open(
            &self.cluster,
            self.topic(),
            workload,
            plan.payload(),
            stored,
            self.method.threads.into(),
        )?);
        Ok(())
    }

    fn topic(&self) -> &Topic {
        self.topic.as_ref().expect("it was provided")
    }

    fn warm_up(&mut self, plan: &Plan) -> Result<()> {
        let outcome = self.offer(plan, self.method.warm_up, "warming up");
        self.require_clean(outcome)
    }

    /// An unmeasured run has no place in the report, so whatever went wrong in it is an error.
    fn require_clean(&mut self, outcome: Outcome) -> Result<()> {
        outcome.failure.map_or(Ok(()), Err)?;
        interrupt::check()?;
        let mut total = Tally::sum(&outcome.seconds);
        let session = self.session.as_mut().expect("it has just run");
        total.faults += &session.audit(&self.cluster)?;
        crate::report::problems(&total.faults, &total.errors)
            .map_or(Ok(()), |problems| Err(Error::Unsound(problems)))
    }

    fn offer(&mut self, plan: &Plan, duration: Duration, label: &str) -> Outcome {
        let workload = &plan.workload;
        let offer = Offer {
            duration: if workload.reads_stored() {
                Duration::ZERO
            } else {
                duration
            },
            rate: workload.rate,
            records: workload.records,
        };
        let session = self.session.as_mut().expect("it was opened");
        let outcome = session.run(offer, |second, tally| {
            eprintln!("{} ({label}) {second:3} s  {}", plan.name, progress(tally));
        });
        self.loaded_at = Some(Instant::now());
        outcome
    }

    /// Waits until the broker has done all that earlier load left it to do; false if it is
    /// still busy after the timeout.
    fn settle(&mut self) -> Result<bool> {
        let pids = &self.broker.pids;
        let Some(loaded_at) = self.loaded_at.take().filter(|_| !pids.is_empty()) else {
            return Ok(true);
        };
        if self.method.whole_machine {
            nix::unistd::sync();
        }
        machine::wait_until_idle(pids, loaded_at + self.broker.defers, self.method.timeout)
    }

    fn run_hook(&self, plan: &Plan) -> Result<()> {
        let Some(command) = &self.method.before_run else {
            return Ok(());
        };
        let status = Command::new("sh")
            .args(["-c", command])
            .env("LOADGEN_BROKER", &self.broker.name)
            .env("LOADGEN_WORKLOAD", &plan.name)
            .status()
            .map_err(Error::system("start the --before-run command"))?;
        interrupt::check()?;
        match status.success() {
            true => Ok(()),
            false => Err(Error::Settings(format!(
                "the --before-run command failed ({status})"
            ))),
        }
    }

    /// Closes the clients; the next run opens others on the same topic.
    pub fn disconnect(&mut self) {
        self.session = None;
    }

    /// Closes the clients, and deletes the topic unless it is to be kept.
    pub fn clean_up(&mut self) -> Result<()> {
        if let Some(created) = self.created.take_if(|_| self.broker.keeps_topics) {
            eprintln!(
                "kept the topic {} on {}",
                created.name(),
                self.broker.address
            );
        }
        self.delete_topic()
    }

    /// Closes the clients and deletes the topic, if it was created here.
    pub fn delete_topic(&mut self) -> Result<()> {
        (self.session, self.topic) = (None, None);
        let Some(created) = self.created.take() else {
            return Ok(());
        };
        created.delete(&self.cluster).inspect_err(|_| {
            eprintln!(
                "the topic {} may be left on {}",
                created.name(),
                self.broker.address
            );
        })?;
        match self.method.whole_machine && !interrupt::is_requested() {
            true => self.wait_for_deletion(),
            false => Ok(()),
        }
    }

    /// Freeing disk space stalls synced writes, so the next run must not overlap it.
    fn wait_for_deletion(&mut self) -> Result<()> {
        let mut free = self.cluster.free_bytes()?;
        loop {
            interrupt::pause(FREEING_SPAN)?;
            let earlier = std::mem::replace(&mut free, self.cluster.free_bytes()?);
            if free <= earlier.map(|bytes| bytes + FREEING_BYTES) {
                self.loaded_at = Instant::now().checked_sub(self.broker.defers);
                return self.settle().map(drop);
            }
        }
    }
}
