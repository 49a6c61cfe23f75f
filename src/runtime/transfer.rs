//! Completes the reads and writes that the kernel cuts short or asks to have repeated.
//!
//! What stopped a transfer partway shows only when the rest is asked for: the end of the file,
//! a full disk, a fault, or nothing at all. Both disks go through here, so the simulation tests it.

use std::io::{self, ErrorKind};

use futures::FutureExt;

use super::{BLOCK_SIZE, Io, Page, PageSlice, Pages};

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}

/// Fills `page` with `len` bytes, or with fewer only where the file ends.
pub fn read_whole(
    position: u64,
    page: Page,
    len: usize,
    attempt: impl Fn(u64, Page, usize) -> Io<Page> + 'static,
) -> Io<Page> {
    // A second attempt is too rare to keep a pool for.
    let spare = |len| Pages::default().take(len);
    let first = attempt(position, page, len);
    let rest = async move {
        let mut page = match first.await {
            Ok(page) if page.is_empty() => return Ok(page),
            Err(error) if is_passing(&error) => spare(len),
            outcome => outcome?,
        };
        while page.len() < len && page.len().is_multiple_of(BLOCK_SIZE) {
            let missing = len - page.len();
            match attempt(position + page.len() as u64, spare(missing), missing).await {
                Ok(more) if more.is_empty() => break,
                Err(error) if is_passing(&error) => {}
                more => page.push(&more?),
            }
        }
        Ok(page)
    };
    rest.boxed_local()
}

/// Writes all of `slices`. An `attempt` tells how many bytes it wrote.
pub fn write_whole(
    mut position: u64,
    mut slices: Vec<PageSlice>,
    attempt: impl Fn(u64, Vec<PageSlice>) -> Io<usize> + 'static,
) -> Io<()> {
    let mut writing = attempt(position, slices.clone());
    let rest = async move {
        loop {
            let mut written = match writing.await {
                Ok(count) if count < BLOCK_SIZE => return Err(ErrorKind::StorageFull.into()),
                Err(error) if is_passing(&error) => 0,
                count => count? / BLOCK_SIZE * BLOCK_SIZE,
            };
            position += written as u64;
            slices.retain_mut(|slice| {
                let skipped = written.min(slice.len());
                slice.skip(skipped);
                written -= skipped;
                !slice.is_empty()
            });
            if slices.is_empty() {
                return Ok(());
            }
            writing = attempt(position, slices.clone());
        }
    };
    rest.boxed_local()
}
