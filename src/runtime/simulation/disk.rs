//! The simulated disk: operations that take a random time, and faults on demand.
//!
//! An operation takes effect some time after it starts, and reports some time after that.
//! A sync covers only what had taken effect when it started.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;

use super::Crash;
use super::contents::Contents;
use super::file::{OpenFile, WriteInFlight};
use super::names::{Names, Node, SharedContents};
use crate::runtime::{BLOCK_SIZE, Disk, File, Io, Presence, is_disk_full};

/// Times are multiples of this, so that operations often finish together.
const QUANTUM: Duration = Duration::from_micros(50);

/// Files are held whole in memory, also where a real disk would leave a hole.
const FILE_SIZE_MAX: usize = 128 << 20;

fn check_length(length: usize) -> io::Result<()> {
    match length > FILE_SIZE_MAX {
        true => Err(ErrorKind::FileTooLarge.into()),
        false => Ok(()),
    }
}

/// A handle to the disk and its clock.
#[derive(Clone)]
pub struct SimulatedDisk(Rc<RefCell<Device>>);

/// What an operation does, unless it only looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Change {
    Create,
    Write,
    SyncedWrite,
    Resize,
    Rename,
    Remove,
    Sync,
}

type Event = Box<dyn FnOnce(&mut Device)>;

pub(super) struct Device {
    pub random: Rng,
    pub writes_in_flight: Vec<Weak<WriteInFlight>>,
    /// Set while a crash decides what becomes of the operations in flight.
    pub crashing: bool,
    pub bytes_read: usize,
    names: Names,
    now: Duration,
    /// Orders all events and changes.
    serial: u64,
    events: BTreeMap<(Duration, u64), Event>,
    opened: Vec<Weak<OpenFile>>,
    history: DefaultHasher,
    /// The disk's size, and the time until which it has one.
    capacity: Option<(u64, Duration)>,
    /// The changes that have started and have not been asked for, once any have been.
    changes: Option<Vec<(Change, PathBuf)>>,
    is_stumbling: bool,
    delay: Duration,
    /// How many writes and syncs succeed before one fails.
    failure_in: Option<usize>,
}

impl SimulatedDisk {
    pub(super) fn new(seed: u64) -> Self {
        Self(Rc::new(RefCell::new(Device {
            random: Rng::with_seed(seed),
            writes_in_flight: Vec::new(),
            crashing: false,
            bytes_read: 0,
            names: Names::default(),
            now: Duration::ZERO,
            serial: 0,
            events: BTreeMap::new(),
            opened: Vec::new(),
            history: DefaultHasher::new(),
            capacity: None,
            changes: None,
            is_stumbling: false,
            delay: Duration::ZERO,
            failure_in: None,
        })))
    }

    /// The simulated time since the start.
    pub fn now(&self) -> Duration {
        self.device().now
    }

    /// A digest of every operation so far, with its time.
    pub fn history(&self) -> u64 {
        self.device().history.finish()
    }

    /// How many bytes direct reads have asked for.
    pub fn bytes_read(&self) -> usize {
        self.device().bytes_read
    }

    /// The files that are held open, by the names under which they were opened.
    pub fn open_files(&self) -> Vec<PathBuf> {
        let opened = self.device().opened.clone();
        let open = opened.iter().filter_map(Weak::upgrade);
        open.map(|file| file.path.clone()).collect()
    }

    /// Lets `successes` writes and syncs pass, and fails the next. A crash calls that off.
    pub fn fail_after(&self, successes: usize) {
        self.device().failure_in = Some(successes);
    }

    /// Resizes the disk so that this many bytes are free now.
    pub fn set_free_space(&self, bytes: u64) {
        self.set_free_space_until(bytes, Duration::MAX);
    }

    /// The same, and from the time `end` on it has no limit.
    pub fn set_free_space_until(&self, bytes: u64, end: Duration) {
        let mut device = self.device();
        device.capacity = Some((device.used_space() + bytes, end));
    }

    /// Has some of the later reads and writes cut short, or refused with `EAGAIN`.
    pub fn set_stumbling(&self, is_stumbling: bool) {
        self.device().is_stumbling = is_stumbling;
    }

    /// The changes that have started since the last call. None are kept before the first.
    pub fn take_changes(&self) -> Vec<(Change, PathBuf)> {
        std::mem::take(self.device().changes.get_or_insert_default())
    }

    /// Adds this much to the time that each later operation takes.
    pub fn set_delay(&self, delay: Duration) {
        self.device().delay = delay;
    }

    /// Shows a file's bytes to `action` at once. What it changes is damage to the medium.
    pub fn with_bytes<T>(&self, path: &Path, action: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let file = self.device().file(path);
        let file = file.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        action(&mut file.borrow_mut().bytes)
    }

