//! Proofs that a leaf is in a tree: the audit paths of RFC 6962, section 2.1.1. Leaves count from 1.

use std::ops::Range;

use super::{Hash, span};

/// The path from leaf `number` to the root of the first `size` leaves.
///
/// `stored(n)` is as for [`span`].
pub fn path<E>(
    number: u64,
    size: u64,
    mut stored: impl FnMut(u64) -> Result<(Hash, Hash), E>,
) -> Result<Vec<Hash>, E> {
    siblings(number, size).into_iter().map(|leaves| span(leaves, &mut stored)).collect()
}

/// Whether `path` leads from `leaf`, as leaf `number` of `size`, to `root`.
pub fn holds(leaf: Hash, number: u64, size: u64, path: &[Hash], root: Hash) -> bool {
    let siblings = siblings(number, size);
    let climb = |below, (sibling, &hash): (&Range<u64>, &Hash)| {
        if sibling.end < number { Hash::node(hash, below) } else { Hash::node(below, hash) }
    };
    (1..=size).contains(&number)
        && siblings.len() == path.len()
        && siblings.iter().zip(path).fold(leaf, climb) == root
}

/// The subtrees beside the way from leaf `number` up to the root. Each has the leaves after `start`, up to `end`.
fn siblings(number: u64, size: u64) -> Vec<Range<u64>> {
    let (mut start, mut end, mut siblings) = (0, size, Vec::new());
    while end - start > 1 {
        let middle = start + (1 << (end - start - 1).ilog2());
        if number <= middle {
            siblings.push(middle..end);
            end = middle;
        } else {
            siblings.push(start..middle);
            start = middle;
        }
    }
    siblings.reverse();
    siblings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::merkle::Frontier;

    #[test]
    fn a_path_fits_its_own_leaf_and_place_alone() {
        let (mut tree, mut stored) = (Frontier::default(), Vec::new());
        for size in 1..=33 {
            let leaf = Hash::leaf(&[size as u8]);
            stored.push((leaf, tree.push(leaf)));
            for (number, &(leaf, _)) in (1..).zip(&stored) {
                let path = path(number, size, |n| Ok::<_, ()>(stored[n as usize - 1])).unwrap();
                let places: Vec<_> =
                    (0..=size + 1).filter(|&n| holds(leaf, n, size, &path, tree.root())).collect();
                assert_eq!(places, [number]);
                assert!(!holds(Hash::ZERO, number, size, &path, tree.root()));
                assert!(!holds(leaf, number, size, &[&path[..], &[leaf]].concat(), tree.root()));
            }
        }
    }
}
