//! Runs every combination of some options' values.
//!
//! Each repeat goes through the grid in a new random order, so that a machine that drifts
//! widens every cell's spread and favours none.

use std::str::FromStr;

use super::Experiment;
use super::plan::Plan;
use crate::error::{Error, Result};
use crate::load::workload::parse_pair;

pub const DEFAULT_GRID: [&str; 4] = [
    "batch.size=0,16KiB,256KiB",
    "linger.ms=0,20",
    "fetch.min.bytes=1,128KiB",
    "max.partition.fetch.bytes=32KiB,1MiB",
];

const CELLS_MAX: usize = 1000;

/// An option, and the values that it takes.
#[derive(Clone)]
pub struct Axis {
    option: String,
    values: Vec<String>,
}

impl FromStr for Axis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (option, values) = parse_pair(text)?;
        let values = values.split(',').map(str::to_owned).collect();
        Ok(Self { option, values })
    }
}

pub fn plans(name: &str, overrides: &[String], axes: &[Axis]) -> Result<Vec<Plan>> {
    let mut grid: Vec<Vec<(String, String)>> = vec![Vec::new()];
    for (index, axis) in axes.iter().enumerate() {
        let is_given = |given: &String| given.starts_with(&format!("--{}=", axis.option));
        if overrides.iter().any(is_given)
            || axes[..index]
                .iter()
                .any(|other| other.option == axis.option)
        {
            return Err(Error::Settings(format!(
                "{:?} is varied, so it cannot be given again",
                axis.option
            )));
        }
        if grid.len() * axis.values.len() > CELLS_MAX {
            return Err(Error::Settings(format!(
                "a grid is limited to {CELLS_MAX} cells"
            )));
        }
        let extend = |cell: Vec<(String, String)>| {
            let with = move |value: &String| {
                [cell.clone(), vec![(axis.option.clone(), value.clone())]].concat()
            };
            axis.values.iter().map(with)
        };
        grid = grid.into_iter().flat_map(extend).collect();
    }
    grid.into_iter()
        .map(|settings| Plan::new(name, overrides, settings))
        .collect()
}

pub fn run(experiment: &mut Experiment, plans: &[Plan], repeats: u16) -> Result<()> {
    for plan in plans {
        for target in &experiment.targets {
            experiment
                .report
                .cell(&plan.name, &plan.settings, &target.broker.name);
        }
    }
    let shares_topic = plans
        .iter()
        .all(|plan| plan.workload.has_topic_of(&plans[0].workload));
    let mut random = fastrand::Rng::with_seed(plans[0].workload.seed);
    let mut order: Vec<_> = plans.iter().collect();
    for _ in 0..repeats {
        random.shuffle(&mut order);
        for plan in &order {
            for target in 0..experiment.targets.len() {
                experiment.measure(target, plan)?;
                experiment.targets[target].disconnect();
            }
            if !shares_topic {
                experiment.clean_up()?;
            }
        }
        experiment.save()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(axes: &[&str]) -> Result<Vec<Plan>> {
        let axes: Vec<Axis> = axes.iter().map(|axis| axis.parse().unwrap()).collect();
        plans("tuning", &["--seed=3".to_owned()], &axes)
    }

    #[test]
    fn the_grid_holds_every_combination() {
        let plans = grid(&["batch.size=0,1KiB", "linger.ms=1,2"]).unwrap();
        let cells = plans
            .iter()
            .map(|plan| (plan.workload.batch_size, plan.workload.linger_ms));
        assert!(cells.eq([(0, 1), (0, 2), (1024, 1), (1024, 2)]));
    }

    #[test]
    fn one_bad_cell_refuses_the_whole_grid() {
        for bad in [
            "linger.ms=1,soon",
            "colour=red",
            "seed=1,2",
            "fetch.min.bytes=1,1GiB",
        ] {
            assert!(grid(&[bad]).is_err(), "{bad}");
        }
    }
}
