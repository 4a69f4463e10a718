//! Medians of interleaved samples, and the lines that show them.

use crate::Result;

/// One contender: takes a sample.
pub type Sampler<'a> = &'a mut dyn FnMut() -> Result<f64>;

/// The bound that a figure should keep.
#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

/// Samples the contenders in turn, so that a busy moment costs all of them alike.
pub fn medians<const N: usize>(rounds: usize, contenders: [Sampler<'_>; N]) -> Result<[f64; N]> {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..rounds {
        // Whoever follows a sandbox pays for some of its teardown, so the order turns too.
        for index in (0..N).map(|place| if round % 2 == 0 { place } else { N - 1 - place }) {
            samples[index].push(contenders[index]()?);
        }
    }
    Ok(samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    }))
}

pub fn figure(name: &str, value: f64, unit: &str) {
    let decimals = if value < 100.0 { 2 } else { 0 };
    println!("  {name:<52}{value:>10.decimals$} {unit}");
}

pub fn verdict(name: &str, value: f64, goal: Goal) {
    let (is_met, bound) = match goal {
        Goal::AtMost(bound) => (value <= bound, format!("at most {bound}")),
        Goal::AtLeast(bound) => (value >= bound, format!("at least {bound}")),
    };
    figure(name, value, &format!("({bound}: {})", if is_met { "met" } else { "MISSED" }));
}
