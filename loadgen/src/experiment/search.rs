//! Finds the highest fixed rate at which p99 latency stays under a limit.
//!
//! A flat-out run gives the ceiling. From there the search bisects, taking it that a rate
//! which fails would also fail if it were higher.

use std::time::Duration;

use super::Experiment;
use super::plan::Plan;
use crate::error::{Error, Result};
use crate::report::metrics::{END_TO_END_P99, PRODUCE_P99, RATE, UNSENT};
use crate::report::{Run, amount};

/// The search ends when it has the rate to within this fraction.
const PRECISION: f64 = 0.03;

/// The workload, flat out.
pub fn plan(name: &str, overrides: &[String]) -> Result<Plan> {
    let mut plan = Plan::new(name, overrides, Vec::new())?;
    if plan.workload.producers == 0 || plan.workload.reads_stored() {
        return Err(Error::Settings(
            "search needs a workload that produces".to_owned(),
        ));
    }
    plan.workload.rate = None;
    plan.settings = vec![("rate".to_owned(), "flat out".to_owned())];
    Ok(plan)
}

pub fn run(experiment: &mut Experiment, flat_out: &Plan, limit: Duration, steps: u8) -> Result<()> {
    for target in 0..experiment.targets.len() {
        let ceiling = experiment
            .measure(target, flat_out)?
            .figure(&RATE)
            .unwrap_or(0.0);
        let found = bisect(ceiling as u64, steps, |rate| {
            let mut plan = flat_out.clone();
            plan.workload.rate = Some(rate);
            plan.settings[0].1 = rate.to_string();
            Ok(holds(&experiment.measure(target, &plan)?, limit))
        })?;
        let broker = &experiment.targets[target].broker.name;
        experiment.report.findings.push(match found {
            Some(rate) => format!(
                "{broker} keeps p99 under {limit:?} up to {} records a second.",
                amount(rate as f64)
            ),
            None => format!("{broker} kept p99 under {limit:?} at none of the rates tried."),
        });
    }
    Ok(())
}

fn holds(run: &Run, limit: Duration) -> bool {
    let p99 = run.figure(&END_TO_END_P99).or(run.figure(&PRODUCE_P99));
    run.is_clean()
        && run.figure(&UNSENT).is_none()
        && p99.is_some_and(|millis| millis <= limit.as_secs_f64() * 1e3)
}

/// The highest rate below `ceiling` that was seen to hold.
fn bisect(
    ceiling: u64,
    steps: u8,
    mut holds: impl FnMut(u64) -> Result<bool>,
) -> Result<Option<u64>> {
    let (mut held, mut failed) = (0_u64, ceiling);
    for _ in 0..steps {
        let rate = held.midpoint(failed);
        if rate == held || (failed - held) as f64 <= PRECISION * failed as f64 {
            break;
        }
        *(if holds(rate)? { &mut held } else { &mut failed }) = rate;
    }
    Ok((held > 0).then_some(held))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_found_is_just_below_the_highest_that_holds() {
        for highest in [900, 31_000, 99_999] {
            let found = bisect(100_000, 20, |rate| Ok(rate <= highest))
                .unwrap()
                .unwrap();
            assert!(
                found <= highest && found as f64 >= 0.96 * highest as f64,
                "{found}"
            );
        }
    }

    #[test]
    fn no_rate_is_claimed_unless_it_held() {
        assert_eq!(bisect(100, 20, |_| Ok(false)).unwrap(), None);
    }
}
