//! Topics, and the rules for their names.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Partition, Partitions};
use crate::config::Overrides;
use crate::model::{ErrorCode, OFFSETS_TOPIC, Refusal, TRANSACTIONS_TOPIC, TopicId};

/// Leaves room for `-<partition>` in a folder name of 255 bytes.
const NAME_LENGTH_MAX: usize = 249;

/// The topics that Kafka's coordinators own.
const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub overrides: Arc<Overrides>,
    /// Never empty, and never shrinks.
    pub partitions: Partitions,
}

impl Topic {
    /// Whether a topic of this name belongs to a coordinator rather than to a user.
    pub fn is_internal(name: &str) -> bool {
        INTERNAL_TOPICS.contains(&name)
    }

    /// As Kafka reports it: the replica count of the first partition.
    pub fn replication_factor(&self) -> usize {
        self.partitions[0].target().len()
    }

    pub fn partition(&self, index: i32) -> Option<&Arc<Partition>> {
        self.partitions.get(index)
    }
}

/// Refuses a name that Kafka refuses. What passes is safe as part of a folder name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fault = if name.is_empty() {
        "the empty string is not allowed".to_owned()
    } else if name == "." || name == ".." {
        format!("'{name}' is not allowed")
    } else if name.chars().count() > NAME_LENGTH_MAX {
        let start: String = name.chars().take(NAME_LENGTH_MAX + 1).collect();
        format!("the length of '{start}' is longer than the max allowed length {NAME_LENGTH_MAX}")
    } else if !name.bytes().all(is_legal) {
        format!(
            "'{name}' contains one or more characters other than \
             ASCII alphanumerics, '.', '_' and '-'"
        )
    } else {
        return Ok(());
    };
    Err(Refusal::new(
        ErrorCode::InvalidTopicException,
        format!("Topic name is invalid: {fault}"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_could_leave_the_log_dir_is_refused() {
        for name in ["", ".", "..", "../a", "a/b", "a\0", "a b", "é"] {
            let refusal = check_topic_name(name).unwrap_err();
            assert_eq!(refusal.code, ErrorCode::InvalidTopicException, "{name:?}");
        }
    }

    #[test]
    fn a_name_may_have_249_characters_and_no_more() {
        assert_eq!(check_topic_name(&"aZ9._-x".repeat(36)[..249]), Ok(()));
        assert!(check_topic_name(&"a".repeat(250)).is_err());
    }
}
