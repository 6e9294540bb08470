//! A figure for each of a recording's measures.

use std::ops::{Deref, Index};

/// Those that it lacks are 0, so that an empty one takes no room.
#[derive(Clone, Default)]
pub struct Weights(Vec<u64>);

#[inline]
pub(super) fn add(sums: &mut [u64], weights: &[u64]) {
    sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum = sum.saturating_add(*weight));
}

impl Weights {
    #[inline]
    pub fn add(&mut self, weights: &[u64]) {
        if self.0.len() < weights.len() {
            self.0.resize(weights.len(), 0);
        }
        add(&mut self.0, weights);
    }

    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|&weight| weight == 0)
    }
}

impl Index<usize> for Weights {
    type Output = u64;

    fn index(&self, index: usize) -> &u64 {
        self.0.get(index).unwrap_or(&0)
    }
}

impl Deref for Weights {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.0
    }
}

impl FromIterator<u64> for Weights {
    fn from_iter<Iter: IntoIterator<Item = u64>>(weights: Iter) -> Self {
        Self(weights.into_iter().collect())
    }
}
