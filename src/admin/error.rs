//! Why a call failed, in one line that is safe to show.

use kafka_protocol::protocol::StrBytes;

use super::text::shown;
use crate::config::Address;
use crate::model::ErrorCode;

pub type Result<T, E = AdminError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AdminError {
    /// The broker refused the connection, lost it, stayed silent or spoke another protocol.
    #[error("cannot reach {}: {}", shown(&.address.to_string()), shown(.cause))]
    Unreachable { address: Address, cause: String },
    /// The TLS handshake or the login failed.
    #[error("cannot log in to {}: {}", shown(&.address.to_string()), shown(.cause))]
    Rejected { address: Address, cause: String },
    #[error("the broker offers no version of {0} that this client speaks")]
    Unsupported(String),
    /// A topic, partition, group or broker, in words.
    #[error("there is no {0}")]
    Missing(String),
    #[error("cannot {action}: {}", explain(*.code, .message))]
    Refused {
        action: String,
        code: ErrorCode,
        /// The broker's own words, which may be none.
        message: String,
    },
    /// What was asked for, or what was found, makes no sense.
    #[error("{0}")]
    Invalid(String),
}

impl AdminError {
    /// Kafka's code, if a broker refused.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same call may succeed in a moment.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || self.code().is_some_and(|it| it.is_retriable())
    }

    /// A response that leaves out what it was asked about.
    pub(super) fn unanswered(action: String) -> Self {
        Self::refused(ErrorCode::UnknownServerError, action)
    }

    pub(super) fn refused(code: ErrorCode, action: String) -> Self {
        let message = String::new();
        Self::Refused {
            action,
            code,
            message,
        }
    }
}

/// Turns a response's error fields into an error. `action` completes "cannot ...".
pub(super) fn check(
    code: i16,
    message: &Option<StrBytes>,
    action: impl FnOnce() -> String,
) -> Result<()> {
    ErrorCode::try_from_code(code).map_or(Ok(()), |code| {
        Err(AdminError::Refused {
            action: action(),
            code,
            message: message.as_deref().unwrap_or_default().to_owned(),
        })
    })
}

/// Ends with the code as Kafka's documentation spells it, for people to search for.
fn explain(code: ErrorCode, message: &str) -> String {
    use ErrorCode::*;
    let mut name = String::new();
    for letter in code.to_string().chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    let cause = match code {
        _ if !message.is_empty() => message.trim_end_matches('.'),
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            "no ACL allows it"
        }
        NonEmptyGroup => "it has members; stop them first",
        LeaderNotAvailable => "it has no leader",
        MessageTooLarge => "a record is larger than the topic's max.message.bytes",
        NotEnoughReplicas => "fewer replicas than min.insync.replicas are in sync",
        _ => return name,
    };
    format!("{} ({name})", shown(cause))
}
