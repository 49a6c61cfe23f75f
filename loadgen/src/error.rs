//! Why a command could not go on. Each message names the cause, and the cure if there is one.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use corelog::model::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("cannot reach a broker at {address:?}: {source}")]
    Unreachable { address: String, source: io::Error },
    #[error("lost the connection to {address}: {source}")]
    Disconnected { address: String, source: io::Error },
    #[error("the broker's answer is not the plaintext Kafka protocol: {0}")]
    Protocol(String),
    #[error("the broker does not serve {api} version {version}")]
    Unsupported { api: String, version: i16 },
    #[error("the broker refused to {action}: {code}{}", detail(.message))]
    Refused {
        action: String,
        code: ErrorCode,
        message: Option<String>,
    },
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

fn detail(message: &Option<String>) -> String {
    message
        .as_ref()
        .map_or_else(String::new, |message| format!(" ({message:?})"))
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

    pub fn protocol(cause: impl ToString) -> Self {
        Self::Protocol(cause.to_string())
    }

    /// Turns a response's error code into a refusal of `action`.
    pub fn check(code: i16, action: &str, message: Option<&str>) -> Result<()> {
        ErrorCode::try_from_code(code).map_or(Ok(()), |code| {
            Err(Self::Refused {
                action: action.to_owned(),
                code,
                message: message.map(str::to_owned),
            })
        })
    }
}
