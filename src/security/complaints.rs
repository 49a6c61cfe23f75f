//! Rations the log's lines about clients, which any of them can cause as fast as it likes.

use std::cell::RefCell;
use std::time::{Duration, Instant};

const LINES_MAX: u64 = 20;
const PERIOD: Duration = Duration::from_secs(60);

thread_local! {
    static TALLIES: RefCell<[Tally; 3]> = RefCell::default();
}

/// Each thread has a ration of lines for each kind.
#[derive(Clone, Copy)]
pub enum Complaint {
    Denial,
    RefusedConnection,
    /// A refusal for want of memory.
    Shortage,
}

/// The complaints of the current period.
#[derive(Default)]
struct Tally {
    period_end: Option<Instant>,
    count: u64,
}

impl Complaint {
    /// Counts one, and tells whether to log it. A new period says how many the last left out.
    pub fn may_be_logged(self, now: Instant) -> bool {
        TALLIES.with_borrow_mut(|tallies| {
            let tally = &mut tallies[self as usize];
            if tally.period_end.is_none_or(|end| now >= end) {
                let left_out = std::mem::take(&mut tally.count).saturating_sub(LINES_MAX);
                if left_out > 0 {
                    tracing::info!("{left_out} earlier {} were not logged", self.plural());
                }
                tally.period_end = Some(now + PERIOD);
            }
            tally.count += 1;
            tally.count <= LINES_MAX
        })
    }

    fn plural(self) -> &'static str {
        match self {
            Self::Denial => "denials",
            Self::RefusedConnection => "refused connections",
            Self::Shortage => "refusals for want of memory",
        }
    }
}

#[test]
fn each_kind_has_its_own_lines_in_each_period() {
    let start = Instant::now();
    for now in [start, start + PERIOD] {
        for kind in [Complaint::Denial, Complaint::RefusedConnection] {
            let logged = (0..100).filter(|_| kind.may_be_logged(now)).count();
            assert_eq!(logged as u64, LINES_MAX);
        }
    }
}
