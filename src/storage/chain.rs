//! A run of a file's bytes held in pages, addressed by position in the file.
//!
//! Every page starts at a block boundary of the file, so whole blocks go to and from the
//! disk without a copy.

use std::collections::VecDeque;
use std::ops::Range;

use crate::record::{BatchError, HEADER_SIZE, Header};
use crate::runtime::{BLOCK_SIZE, Budget, Charge, Page, PageSlice, Pages};

pub const BLOCK: u64 = BLOCK_SIZE as u64;

/// The largest page that is taken for appending. A reader pins whole pages.
const APPEND_PAGE_MAX: usize = 256 << 10;

pub fn block_floor(position: u64) -> u64 {
    position - position % BLOCK
}

pub fn block_ceiling(position: u64) -> u64 {
    position.next_multiple_of(BLOCK)
}

struct Link {
    start: u64,
    page: Page,
    _charge: Charge,
}

impl Link {
    fn end(&self) -> u64 {
        self.start + self.page.len() as u64
    }
}

#[derive(Default)]
pub struct Chain {
    links: VecDeque<Link>,
    /// The first byte held. The first page is blank before it.
    start: u64,
    end: u64,
}

impl Chain {
    pub fn starting_at(position: u64) -> Self {
        Self {
            links: VecDeque::new(),
            start: position,
            end: position,
        }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// Copies `bytes` to the end. A new page holds at least `page_size` bytes.
    pub fn append(&mut self, mut bytes: &[u8], page_size: usize, pages: &Pages, budget: &Budget) {
        while !bytes.is_empty() {
            let link = match self.links.back_mut() {
                Some(link) if link.page.room() > 0 => link,
                _ => {
                    let mut page = pages.take(page_size.max(bytes.len()).min(APPEND_PAGE_MAX));
                    page.pad_to((self.end % BLOCK) as usize);
                    self.links.push_back_mut(Link {
                        start: block_floor(self.end),
                        _charge: budget.charge(page.capacity()),
                        page,
                    })
                }
            };
            let (now, later) = bytes.split_at(bytes.len().min(link.page.room()));
            link.page.push(now);
            self.end += now.len() as u64;
            bytes = later;
        }
    }

    pub fn last_page(&self) -> Option<&Page> {
        self.links.back().map(|link| &link.page)
    }

    /// Adds a page that was read from `start`, the block in which the chain ends. It is
    /// valid up to `end`, and replaces what an earlier page holds of that block.
    pub fn attach(&mut self, start: u64, page: Page, end: u64, charge: Charge) {
        assert_eq!(start, block_floor(self.end));
        self.end = end;
        self.links.push_back(Link {
            start,
            page,
            _charge: charge,
        });
    }

    /// Drops the pages that lie wholly before `position`.
    pub fn release_before(&mut self, position: u64) {
        if position >= self.end {
            *self = Self::starting_at(position);
        }
        while self
            .links
            .pop_front_if(|link| link.end() <= position)
            .is_some()
        {
            self.start = self
                .links
                .front()
                .map_or(self.end, |link| link.start.max(self.start));
        }
    }

    fn spans(&self, range: Range<u64>) -> impl Iterator<Item = (&Page, Range<usize>)> {
        assert!(range.is_empty() || (self.start <= range.start && range.end <= self.end));
        // Nearly every use is of the newest bytes.
        let mut next = match self.links.back() {
            Some(last) if last.start <= range.start => self.links.len() - 1,
            _ => self
                .links
                .partition_point(|link| link.start <= range.start)
                .saturating_sub(1),
        };
        let mut at = range.start;
        std::iter::from_fn(move || {
            let link = self.links.get(next).filter(|_| at < range.end)?;
            next += 1;
            let end = self
                .links
                .get(next)
                .map_or(range.end, |link| link.start.min(range.end));
            let span = (at - link.start) as usize..(end - link.start) as usize;
            at = end;
            Some((&link.page, span))
        })
    }

    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = &[u8]> {
        self.spans(range).map(|(page, span)| &page[span])
    }

    pub fn slices(&self, range: Range<u64>) -> impl Iterator<Item = PageSlice> {
        self.spans(range).map(|(page, span)| page.slice(span))
    }

    /// The header of the batch that starts at `position`.
    pub fn header_at(&self, position: u64) -> Result<Header, BatchError> {
        let mut bytes = [0; HEADER_SIZE];
        let mut filled = 0;
        for piece in self.pieces(position..self.end.min(position + HEADER_SIZE as u64)) {
            bytes[filled..filled + piece.len()].copy_from_slice(piece);
            filled += piece.len();
        }
        Header::parse(&bytes[..filled])
    }

    /// The blocks to write so that the file holds `range`, from the block in which it starts.
    ///
    /// A partial block is a padded copy, so nothing changes a block while it is written.
    /// `head` is that first block as the file has it, if the chain starts within it.
    pub fn blocks(&self, range: Range<u64>, head: Option<&[u8]>, pages: &Pages) -> Vec<PageSlice> {
        let copy = |before: &[u8], part: Range<u64>| {
            let mut block = pages.take(BLOCK_SIZE);
            let kept = (part.start % BLOCK) as usize;
            block.push(&before[..kept.min(before.len())]);
            block.pad_to(kept);
            self.pieces(part).for_each(|piece| block.push(piece));
            block.pad_to(BLOCK_SIZE);
            block.into_slice()
        };
        let mut blocks = Vec::new();
        let mut at = block_floor(range.start);
        if let Some(head) = head {
            at += BLOCK;
            blocks.push(copy(head, range.start..range.end.min(at)));
        }
        let whole = at..block_floor(range.end).max(at);
        blocks.extend(self.slices(whole.clone()));
        if whole.end < range.end {
            blocks.push(copy(&[], whole.end..range.end));
        }
        blocks
    }
}
