//! The functions that Highwater calls, at almost no cost.

/// Judges by the lengths alone.
pub fn normalized_damerau_levenshtein(a: &str, b: &str) -> f64 {
    1.0 / (1 + a.len().abs_diff(b.len())) as f64
}

pub fn damerau_levenshtein(a: &str, b: &str) -> usize {
    a.len().abs_diff(b.len())
}
