//! Thins a stream of any length to a bounded number of rows.

/// At most `MAX_ROWS` rows, spread evenly through a stream.
///
/// The stream is cut into runs of `stride` rows, and one row is kept from each run. Whenever the series is full, the
/// stride doubles and neighbouring rows are merged.
pub struct Series<T, const MAX_ROWS: usize> {
    pub rows: Vec<T>,
    stride: u64,
    seen: u64,
}

impl<T, const MAX_ROWS: usize> Series<T, MAX_ROWS> {
    pub fn new() -> Self {
        Self { rows: Vec::new(), stride: 1, seen: 0 }
    }

    /// Keeps the first row of each run. `row` is called only if its result will be kept.
    pub fn push_sampled(&mut self, row: impl FnOnce() -> T) {
        if self.seen.is_multiple_of(self.stride) {
            self.push_peak(row(), |_, _| false);
        } else {
            self.seen += 1;
        }
    }

    /// Keeps the row of each run that `exceeds` all the others, so that thinning hides no peak.
    pub fn push_peak(&mut self, row: T, exceeds: fn(&T, &T) -> bool) {
        if self.seen.is_multiple_of(self.stride) {
            if self.rows.len() == MAX_ROWS {
                let mut rows = std::mem::take(&mut self.rows).into_iter();
                while let (Some(first), Some(second)) = (rows.next(), rows.next()) {
                    self.rows.push(if exceeds(&second, &first) { second } else { first });
                }
                self.stride *= 2;
            }
            self.rows.push(row);
        } else if let Some(kept) = self.rows.last_mut().filter(|kept| exceeds(&row, kept)) {
            *kept = row;
        }
        self.seen += 1;
    }
}