    pub(super) fn device(&self) -> RefMut<'_, Device> {
        self.0.borrow_mut()
    }

    pub(super) fn random(&self) -> RefMut<'_, Rng> {
        RefMut::map(self.device(), |device| &mut device.random)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.device().events.is_empty()
    }

    /// Moves the clock to the next event, if there is one, and runs all that are then due.
    pub(super) fn advance(&self) -> bool {
        let device = &mut *self.device();
        let Some(&(now, _)) = device.events.keys().next() else {
            return false;
        };
        device.now = now;
        while let Some(due) = device.events.first_entry().filter(|due| due.key().0 == now) {
            due.remove()(device);
        }
        true
    }

    pub(super) fn crash(&self, crash: Crash) {
        let device = &mut *self.device();
        (device.crashing, device.failure_in) = (true, None);
        while let Some((_, event)) = device.events.pop_first() {
            if device.random.bool() {
                event(device);
            }
        }
        device.crashing = false;
        if crash == Crash::PowerLoss {
            device.names.lose_power(&mut device.random);
        }
    }

    /// Starts an operation that changes something.
    pub(super) fn change<T: 'static>(
        &self,
        change: Change,
        path: &Path,
        effect: impl FnOnce(&mut Device, &Path, u64) -> io::Result<T> + 'static,
    ) -> Io<T> {
        if let Some(changes) = &mut self.device().changes {
            changes.push((change, path.to_owned()));
        }
        self.start(path, effect)
    }

    /// Starts an operation. `effect` is given the serial number of its start.
    pub(super) fn start<T: 'static>(
        &self,
        path: &Path,
        effect: impl FnOnce(&mut Device, &Path, u64) -> io::Result<T> + 'static,
    ) -> Io<T> {
        let (sender, outcome) = oneshot::channel();
        let path = path.to_owned();
        let device = &mut *self.device();
        (device.now, &path).hash(&mut device.history);
        let (started, latency) = (device.serial, device.latency() + device.delay);
        device.schedule(latency, move |device| {
            let named = |error: io::Error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            };
            let outcome = effect(device, &path, started).map_err(named);
            let latency = device.latency() * device.random.u32(0..2);
            device.schedule(latency, |_| drop(sender.send(outcome)));
        });
        async { outcome.await.expect("no task outlives a crash") }.boxed_local()
    }
}

impl Device {
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Counts a write or a sync, and fails it if its turn has come.
    pub fn check_health(&mut self) -> io::Result<()> {
        let failing = self.failure_in == Some(0);
        self.failure_in = self.failure_in.and_then(|count| count.checked_sub(1));
        match failing {
            true => Err(io::Error::from_raw_os_error(libc::EIO)),
            false => Ok(()),
        }
    }

    /// How many of `len` bytes a read or write gets to move.
    pub fn allowance(&mut self, len: usize) -> io::Result<usize> {
        if !self.is_stumbling || self.random.u8(..20) > 0 {
            return Ok(len);
        }
        match self.random.usize(..len.div_ceil(BLOCK_SIZE).max(1)) {
            0 => Err(io::Error::from_raw_os_error(libc::EAGAIN)),
            blocks => Ok(blocks * BLOCK_SIZE),
        }
    }

