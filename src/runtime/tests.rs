//! Timers, mailboxes, the disk and budgets. All but the last run on real executors.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use futures::executor::block_on;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::*;

/// Only a lost wake-up takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn new_shard() -> Arc<Mailbox> {
    start_executor("test".to_owned(), None).unwrap()
}

/// Runs a task on a shard of its own, and fails if it hangs.
pub fn on_a_shard<T: Send + 'static>(task: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    let (sender, outcome) = mpsc::channel();
    drop(new_shard().run(async move || drop(sender.send(task().await))));
    outcome.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn sleepers_wake_in_the_order_of_their_deadlines_and_never_early() {
    let order = on_a_shard(async || {
        let (start, order) = (now(), RefCell::new(Vec::new()));
        let sleep = async |millis| {
            let deadline = start + Duration::from_millis(millis);
            sleep_until(deadline).await;
            assert!(now() >= deadline);
            order.borrow_mut().push(millis);
        };
        // Unlike a join, this polls only what was woken, in the order of waking.
        let sleepers = FuturesUnordered::from_iter([30, 0, 20, 10, 20].map(sleep));
        sleepers.collect::<()>().await;
        order.take()
    });
    assert_eq!(order, [0, 10, 20, 20, 30]);
}

#[test]
fn neither_a_later_nor_a_dropped_sleep_holds_up_another() {
    let late_is_pending = on_a_shard(async || {
        let mut late = sleep_until(now() + 10 * PATIENCE);
        assert!(futures::poll!(&mut late).is_pending());
        yield_now().await;
        let mut dropped = sleep_until(now() + Duration::from_millis(2));
        assert!(futures::poll!(&mut dropped).is_pending());
        yield_now().await;
        drop(dropped);
        sleep_until(now() + Duration::from_millis(10)).await;
        late.now_or_never().is_none()
    });
    assert!(late_is_pending);
}

#[test]
fn each_thread_s_messages_arrive_in_order() {
    const MESSAGES: usize = 5_000;
    let mailbox = new_shard();
    let send_all = || {
        let arrived = Arc::new(Mutex::new(Vec::new()));
        let send = |number| {
            let arrived = arrived.clone();
            mailbox.run(async move || arrived.lock().unwrap().push(number))
        };
        block_on(join_all(Vec::from_iter((0..MESSAGES).map(send))));
        assert!(arrived.lock().unwrap().iter().copied().eq(0..MESSAGES));
    };
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(send_all))));
}

#[test]
fn shards_that_fall_asleep_between_calls_miss_no_wake_up() {
    const CALLS: u32 = 2_000;
    let other = new_shard();
    let count = on_a_shard(async move || {
        let mut count = 0;
        for _ in 0..CALLS {
            count = remote(other.run(async move || count + 1)).await;
        }
        count
    });
    assert_eq!(count, CALLS);
}

#[test]
fn a_write_whose_future_and_file_are_dropped_still_writes_its_own_bytes() {
    // Unlike the system's temporary folder, this is on a disk, and so has direct I/O.
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let path = folder.path().join("file");
    on_a_shard(async move || {
        let pages = Pages::default();
        let filled = |value| {
            let mut page = pages.take(BLOCK_SIZE);
            page.push(&[value; BLOCK_SIZE]);
            page.into_slice()
        };
        let file = RingDisk.open(&path, Presence::Optional).await.unwrap();
        drop(file.write(0, vec![filled(1)], Durability::Synced));
        drop(file);
        let _would_reuse_the_page = filled(2);
        while RingDisk.length(&path).await.unwrap() == 0 {}
        assert_eq!(RingDisk.read(&path).await.unwrap(), [1; BLOCK_SIZE]);
    });
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn an_overdrawn_budget_wakes_each_waiter_once_when_there_is_room_again() {
    let budget = Budget::new(100);
    let (mut first, second) = (budget.charge(100), budget.charge(50));
    let waiters: [Arc<Wakes>; 2] = Default::default();
    let poll =
        |waiter: &Arc<Wakes>| budget.poll_room(&Context::from_waker(&Waker::from(waiter.clone())));
    let wakes = || (waiters.each_ref()).map(|waiter| waiter.0.load(Ordering::Relaxed));
    assert!(waiters.iter().all(|waiter| poll(waiter).is_pending()));

    drop(second);
    assert_eq!((budget.room(), wakes()), (0, [0, 0]));
    first.set(99);
    assert_eq!((budget.room(), wakes()), (1, [1, 1]));
    drop(first);
    assert_eq!((budget.room(), wakes()), (100, [1, 1]));
    assert!(poll(&waiters[0]).is_ready());
}
