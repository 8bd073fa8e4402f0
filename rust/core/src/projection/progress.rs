//! Telling a slow iteration from one that rounding has brought to a halt.

/// Iterations in a row without progress, after which there will be none.
const MAX_STALLS: usize = 12;

pub struct Progress {
    highest: f64,
    least: [f64; 2],
    pub stalls: usize,
}

impl Default for Progress {
    fn default() -> Self {
        Self { highest: f64::MIN, least: [f64::MAX; 2], stalls: 0 }
    }
}

impl Progress {
    /// Progress is a `dual` that rises by more than its `noise`, or a new low in one of some
    /// logarithms: of the step, or of the spread, which alone falls while a heavy tail is shed.
    pub fn has_stalled(&mut self, dual: f64, noise: f64, logs: [f64; 2]) -> bool {
        self.stalls = if dual > self.highest + noise { 0 } else { self.stalls + 1 };
        self.highest = self.highest.max(dual);
        for (least, log) in self.least.iter_mut().zip(logs) {
            if log < *least - 0.3 {
                (*least, self.stalls) = (log, 0);
            }
        }
        self.stalls > MAX_STALLS
    }
}
