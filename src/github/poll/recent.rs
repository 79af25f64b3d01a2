//! A memory of fixed size.

use std::{collections::HashMap, hash::Hash, mem};

const GENERATION: usize = 10_000;

/// Has at least the last [`GENERATION`] entries, and at most twice as many.
pub struct Recent<K, V> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { young: HashMap::new(), old: HashMap::new() }
    }
}

impl<K: Eq + Hash, V: Copy> Recent<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.young.get(key).or_else(|| self.old.get(key)).copied()
    }

    /// Returns what it had for `key`.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let earlier = self.get(&key);
        if self.young.len() >= GENERATION {
            self.old = mem::take(&mut self.young);
        }
        self.young.insert(key, value);
        earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_are_kept_and_the_oldest_go() {
        let mut recent = Recent::default();
        let end = 5 * GENERATION + 1;
        (0..end).for_each(|key| assert_eq!(recent.insert(key, ()), None));
        assert!((end - GENERATION..end).all(|key| recent.get(&key).is_some()));
        assert!((0..end - 2 * GENERATION).all(|key| recent.get(&key).is_none()));
    }
}
