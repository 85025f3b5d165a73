//! Estimates with 95% confidence intervals, and the verdict that such an interval gives on a target.

/// One in this many values is left out at each end of a trimmed mean.
const TRIMMED_ONE_IN: usize = 5;

/// A measured value, and the half-width of its 95% confidence interval.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

/// The 97.5th percentile of Student's t distribution, to within 0.5%.
pub fn student(degrees_of_freedom: usize) -> f64 {
    match degrees_of_freedom {
        0 => f64::INFINITY,
        few @ 1..=4 => [12.706, 4.303, 3.182, 2.776][few - 1],
        many => 1.96 + 2.372 / many as f64 + 3.4 / (many as f64).powi(2),
    }
}

impl Estimate {
    /// The mean of independent values without the highest and the lowest fifth, which a jump in the
    /// machine's speed would otherwise dominate. The interval is Tukey and McLaughlin's, from the variance that is
    /// left when the trimmed values are replaced by the nearest that is kept. It is infinite for one value.
    pub fn trimmed_mean(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let values = Vec::from_iter(values);
        Self::mean_without(values.len() / TRIMMED_ONE_IN, values)
    }

    /// The plain mean of independent values, with Student's interval.
    pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        Self::mean_without(0, Vec::from_iter(values))
    }

    fn mean_without(trimmed: usize, mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let kept = &values[trimmed..values.len() - trimmed];
        let (&low, &high) = kept.first().zip(kept.last())?;
        let clamped: Vec<_> = values.iter().map(|value| value.max(low).min(high)).collect();
        let centre = mean(&clamped);
        let squares: f64 = clamped.iter().map(|value| (value - centre).powi(2)).sum();
        let error = match kept.len() {
            1 => f64::INFINITY,
            count => student(count - 1) * (squares / (count * (count - 1)) as f64).sqrt(),
        };
        Some(Self { value: mean(kept), error })
    }

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, error: self.error * factor.abs() }
    }

    /// The sum of two independent estimates.
    pub fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, error: self.error.hypot(other.error) }
    }

    pub fn bounds(self) -> [f64; 2] {
        [self.value - self.error, self.value + self.error]
    }

    /// The bounds of this positive estimate divided by an independent one, by Fieller's theorem. They
    /// are infinite if the divisor may be zero.
    pub fn ratio_bounds(self, divisor: Self) -> [f64; 2] {
        let squares = |it: Self| it.value.powi(2) - it.error.powi(2);
        if divisor.value <= divisor.error || self.error.is_infinite() {
            return [f64::NEG_INFINITY, f64::INFINITY];
        }
        let product = self.value * divisor.value;
        let root = (product.powi(2) - squares(self) * squares(divisor)).max(0.0).sqrt();
        [product - root, product + root].map(|bound| bound / squares(divisor))
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Met,
    Missed,
    /// The confidence interval has values on both sides of the limit.
    Inconclusive,
}

impl Verdict {
    /// Judges a confidence interval against the range of values that meet a target.
    pub fn of([low, high]: [f64; 2], [least, most]: [f64; 2]) -> Self {
        if least <= low && high <= most {
            Self::Met
        } else if high < least || most < low {
            Self::Missed
        } else {
            Self::Inconclusive
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::Missed => "MISSED",
            Self::Inconclusive => "inconclusive",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Estimates `truth` from values with a deviation of 0.03, of which one in twenty is five times as far off.
    fn noisy(random: &mut fastrand::Rng, truth: f64, count: usize) -> Estimate {
        let value = |_| {
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            truth + normal * if random.u8(..20) == 0 { 0.15 } else { 0.03 }
        };
        Estimate::trimmed_mean((0..count).map(value)).unwrap()
    }

    fn coverage(truth: f64, mut bounds: impl FnMut(&mut fastrand::Rng) -> [f64; 2]) -> f64 {
        let mut random = fastrand::Rng::with_seed(1);
        let covers = |[low, high]: &[f64; 2]| (low..=high).contains(&&truth);
        (0..4000).map(|_| bounds(&mut random)).filter(covers).count() as f64 / 4000.0
    }

    #[test]
    fn the_interval_of_a_trimmed_mean_covers_the_truth_19_times_in_20() {
        for count in [2, 5, 12, 60] {
            let share = coverage(0.1, |random| noisy(random, 0.1, count).bounds());
            assert!((0.935..0.97).contains(&share), "{share} for {count} values");
        }
    }

    #[test]
    fn the_intervals_of_a_difference_and_of_a_ratio_cover_the_truth_19_times_in_20() {
        let pair = |random: &mut _| (noisy(random, 0.15, 15), noisy(random, 0.05, 40));
        let difference = coverage(0.05, |random| {
            let (cost, floor) = pair(random);
            cost.plus(floor.times(-2.0)).bounds()
        });
        let ratio = coverage(3.0, |random| {
            let (cost, floor) = pair(random);
            cost.ratio_bounds(floor)
        });
        for share in [difference, ratio] {
            assert!((0.94..0.975).contains(&share), "{difference} and {ratio}");
        }
    }

    #[test]
    fn the_percentiles_of_students_t_match_the_published_table() {
        for (degrees, published) in [(5, 2.571), (7, 2.365), (10, 2.228), (30, 2.042), (120, 1.98)]
        {
            assert!((student(degrees) / published - 1.0).abs() < 0.005, "{degrees}");
        }
    }

    #[test]
    fn one_stall_in_five_values_does_not_move_the_estimate() {
        let estimate = Estimate::trimmed_mean([0.1; 4].into_iter().chain([0.9])).unwrap();
        assert!((estimate.value - 0.1).abs() < 1e-9, "{estimate:?}");
    }

    #[test]
    fn a_target_is_met_or_missed_only_if_the_whole_interval_is_on_one_side() {
        let judge = |bounds| Verdict::of(bounds, [0.9, f64::INFINITY]);
        assert_eq!(judge([0.90, 0.95]), Verdict::Met);
        assert_eq!(judge([0.89, 0.99]), Verdict::Inconclusive);
        assert_eq!(judge([0.80, 0.89]), Verdict::Missed);
        assert_eq!(judge([f64::NAN; 2]), Verdict::Inconclusive);
        assert_eq!(judge(Estimate::trimmed_mean([1.0]).unwrap().bounds()), Verdict::Inconclusive);
        assert!(Estimate::trimmed_mean([]).is_none());
    }
}
