//! One thread's event loop, which wakes its clients for their sockets and their deadlines.
//!
//! A run has two stages. In the first, the load is offered until every worker's is done. In
//! the second, consumers read what is left. Deadlines go through a timerfd, because epoll's
//! own timeout is in whole milliseconds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::Sender;
use std::time::Duration;

use corelog::model::Timestamp;
use corelog::runtime::wall_clock;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::link::Link;
use super::{clock, interrupt};
use crate::error::{Error, Result};
use crate::load::audit::Ledger;
use crate::load::pace::Schedule;
use crate::load::tally::Tally;
use crate::load::{Nanos, SECOND};

const TIMER: Token = Token(usize::MAX);

/// How soon a worker notices Ctrl-C.
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// How soon a worker notices that the others are done.
const HANDOVER_WAIT: Duration = Duration::from_millis(1);

/// What a client sees of the run.
pub struct Context<'a> {
    pub now: Nanos,
    pub wall_clock: Timestamp,
    pub schedule: Schedule,
    /// Whether the run is in its second stage.
    pub is_ending: bool,
    pub ledger: &'a Ledger,
    pub tally: Tally,
}

/// A producer or a consumer.
pub trait Client: Send {
    fn links(&mut self) -> &mut [Link];

    fn begin(&mut self, context: &Context);

    /// Handles the responses in a link's inbox.
    fn receive(&mut self, link: usize, context: &mut Context) -> Result<()>;

    /// Sends what is due, and returns when to be called again if no response comes first.
    fn send(&mut self, context: &mut Context) -> Result<Option<Nanos>>;

    /// Whether it has done its part of the present stage.
    fn is_done(&self, context: &Context) -> bool;

    /// Tallies what only shows at the end. In a run that was cut short, unread is not lost.
    fn end(&mut self, context: &mut Context, was_cut_short: bool);
}

/// What the workers of one run share.
pub struct Run<'a> {
    pub schedule: Schedule,
    pub ledger: &'a Ledger,
    pub timeout: Duration,
    /// Workers still in the first stage.
    pub offering: AtomicUsize,
    pub has_failed: AtomicBool,
    /// Takes each worker's tally of each second, with that second's number.
    pub seconds: Sender<(usize, Tally)>,
}

pub struct Worker {
    poll: Poll,
    events: Events,
    clients: Vec<Box<dyn Client>>,
    /// The client and link of each token.
    sockets: Vec<(usize, usize)>,
    alarms: Alarms,
}

impl Worker {
    pub fn new(mut clients: Vec<Box<dyn Client>>) -> std::io::Result<Self> {
        let poll = Poll::new()?;
        let mut sockets = Vec::new();
        for (index, client) in clients.iter_mut().enumerate() {
            for (number, link) in client.links().iter_mut().enumerate() {
                let interest = Interest::READABLE | Interest::WRITABLE;
                poll.registry().register(
                    &mut link.socket.stream,
                    Token(sockets.len()),
                    interest,
                )?;
                sockets.push((index, number));
            }
        }
        let alarms = Alarms::new(clients.len())?;
        let timer = alarms.timer.as_fd().as_raw_fd();
        poll.registry()
            .register(&mut SourceFd(&timer), TIMER, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(256),
            clients,
            sockets,
            alarms,
        })
    }

    pub fn run(&mut self, run: &Run) -> Result<()> {
        let mut context = Context {
            now: clock::now(),
            wall_clock: wall_clock(),
            schedule: run.schedule,
            is_ending: false,
            ledger: run.ledger,
            tally: Tally::default(),
        };
        let mut meter = Meter {
            run,
            second: 0,
            progress_at: context.now,
        };
        self.clients
            .iter_mut()
            .for_each(|client| client.begin(&context));

        let outcome = (self.offer(&mut context, &mut meter))
            .and_then(|()| self.finish_reading(&mut context, &mut meter));
        run.has_failed.fetch_or(outcome.is_err(), SeqCst);
        // What a healthy connection will not deliver is lost.
        let stalled_reading = context.is_ending && matches!(outcome, Err(Error::Stalled(_)));
        let was_cut_short = !stalled_reading && (meter.is_cut_short() || interrupt::is_requested());
        for client in &mut self.clients {
            client.end(&mut context, was_cut_short);
        }
        meter.publish(&mut context);
        outcome
    }

    fn offer(&mut self, context: &mut Context, meter: &mut Meter) -> Result<()> {
        self.wake_all(context)?;
        let mut is_offering = true;
        while meter.run.offering.load(SeqCst) > 0 && !meter.is_cut_short() {
            if interrupt::is_requested() && context.now < context.schedule.deadline {
                context.schedule.deadline = context.now;
                self.wake_all(context)?;
            }
            let may_end =
                context.now >= context.schedule.deadline || context.schedule.records.is_some();
            if is_offering && may_end && self.is_done(context) {
                meter.run.offering.fetch_sub(1, SeqCst);
                is_offering = false;
                continue;
            }
            self.turn(
                context,
                if is_offering {
                    IDLE_WAIT
                } else {
                    HANDOVER_WAIT
                },
            )?;
            meter.tick(context, is_offering && may_end)?;
        }
        Ok(())
    }

    fn finish_reading(&mut self, context: &mut Context, meter: &mut Meter) -> Result<()> {
        context.is_ending = true;
        self.wake_all(context)?;
        while !self.is_done(context) && !meter.is_cut_short() && !interrupt::is_requested() {
            self.turn(context, IDLE_WAIT)?;
            meter.tick(context, true)?;
        }
        Ok(())
    }

    fn is_done(&self, context: &Context) -> bool {
        self.clients.iter().all(|client| client.is_done(context))
    }

    fn wake_all(&mut self, context: &mut Context) -> Result<()> {
        for (index, client) in self.clients.iter_mut().enumerate() {
            context.now = clock::now();
            self.alarms.set(index, client.send(context)?);
        }
        Ok(())
    }

    /// Waits for at most `patience`, and serves every client that is ready.
    fn turn(&mut self, context: &mut Context, patience: Duration) -> Result<()> {
        let wait = self.alarms.arm(context.schedule.deadline, patience)?;
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => return Ok(()),
            result => result.map_err(Error::system("wait for sockets"))?,
        }
        context.wall_clock = wall_clock();
        for event in self.events.iter().filter(|event| event.token() != TIMER) {
            let (index, link) = self.sockets[event.token().0];
            let client = &mut self.clients[index];
            if event.is_readable() {
                client.links()[link].fill()?;
                context.now = clock::now();
                client.receive(link, context)?;
            }
            if event.is_read_closed() {
                return Err(client.links()[link]
                    .socket
                    .lost(std::io::ErrorKind::UnexpectedEof.into()));
            }
            context.now = clock::now();
            self.alarms.set(index, client.send(context)?);
        }

        let turn_end = clock::now();
        context.now = turn_end;
        // A client that asks to go on at once gets a later time than this, so the loop ends.
        while let Some(index) = self.alarms.take_due(turn_end) {
            context.now = clock::now();
            let wake = self.clients[index].send(context)?;
            self.alarms.set(index, wake.map(|at| at.max(turn_end + 1)));
        }
        Ok(())
    }
}