    /// Fails unless `file` can grow to `length`.
    pub fn check_room(&self, file: &SharedContents, length: usize) -> io::Result<()> {
        check_length(length)?;
        let growth = length.saturating_sub(file.borrow().bytes.len()) as u64;
        match growth > 0 && growth > self.free_space() {
            true => Err(ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    fn used_space(&self) -> u64 {
        let files = self.names.files();
        let size = |file: &Contents| file.bytes.len() as u64 + file.held;
        files.map(|file| size(&file.borrow())).sum()
    }

    fn free_space(&self) -> u64 {
        match self.capacity {
            Some((bytes, end)) if self.now < end => bytes.saturating_sub(self.used_space()),
            _ => u64::MAX,
        }
    }

    /// Mostly short. A rare one outlasts many commits, and a rarer one storage's ticks.
    fn latency(&mut self) -> Duration {
        let longest = match self.random.u32(..1000) {
            0 => 20_000,
            1..30 => 200,
            _ => 6,
        };
        QUANTUM * self.random.u32(1..=longest)
    }

    fn schedule(&mut self, after: Duration, event: impl FnOnce(&mut Self) + 'static) {
        let key = (self.now + after, self.next_serial());
        self.events.insert(key, Box::new(event));
    }

    fn file(&self, path: &Path) -> io::Result<SharedContents> {
        self.names.find(path)?.file()
    }

    fn make(&mut self, path: &Path, contents: Option<SharedContents>) -> io::Result<Node> {
        if self.names.find(path).is_err() && self.free_space() == 0 {
            return Err(ErrorKind::StorageFull.into());
        }
        let serial = self.next_serial();
        self.names.find_or_make(path, contents, serial)
    }

    fn relocate(&mut self, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let (node, serial) = (self.names.find(from)?, self.next_serial());
        self.names.relocate(node, to, serial)
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, presence: Presence) -> Io<Rc<dyn File>> {
        let opening = match presence {
            Presence::Required => self.start(path, |device, path, _| device.file(path)),
            Presence::Optional => self.change(Change::Create, path, |device, path, _| {
                device.make(path, Some(Rc::default()))?.file()
            }),
        };
        let (disk, path) = (self.clone(), path.to_owned());
        async move {
            let file = Rc::new(OpenFile {
                contents: opening.await?,
                disk: disk.clone(),
                path,
            });
            let opened = &mut disk.device().opened;
            opened.retain(|file| file.strong_count() > 0);
            opened.push(Rc::downgrade(&file));
            Ok(file as Rc<dyn File>)
        }
        .boxed_local()
    }

    fn read(&self, path: &Path) -> Io<Vec<u8>> {
        self.start(path, |device, path, _| {
            Ok(device.file(path)?.borrow().bytes.clone())
        })
    }

    fn write(&self, path: &Path, contents: Vec<u8>) -> Io<()> {
        self.change(Change::Write, path, move |device, path, _| {
            let file = device.make(path, Some(Rc::default()))?.file()?;
            file.borrow_mut().set_length(0, device.next_serial());
            device.check_health()?;
            device.check_room(&file, contents.len())?;
            if !(device.crashing && device.random.bool()) {
                file.borrow_mut().write(0, &contents, device.next_serial());
            }
            Ok(())
        })
    }

    fn length(&self, path: &Path) -> Io<u64> {
        self.start(path, |device, path, _| {
            Ok(device.file(path)?.borrow().bytes.len() as u64)
        })
    }

    fn set_length(&self, path: &Path, length: u64) -> Io<()> {
        self.change(Change::Resize, path, move |device, path, _| {
            let (file, serial) = (device.file(path)?, device.next_serial());
            check_length(length as usize)?;
            file.borrow_mut().set_length(length as usize, serial);
            Ok(())
        })
    }

    fn create_folder(&self, path: &Path) -> Io<()> {
        self.change(Change::Create, path, |device, path, _| {
            device.make(path, None)?.folder().map(drop)
        })
    }

    fn list(&self, folder: &Path) -> Io<Vec<String>> {
        self.start(folder, |device, folder, _| {
            Ok(device.names.list(device.names.find(folder)?.folder()?))
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<()> {
        let to = to.to_owned();
        self.change(Change::Rename, from, move |device, from, _| {
            // A folder seldom has to grow for one more name.
            if device.free_space() == 0 && device.random.u8(..4) == 0 {
                return Err(ErrorKind::StorageFull.into());
            }
            device.relocate(from, Some(&to))
        })
    }

    fn remove_file(&self, path: &Path) -> Io<()> {
        self.change(Change::Remove, path, |device, path, _| {
            device.file(path)?;
            device.relocate(path, None)
        })
    }

    fn remove_folder(&self, path: &Path) -> Io<()> {
        self.change(Change::Remove, path, |device, path, _| {
            device.names.find(path)?.folder()?;
            device.relocate(path, None)
        })
    }

    fn sync(&self, path: &Path) -> Io<()> {
        self.change(Change::Sync, path, |device, path, started| {
            let Node { id, contents } = device.names.find(path)?;
            device.check_health()?;
            match contents {
                Some(file) => file.borrow_mut().sync(started),
                None => device.names.sync(started, |folder| folder == id),
            }
            Ok(())
        })
    }

    fn sync_everything(&self, path: &Path) -> Io<()> {
        self.change(Change::Sync, path, |device, _, started| {
            device.check_health()?;
            device.names.sync(started, |_| true);
            for file in device.names.files() {
                file.borrow_mut().sync(started);
            }
            Ok(())
        })
    }

    fn free_space(&self, path: &Path) -> Io<u64> {
        self.start(path, |device, _, _| Ok(device.free_space()))
    }

    fn hold_space(&self, path: &Path, bytes: u64) -> Io<u64> {
        self.change(Change::Resize, path, move |device, path, _| {
            let file = match device.make(path, Some(Rc::default())) {
                Err(error) if is_disk_full(&error) => return Ok(0),
                node => node?.file()?,
            };
            let (free, held) = (device.free_space(), &mut file.borrow_mut().held);
            *held += bytes.saturating_sub(*held).min(free);
            Ok(*held)
        })
    }

    fn release_space(&self, path: &Path, bytes: u64) -> Io<u64> {
        self.change(Change::Resize, path, move |device, path, _| {
            let file = device.file(path)?;
            let held = &mut file.borrow_mut().held;
            let released = bytes.min(*held);
            *held -= released;
            Ok(released)
        })
    }

    fn pause(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        let (sender, elapsed) = oneshot::channel::<()>();
        self.device().schedule(duration, |_| drop(sender));
        elapsed.map(drop).boxed_local()
    }
}
