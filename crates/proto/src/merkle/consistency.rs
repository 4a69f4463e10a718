//! Proofs that a tree starts with a smaller one: RFC 6962, section 2.1.2. Leaves count from 1.

use std::ops::Range;

use super::{Hash, span};

/// The proof that the first `new` leaves start with the first `old`. It is empty unless 0 < `old` < `new`.
///
/// `stored` is as for [`span`].
pub fn proof<E>(
    old: u64,
    new: u64,
    mut stored: impl FnMut(u64) -> Result<(Hash, Hash), E>,
) -> Result<Vec<Hash>, E> {
    subtrees(old, new).into_iter().map(|leaves| span(leaves, &mut stored)).collect()
}

/// Whether `proof` shows that the tree `new` starts with the tree `old`. Each is a size and a root.
pub fn holds((old, old_root): (u64, Hash), (new, new_root): (u64, Hash), proof: &[Hash]) -> bool {
    let subtrees = subtrees(old, new);
    let climb = |(before, after), (leaves, &hash): (&Range<u64>, &Hash)| match leaves.end {
        end if end == old => (hash, hash),
        end if end < old => (Hash::node(hash, before), Hash::node(hash, after)),
        _ => (before, Hash::node(after, hash)),
    };
    let roots = subtrees.iter().zip(proof).fold((old_root, old_root), climb);
    old <= new && subtrees.len() == proof.len() && (old == 0 || roots == (old_root, new_root))
}

/// The subtree that ends the old tree, unless that is all of it, and then those beside its way up to the root.
fn subtrees(old: u64, new: u64) -> Vec<Range<u64>> {
    let (mut start, mut end, mut subtrees) = (0, new, Vec::new());
    while 0 < old && old < end {
        let middle = start + (1 << (end - start - 1).ilog2());
        if old <= middle {
            subtrees.push(middle..end);
            end = middle;
        } else {
            subtrees.push(start..middle);
            start = middle;
        }
    }
    subtrees.extend((start > 0).then_some(start..end));
    subtrees.reverse();
    subtrees
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::merkle::Frontier;
    use crate::merkle::tests::root_of;

    /// The RFC's recursive definition.
    fn subproof(old: usize, leaves: &[Hash], is_whole: bool) -> Vec<Hash> {
        if old == leaves.len() {
            return if is_whole { Vec::new() } else { vec![root_of(leaves)] };
        }
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        if old <= left.len() {
            [subproof(old, left, is_whole), vec![root_of(right)]].concat()
        } else {
            [subproof(old - left.len(), right, false), vec![root_of(left)]].concat()
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, rng_seed: RngSeed::Fixed(6962), ..Default::default() })]

        #[test]
        fn a_proof_is_the_rfcs_and_fits_nothing_else(size in 1..140_usize, old: Index) {
            let leaves: Vec<_> = (0..size).map(|n| Hash::leaf(&n.to_le_bytes())).collect();
            let (old, mut tree) = (old.index(size) + 1, Frontier::default());
            let stored: Vec<_> = leaves.iter().map(|&leaf| (leaf, tree.push(leaf))).collect();
            let (then, now) = ((old as u64, root_of(&leaves[..old])), (size as u64, tree.root()));
            let proof = proof(then.0, now.0, |n| Ok::<_, ()>(stored[n as usize - 1])).unwrap();
            prop_assert_eq!(&proof, &subproof(old, &leaves, true));
            prop_assert!(holds(then, now, &proof));

            prop_assert!(!holds((then.0, Hash::ZERO), now, &proof) && !holds(then, (now.0, Hash::ZERO), &proof));
            prop_assert!(!holds(then, now, &[&proof[..], &[now.1]].concat()));
            prop_assert_eq!(holds(now, then, &[]), old == size);
            for place in 0..proof.len() {
                let mut changed = proof.clone();
                changed[place].0[0] ^= 1;
                prop_assert!(!holds(then, now, &changed) && !holds(then, now, &proof[..place]));
            }
        }
    }

    #[test]
    fn a_proof_takes_few_hashes_and_look_ups_in_the_largest_journal() {
        let mut look_ups = 0;
        let stored = |_| {
            look_ups += 1;
            Ok::<_, ()>((Hash::ZERO, Hash::ZERO))
        };
        assert_eq!(proof(0x55_5555_5555, (1 << 40) - 1, stored).unwrap().len(), 41);
        assert!(look_ups <= 40 * 41, "{look_ups}");
    }
}
