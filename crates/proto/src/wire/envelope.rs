//! A letter, padded and sealed with HPKE, behind a header that says where it goes.

use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::rand_core::CryptoRng;
use hpke::{Deserializable, OpModeR, OpModeS, Serializable};
use jiff::Timestamp;
use zeroize::Zeroizing;

use super::seal::Kem;
use super::{ExpandedKey, Letter, Opened, SealingKey, padded};
use crate::bytes::{Base64, Id};
use crate::identity::AgentId;
use crate::key::SigningKey;
use crate::signed::Signed;
use crate::{Error, Reason, Result};

/// The size of the largest envelope: the largest entry, a key history, and padding.
pub const MAX_ENVELOPE: usize = 5 << 20;
const VERSION: u8 = 1;
const INFO: &[u8] = b"proxenos/envelope/v1\n";
const HEADER: usize = 1 + 32 + 16 + 16 + 8;
const ENCAPSULATION: usize = 1120;
const TAG: usize = 16;

/// What a hub can read. It is authenticated with the rest, so a hub cannot change it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// Whose mailbox it is for.
    pub to: AgentId,
    /// The key that opens it.
    pub key: Id,
    /// The same for two envelopes that say the same, so that a mailbox need hold only one.
    pub id: Id,
    /// When a hub may drop it, to the second.
    pub expires: Timestamp,
}

/// An envelope whose header has been read.
#[derive(Debug, Clone, Copy)]
pub struct Envelope<'a> {
    /// Its header.
    pub header: Header,
    bytes: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Signs `letter` with `key`, and seals it to `recipient`.
    pub fn seal(
        letter: &Letter,
        key: &SigningKey,
        recipient: &SealingKey,
        id: Id,
        random: &mut impl CryptoRng,
    ) -> Result<Vec<u8>> {
        let Signed { body, sig, .. } = Signed::new(letter, key);
        let length = u32::try_from(body.len()).map_err(|_| too_large())?;
        let mut plain = Zeroizing::new([&sig.0[..], &length.to_be_bytes(), body.as_bytes()].concat());
        let length = padded(plain.len());
        if HEADER + ENCAPSULATION + length + TAG > MAX_ENVELOPE {
            return Err(too_large());
        }
        plain.resize(length, 0);

        let expires = letter.expires.as_second().to_be_bytes();
        let header = [&[VERSION][..], letter.to.as_bytes(), &recipient.id.0, &id.0, &expires].concat();
        let (encapsulation, sealed) = Deserializable::from_bytes(&recipient.key.0)
            .and_then(|public| {
                hpke::single_shot_seal_with_rng::<ChaCha20Poly1305, HkdfSha256, Kem>(
                    &OpModeS::Base,
                    &public,
                    &[INFO, &header].concat(),
                    &plain,
                    &[],
                    random,
                )
            })
            .map_err(|_| Reason::PeerKeyInvalid.error("the peer's key is not an X-Wing key"))?;
        Ok([&header[..], &encapsulation.to_bytes(), &sealed].concat())
    }

    /// Reads the header, and checks the length.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if bytes.len() > MAX_ENVELOPE {
            return Err(too_large());
        }
        let read = || {
            let rest = bytes.strip_prefix(&[VERSION])?;
            let (to, rest) = rest.split_first_chunk()?;
            let (key, rest) = rest.split_first_chunk()?;
            let (id, rest) = rest.split_first_chunk()?;
            let (expires, rest) = rest.split_first_chunk()?;
            let expires = Timestamp::from_second(i64::from_be_bytes(*expires)).ok()?;
            let header = Header { to: AgentId::from_bytes(*to), key: Id(*key), id: Id(*id), expires };
            (rest.len() > ENCAPSULATION + TAG).then_some(Envelope { header, bytes })
        };
        read().ok_or_else(|| Reason::MessageMalformed.error("this is not an envelope of version 1"))
    }

    /// Decrypts the letter, and checks that its sender signed it, for this recipient, and that it is good `now`.
    pub fn open(&self, key: &ExpandedKey, now: Timestamp) -> Result<Opened> {
        let (header, rest) = self.bytes.split_at(HEADER);
        let (encapsulation, sealed) = rest.split_at(ENCAPSULATION);
        let plain = Deserializable::from_bytes(encapsulation)
            .and_then(|encapsulation| {
                hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, Kem>(
                    &OpModeR::Base,
                    &key.private,
                    &encapsulation,
                    &[INFO, header].concat(),
                    sealed,
                    &[],
                )
            })
            .map(Zeroizing::new)
            .map_err(|_| {
                Reason::EnvelopeAltered.error("the envelope does not open with the key that it names")
            })?;
        let unframe = || {
            let (sig, rest) = plain.split_first_chunk()?;
            let (length, rest) = rest.split_first_chunk()?;
            let body = str::from_utf8(rest.get(..u32::from_be_bytes(*length).try_into().ok()?)?).ok()?;
            Some(Signed::from_parts(Base64(*sig), body.into()))
        };
        let signed =
            unframe().ok_or_else(|| Reason::MessageMalformed.error("the envelope holds no letter"))?;
        Opened::check(&signed, self.header.to, now)
    }
}

fn too_large() -> Error {
    Reason::MessageTooLarge.error(format!("an envelope holds at most {} MiB", MAX_ENVELOPE >> 20))
}
