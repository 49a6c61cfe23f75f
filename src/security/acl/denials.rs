//! Rations the log's lines for denials, which any client can cause as fast as it likes.

use std::time::{Duration, Instant};

const LINES_MAX: u64 = 20;
const PERIOD: Duration = Duration::from_secs(60);

/// The denials of the current period.
#[derive(Default)]
pub struct Denials {
    period_end: Option<Instant>,
    count: u64,
}

impl Denials {
    /// Counts one, and tells whether to log it. A new period says how many the last left out.
    pub fn admit(&mut self, now: Instant) -> bool {
        if self.period_end.is_none_or(|end| now >= end) {
            let left_out = std::mem::take(&mut self.count).saturating_sub(LINES_MAX);
            if left_out > 0 {
                tracing::info!("{left_out} earlier denials were not logged");
            }
            self.period_end = Some(now + PERIOD);
        }
        self.count += 1;
        self.count <= LINES_MAX
    }
}

#[test]
fn each_period_has_its_own_lines() {
    let (mut denials, start) = (Denials::default(), Instant::now());
    for now in [start, start + PERIOD] {
        assert_eq!(
            (0..100).filter(|_| denials.admit(now)).count() as u64,
            LINES_MAX
        );
    }
}
