//! Repeated measurements of one thing, and their statistics.

use std::ops::Div;

use serde::Serialize;
use statrs::statistics::{Data, OrderStatistics, Statistics};

/// In the order in which they were taken.
#[derive(Clone, Default, Serialize)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn percentile(&self, percent: f64) -> f64 {
        Data::new(self.0.clone()).quantile(percent / 100.0)
    }

    pub fn median(&self) -> f64 {
        self.percentile(50.0)
    }

    pub fn spread(&self) -> (f64, f64) {
        (Statistics::min(&self.0), Statistics::max(&self.0))
    }

    /// How far their mean may be off by chance: two standard errors.
    pub fn noise(&self) -> f64 {
        2.0 * (&self.0).std_dev() / (self.0.len() as f64).sqrt()
    }

    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self(self.0.iter().copied().map(change).collect())
    }

    pub fn cell(&self) -> String {
        match self.spread() {
            (least, most) if least == most => round(least),
            (least, most) => format!("{} ({}–{})", round(self.median()), round(least), round(most)),
        }
    }
}

impl From<f64> for Samples {
    fn from(value: f64) -> Self {
        Self(vec![value])
    }
}

/// The ratio within each round, which cancels the machine's drift from one round to the next. If
/// one side has more rounds, its last ones count.
impl Div for &Samples {
    type Output = Samples;

    fn div(self, other: Self) -> Samples {
        let pairs = self.0.iter().rev().zip(other.0.iter().rev());
        Samples(pairs.rev().map(|(a, b)| a / b).collect())
    }
}

/// Three significant digits, or all that stand before the point.
pub fn round(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 4.0) as usize)
}
