//! How many records a response may hold, given what unsent responses take of their share.
//!
//! Clients that send requests without waiting for the answers are the first to go without, since
//! those that never read are among them. The last of the share is kept for small responses.

use crate::api::Client;
use crate::runtime::Budget;
use crate::shard::Shard;

/// The size down to which responses shrink.
const RESPONSE_SIZE_MIN: usize = 64 << 10;

/// The percentages of the share up to which large responses are made.
const HASTY_PERCENT: usize = 50;
const IN_STEP_PERCENT: usize = 75;

pub struct Room<'a> {
    pub budget: &'a Budget,
    pub max_bytes: usize,
    /// Whether a first batch is sent whatever its size.
    pub at_least_one: bool,
}

impl<'a> Room<'a> {
    pub fn of(client: &Client, shard: &'a Shard) -> Self {
        let (is_follower, is_in_step) = (client.is_follower.get(), client.is_in_step.get());
        let (budget, percent) = match is_follower {
            true => (shard.followers_intake.budget(), 100),
            false if is_in_step => (&shard.budgets.responses, IN_STEP_PERCENT),
            false => (&shard.budgets.responses, HASTY_PERCENT),
        };
        let room = (budget.limit() / 100 * percent).saturating_sub(budget.used());
        let at_least_one = room > 0 || is_follower;
        let is_served = at_least_one || (is_in_step && budget.room() > 0);
        Self {
            budget,
            max_bytes: usize::from(is_served) * (room / 2).max(RESPONSE_SIZE_MIN),
            at_least_one,
        }
    }
}
