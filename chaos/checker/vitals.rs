//! Whether a process's memory, tasks and open files stay level.

use std::collections::BTreeMap;

/// Each resource, and the growth that is within noise: a tenth, and this much more.
const RESOURCES: [(&str, u64); 3] = [("kB", 1024), ("tasks", 4), ("files", 2)];

#[derive(Debug, Default)]
pub(crate) struct Vitals(BTreeMap<String, Vec<[u64; 3]>>);

impl Vitals {
    pub(crate) fn note(&mut self, process: String, sample: [u64; 3]) {
        self.0.entry(process).or_default().push(sample);
    }

    /// Holds the median of the last quarter to that of the second. The first is for warming up.
    pub(crate) fn growth(&self) -> Vec<(String, bool)> {
        let mut lines = Vec::new();
        for (process, samples) in self.0.iter().filter(|(_, samples)| samples.len() >= 4) {
            for (at, (unit, noise)) in RESOURCES.into_iter().enumerate() {
                let [early, late] = [1, 3].map(|quarter| {
                    let part =
                        samples.iter().skip(samples.len() * quarter / 4).take(samples.len() / 4);
                    let mut values = Vec::from_iter(part.map(|sample| sample[at]));
                    values.sort_unstable();
                    values[values.len() / 2]
                });
                let leaks = late > early + early / 10 + noise;
                lines.push((format!("{process}: from {early} to {late} {unit}"), leaks));
            }
        }
        lines
    }
}
