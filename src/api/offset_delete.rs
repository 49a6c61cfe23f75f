//! OffsetDelete: removes a group's offsets of topics that it no longer subscribes to.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::groups::error_code;
use super::{Context, Handler};
use crate::coordinator::{self, Access};
use crate::group::Groups;
use crate::state_machine::Turn;

impl Handler for OffsetDeleteRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, context: &Context) -> OffsetDeleteResponse {
        let group = self.group_id.clone();
        let delete = move |groups: &mut Groups, turn: &mut Turn| groups.delete_offsets(&self, turn);
        let outcome = coordinator::run(&context.shard, &group, Access::Write, delete)
            .await
            .flatten();
        OffsetDeleteResponse::default()
            .with_error_code(error_code(&outcome))
            .with_topics(outcome.unwrap_or_default())
    }
}