/// Each client's next deadline, behind one timer.
struct Alarms {
    timer: TimerFd,
    armed_for: Nanos,
    /// Holds outdated entries too; those that match `wake_at` count.
    queue: BinaryHeap<Reverse<(Nanos, usize)>>,
    wake_at: Vec<Option<Nanos>>,
}

impl Alarms {
    fn new(clients: usize) -> nix::Result<Self> {
        Ok(Self {
            timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?,
            armed_for: 0,
            queue: BinaryHeap::new(),
            wake_at: vec![None; clients],
        })
    }

    /// An earlier alarm that is already set stays: waking early is harmless, and this keeps
    /// the queue short.
    fn set(&mut self, client: usize, wake: Option<Nanos>) {
        if let Some(at) = wake.filter(|at| self.wake_at[client].is_none_or(|set| *at < set)) {
            self.wake_at[client] = wake;
            self.queue.push(Reverse((at, client)));
        }
    }

    fn take_due(&mut self, now: Nanos) -> Option<usize> {
        while let Some(&Reverse((at, client))) = self.queue.peek().filter(|first| first.0.0 <= now)
        {
            self.queue.pop();
            if self.wake_at[client].take_if(|set| *set == at).is_some() {
                return Some(client);
            }
        }
        None
    }

    /// Sets the timer for the first alarm, or the run's `deadline`. Returns how long to wait.
    fn arm(&mut self, deadline: Nanos, patience: Duration) -> Result<Duration> {
        let now = clock::now();
        let first = self.queue.peek().map(|Reverse((at, _))| *at);
        match first
            .into_iter()
            .chain((deadline > now).then_some(deadline))
            .min()
        {
            Some(at) if at <= now => return Ok(Duration::ZERO),
            Some(at) if at != self.armed_for => {
                let delay =
                    Duration::from_nanos(at - now).min(Duration::from_secs(u32::MAX.into()));
                (self.timer.set(
                    Expiration::OneShot(TimeSpec::from(delay)),
                    TimerSetTimeFlags::empty(),
                ))
                .map_err(Error::system("set a timer"))?;
                self.armed_for = at;
            }
            _ => {}
        }
        Ok(patience)
    }
}

/// Hands over the tally each second, and notices when the broker has stopped answering.
struct Meter<'a> {
    run: &'a Run<'a>,
    second: usize,
    progress_at: Nanos,
}

impl Meter<'_> {
    fn is_cut_short(&self) -> bool {
        self.run.has_failed.load(SeqCst)
    }

    fn tick(&mut self, context: &mut Context, needs_progress: bool) -> Result<()> {
        if context.now < self.run.schedule.start + (self.second as Nanos + 1) * SECOND {
            return Ok(());
        }
        if !needs_progress || context.tally.progress() > 0 {
            self.progress_at = context.now;
        }
        self.publish(context);
        if Duration::from_nanos(context.now - self.progress_at) >= self.run.timeout {
            return Err(Error::Stalled(self.run.timeout));
        }
        Ok(())
    }

    fn publish(&mut self, context: &mut Context) {
        let tally = std::mem::take(&mut context.tally);
        (self.run.seconds.send((self.second, tally))).expect("the session outlives its workers");
        self.second += 1;
    }
}
