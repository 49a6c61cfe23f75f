//! An open file of the simulated disk. It panics where direct I/O is misused: on anything
//! unaligned, on two writes of one block at once, and on a buffer that changes in flight.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::{Rc, Weak};

use super::contents::SECTOR_SIZE;
use super::disk::{Change, Device, SimulatedDisk};
use super::names::SharedContents;
use crate::runtime::transfer::{read_whole, write_whole};
use crate::runtime::{BLOCK_SIZE, Durability, File, Io, Page, PageSlice};

/// The kernel's limit for one vectored write.
const SLICES_MAX: usize = 1024;

#[derive(Clone)]
pub(super) struct OpenFile {
    pub disk: SimulatedDisk,
    pub path: PathBuf,
    pub contents: SharedContents,
}

pub(super) struct WriteInFlight {
    file: SharedContents,
    range: Range<usize>,
}

impl WriteInFlight {
    fn overlaps(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.file, &other.file)
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }

    /// Lets some of the sectors arrive, unsynced.
    fn tear(&self, bytes: &[u8], device: &mut Device) {
        let whole = device.random.bool();
        let positions = self.range.clone().step_by(SECTOR_SIZE);
        for (position, sector) in positions.zip(bytes.chunks(SECTOR_SIZE)) {
            if whole || device.random.bool() {
                let serial = device.next_serial();
                self.file.borrow_mut().write(position, sector, serial);
            }
        }
    }
}

impl OpenFile {
    fn assert_aligned(&self, numbers: [usize; 3]) {
        assert!(
            numbers.iter().all(|number| number % BLOCK_SIZE == 0),
            "{:?}: unaligned position, address or length in {numbers:?}",
            self.path
        );
    }

    fn claim(&self, range: Range<usize>) -> Rc<WriteInFlight> {
        let file = self.contents.clone();
        let write = Rc::new(WriteInFlight { file, range });
        let in_flight = &mut self.disk.device().writes_in_flight;
        in_flight.retain(|other| other.strong_count() > 0);
        let mut others = in_flight.iter().filter_map(Weak::upgrade);
        assert!(
            !others.any(|other| other.overlaps(&write)),
            "{:?}: the write of {:?} overlaps one in flight",
            self.path,
            write.range
        );
        in_flight.push(Rc::downgrade(&write));
        write
    }
}

fn joined(slices: &[PageSlice]) -> Vec<u8> {
    let pieces: Vec<&[u8]> = slices.iter().map(AsRef::as_ref).collect();
    pieces.concat()
}

impl OpenFile {
    fn read_some(&self, position: u64, mut page: Page, len: usize) -> Io<Page> {
        let (file, position) = (self.contents.clone(), position as usize);
        self.assert_aligned([position, page.as_ptr().addr(), len]);
        assert!(page.is_empty() && len <= page.capacity());
        self.disk.device().bytes_read += len;
        self.disk.start(&self.path, move |device, _, _| {
            let len = device.allowance(len)?;
            page.push(file.borrow().read(position..position + len));
            Ok(page)
        })
    }

    fn write_some(
        &self,
        position: u64,
        slices: Vec<PageSlice>,
        durability: Durability,
    ) -> Io<usize> {
        let position = position as usize;
        assert!(slices.len() <= SLICES_MAX);
        for slice in &slices {
            self.assert_aligned([position, slice.as_ptr().addr(), slice.len()]);
        }
        let bytes = joined(&slices);
        let write = self.claim(position..position + bytes.len());
        let change = match durability {
            Durability::Written => Change::Write,
            Durability::Synced => Change::SyncedWrite,
        };
        self.disk
            .change(change, &self.path, move |device, path, _| {
                let mut submitted = &bytes[..];
                let is_same = |slice: &PageSlice| submitted.split_off(..slice.len()) == Some(slice);
                assert!(slices.iter().all(is_same), "{path:?}: a buffer changed");
                let bytes = &bytes[..device.allowance(bytes.len())?];
                device.check_room(&write.file, position + bytes.len())?;
                let health = device.check_health();
                if device.crashing || health.is_err() {
                    write.tear(bytes, device);
                    return health.and(Ok(bytes.len()));
                }
                let mut file = write.file.borrow_mut();
                match durability {
                    Durability::Written => file.write(position, bytes, device.next_serial()),
                    Durability::Synced => file.write_synced(position, bytes),
                }
                Ok(bytes.len())
            })
    }
}

impl File for OpenFile {
    fn read(&self, position: u64, page: Page, len: usize) -> Io<Page> {
        let file = self.clone();
        read_whole(position, page, len, move |position, page, len| {
            file.read_some(position, page, len)
        })
    }

    fn write(&self, position: u64, slices: Vec<PageSlice>, durability: Durability) -> Io<()> {
        let file = self.clone();
        write_whole(position, slices, move |position, slices| {
            file.write_some(position, slices, durability)
        })
    }

    fn sync(&self) -> Io<()> {
        let file = self.contents.clone();
        self.disk
            .change(Change::Sync, &self.path, move |device, _, started| {
                device.check_health()?;
                file.borrow_mut().sync(started);
                Ok(())
            })
    }

    fn allocate(&self, length: u64) -> Io<()> {
        let (file, length) = (self.contents.clone(), length as usize);
        self.disk
            .change(Change::Resize, &self.path, move |device, _, _| {
                // As on the real disk, finding no room is not an error.
                if length > file.borrow().bytes.len() && device.check_room(&file, length).is_ok() {
                    file.borrow_mut().set_length(length, device.next_serial());
                }
                Ok(())
            })
    }
}
