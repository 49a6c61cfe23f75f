//! The addresses of pages about a topic or a group.
//!
//! Names go in the query, where `..`, `a/b` and the empty one mean only themselves. A form has a
//! group's id in its action and never in a field, whose line breaks a browser would rewrite.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::admin::{Admin, AdminError};

/// A longer id might not fit an address, so its digest stands for it.
const GROUP_ID_SIZE_MAX: usize = 512;

#[derive(Deserialize)]
pub struct TopicQuery {
    pub topic: String,
}

#[derive(Deserialize)]
pub struct GroupQuery {
    #[serde(default)]
    id: String,
    digest: Option<String>,
}

impl GroupQuery {
    pub async fn id(self, admin: &Admin) -> Result<String, AdminError> {
        let Some(wanted) = self.digest else {
            return Ok(self.id);
        };
        let mut ids = admin.groups().await?.into_iter().map(|group| group.id);
        let found = ids.find(|id| digest_of(id) == wanted);
        found.ok_or_else(|| AdminError::Missing("such group".to_owned()))
    }
}

/// `address` with more in its query.
pub fn with(address: &str, pairs: impl Serialize) -> String {
    let query = serde_urlencoded::to_string(pairs).expect("they are names and plain values");
    let separator = if address.contains('?') { '&' } else { '?' };
    format!("{address}{separator}{query}")
}

pub fn of_topic(path: &str, name: &str) -> String {
    with(path, [("topic", name)])
}

pub fn of_group(path: &str, id: &str) -> String {
    match id.len() <= GROUP_ID_SIZE_MAX {
        true => with(path, [("id", id)]),
        false => with(path, [("digest", digest_of(id))]),
    }
}

fn digest_of(id: &str) -> String {
    hex::encode(digest(&SHA256, id.as_bytes()))
}
