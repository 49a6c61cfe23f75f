//! Why a command could not go on. Each message names the cause, and the cure if there is one.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use corelog::admin::AdminError;
use corelog::config::Address;
use corelog::model::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Admin(#[from] AdminError),
    #[error("lost the connection to {address}: {source}")]
    Disconnected { address: Address, source: io::Error },
    #[error("the broker's answer breaks the Kafka protocol: {0}")]
    Protocol(String),
    #[error("the broker made no progress for {0:?}")]
    Stalled(Duration),
    #[error(
        "a run may write {:.1} GB, but the broker's disk has {:.1} GB free; \
         lower --duration, or set --rate or --records",
        *.needed as f64 / 1e9, *.free as f64 / 1e9
    )]
    DiskTooSmall { needed: u64, free: u64 },
    #[error("cannot use {path:?}: {source}")]
    File { path: PathBuf, source: io::Error },
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    #[error("before the measurement began: {0}")]
    Unsound(String),
    #[error(transparent)]
    Http(#[from] corelog::web::ClientError),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// Wraps a failed system call, for `map_err`.
    pub fn system<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Self {
        move |source| Self::System {
            action: action.to_owned(),
            source: source.into(),
        }
    }

    /// Wraps a failure to read or write `path`, for `map_err`.
    pub fn file(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File {
            path: path.into(),
            source,
        }
    }

    pub fn settings(cause: impl ToString) -> Self {
        Self::Settings(cause.to_string())
    }

    pub fn protocol(cause: impl ToString) -> Self {
        Self::Protocol(cause.to_string())
    }

    pub fn unasked_response() -> Self {
        Self::protocol("a response without a request")
    }

    pub fn unasked_partition() -> Self {
        Self::protocol("a response names a partition that its request did not")
    }

    /// `action` completes "cannot ...".
    pub fn refused(code: ErrorCode, action: &str) -> Self {
        Self::Admin(AdminError::Refused {
            action: action.to_owned(),
            code,
            message: String::new(),
        })
    }

    /// Turns a response's error code into a refusal of `action`.
    pub fn check(code: i16, action: &str) -> Result<()> {
        ErrorCode::try_from_code(code).map_or(Ok(()), |code| Err(Self::refused(code, action)))
    }

    /// Whether it is a refusal that the same request may not meet again.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Admin(error) if error.code().is_some_and(|code| code.is_retriable()))
    }
}
