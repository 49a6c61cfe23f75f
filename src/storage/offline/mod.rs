//! Verifies, lists and repairs the files of a log dir, without a running store.
//!
//! A [`Survey`] reads the checkpoints and journals as recovery would, but changes nothing and goes
//! on past damage. Its logs are their segment files with the journal's bytes laid over them.
//! Walking those gives an [`Examination`], which says what a repair would do, and can do it.
//!
//! It uses plain blocking reads, so it needs neither io_uring nor direct I/O.

mod contents;
mod examination;
mod flaws;
mod indexes;
mod journals;
mod rebuild;
mod repair;
mod report;
mod survey;
mod target;

pub use contents::Listed;
pub use examination::{Examination, Losses, Scope};
pub use report::{Finding, Remedy, Report};
pub use survey::Survey;
pub use target::Target;

use std::path::Path;
use std::{fs, io};

/// For `map_err` on an operation on `path`.
fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{path:?}: {cause}"))
}

/// `None` if what is at `path` is missing.
fn if_present<T>(path: &Path, outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(at(path)),
    }
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_present(path, fs::read(path))
}

/// `None` if the file is missing.
fn length(path: &Path) -> io::Result<Option<u64>> {
    Ok(if_present(path, fs::metadata(path))?.map(|it| it.len()))
}

/// Sorted. A missing folder has none.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in if_present(folder, fs::read_dir(folder))?
        .into_iter()
        .flatten()
    {
        names.extend(entry.map_err(at(folder))?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}
