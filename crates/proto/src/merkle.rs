//! The Merkle tree of RFC 6962, section 2.1, built one leaf at a time.

pub mod consistency;
pub mod inclusion;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::serde_as_string;
use crate::text::Invalid;

/// A SHA-256 value, written as lower-case hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Hash(pub [u8; 32]);

serde_as_string!(Hash);

/// The right edge of a tree: enough to add leaves and to compute the root.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    /// One complete subtree for each set bit of `size`, the largest first.
    peaks: Vec<Hash>,
}

impl Hash {
    /// What the first link of a chain points at.
    pub const ZERO: Hash = Hash([0; 32]);

    /// The hash of `parts`, one after the other.
    pub fn of(parts: &[&[u8]]) -> Hash {
        Hash(parts.iter().fold(Sha256::new(), Digest::chain_update).finalize().into())
    }

    /// The hash of `data` as a leaf.
    pub fn leaf(data: &[u8]) -> Hash {
        Hash::of(&[&[0], data])
    }

    fn node(left: Hash, right: Hash) -> Hash {
        Hash::of(&[&[1], &left.0, &right.0])
    }
}

impl Frontier {
    /// Rebuilds the edge of a tree of `size` leaves, in one look-up for each set bit of `size`.
    ///
    /// `subtree(n)` is what [`Frontier::push`] returned for leaf `n`, counting from 1.
    pub fn load<E>(size: u64, subtree: impl FnMut(u64) -> Result<Hash, E>) -> Result<Frontier, E> {
        let ends = (0..u64::BITS).rev().filter(|bit| size >> bit & 1 == 1).map(|bit| size >> bit << bit);
        Ok(Frontier { size, peaks: ends.map(subtree).collect::<Result<_, E>>()? })
    }

    /// Adds a leaf, and returns the hash of the largest complete subtree that ends at it.
    pub fn push(&mut self, leaf: Hash) -> Hash {
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let subtree = self.peaks.drain(kept..).rfold(leaf, |right, left| Hash::node(left, right));
        self.peaks.push(subtree);
        self.size += 1;
        subtree
    }

    /// The number of leaves.
    pub const fn size(&self) -> u64 {
        self.size
    }

    /// The hash of the whole tree.
    pub fn root(&self) -> Hash {
        let peaks = self.peaks.iter().rev().copied();
        peaks.reduce(|right, left| Hash::node(left, right)).unwrap_or_else(|| Hash::of(&[]))
    }
}

/// The root over the leaves after `start` and up to `end`, which must be a subtree, in O(log n) look-ups.
///
/// `stored(n)` is leaf `n`, counting from 1, and what [`Frontier::push`] returned for it.
pub fn span<E>(
    Range { start, end }: Range<u64>,
    mut stored: impl FnMut(u64) -> Result<(Hash, Hash), E>,
) -> Result<Hash, E> {
    // What is stored for the last leaf may reach back past the first, so that leaf is added anew.
    let mut tree = Frontier::load(end - start - 1, |leaf| stored(start + leaf).map(|(_, subtree)| subtree))?;
    tree.push(stored(end)?.0);
    Ok(tree.root())
}

impl FromStr for Hash {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut bytes = [0; 32];
        if text.len() != 64 || HEXLOWER.decode_mut(text.as_bytes(), &mut bytes).is_err() {
            return Err(Invalid("a hash is 64 lower-case hex digits".into()));
        }
        Ok(Hash(bytes))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HEXLOWER.encode_write(&self.0, f)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Certificate Transparency's test leaves, each with the root of the tree that ends at it.
    const VECTORS: [(&str, &str); 8] = [
        ("", "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d"),
        ("00", "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125"),
        ("10", "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77"),
        ("2021", "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7"),
        ("3031", "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4"),
        ("40414243", "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef"),
        ("5051525354555657", "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c"),
        (
            "606162636465666768696a6b6c6d6e6f",
            "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
        ),
    ];

    /// The RFC's recursive definition.
    pub(super) fn root_of(leaves: &[Hash]) -> Hash {
        if let [leaf] = leaves {
            return *leaf;
        }
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        Hash::node(root_of(left), root_of(right))
    }

    #[test]
    fn roots_match_the_published_vectors() {
        let mut tree = Frontier::default();
        let empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(tree.root().to_string(), empty);
        for (leaf, root) in VECTORS {
            tree.push(Hash::leaf(&HEXLOWER.decode(leaf.as_bytes()).unwrap()));
            assert_eq!(tree.root(), root.parse().unwrap());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(6962), ..Default::default() })]

        #[test]
        fn every_earlier_tree_reloads_from_the_subtrees(data in prop::collection::vec(any::<u16>(), 1..140)) {
            let leaves: Vec<_> = data.iter().map(|n| Hash::leaf(&n.to_le_bytes())).collect();
            let mut tree = Frontier::default();
            let subtrees: Vec<_> = leaves.iter().map(|leaf| tree.push(*leaf)).collect();
            prop_assert_eq!(tree.root(), root_of(&leaves));
            for size in 1..=leaves.len() {
                let loaded = Frontier::load(size as u64, |n| subtrees.get(n as usize - 1).copied().ok_or(n));
                prop_assert_eq!(loaded.unwrap().root(), root_of(&leaves[..size]));
            }
        }
    }
}
