//! Signed notes with Ed25519 keys, as in <https://c2sp.org/signed-note>.

use data_encoding::BASE64;
use ed25519_dalek::Signer;
use jiff::Timestamp;

use crate::key::{DidKey, SigningKey};
use crate::merkle::Hash;

const SIGNATURE_LINE: &str = "\u{2014} ";
const ED25519: u8 = 0x01;
/// A timestamped signature, as in <https://c2sp.org/tlog-cosignature>.
const COSIGNATURE: u8 = 0x04;
/// The specification asks for a limit, of at least 16.
const MAX_SIGNATURES: usize = 100;

/// A well-formed note, whose signatures are not yet checked.
#[derive(Debug)]
pub struct Note<'a> {
    /// The signed text, with its last newline.
    pub text: &'a str,
    signatures: Vec<(&'a str, Vec<u8>)>,
}

/// Makes the note in which `key`, under `name`, signs `text`. The text ends with a newline.
pub fn sign(text: &str, name: &str, key: &SigningKey) -> String {
    let id = key_id(name, ED25519, key.verifying_key().into());
    let signature = BASE64.encode(&[&id[..], &key.sign(text.as_bytes()).to_bytes()].concat());
    format!("{text}\n{SIGNATURE_LINE}{name} {signature}\n")
}

impl<'a> Note<'a> {
    /// Splits a note into its text and its signatures.
    pub fn parse(note: &'a str) -> Option<Self> {
        if note.contains(|c| c < ' ' && c != '\n') {
            return None;
        }
        let (text, rest) = note.split_at(note.rfind("\n\n")? + 1);
        let lines = rest[1..].strip_suffix('\n')?.split('\n');
        let signatures: Vec<_> = lines.take(MAX_SIGNATURES + 1).map(signature).collect::<Option<_>>()?;
        (signatures.len() <= MAX_SIGNATURES).then_some(Note { text, signatures })
    }

    /// Whether `key` signed under `name`. Other signatures, such as a witness's, are ignored.
    pub fn is_signed_by(&self, name: &str, key: DidKey) -> bool {
        let id = key_id(name, ED25519, key);
        let named = self.signatures.iter().filter(|(signer, _)| *signer == name);
        let mut own = named.filter_map(|(_, bytes)| bytes.strip_prefix(&id)).peekable();
        own.peek().is_some() && own.all(|signature| key.verifies(self.text.as_bytes(), signature))
    }

    /// The number of its signatures.
    pub fn signers(&self) -> usize {
        self.signatures.len()
    }

    /// The line to add to the note, by which the witness `name` cosigns it.
    pub fn cosignature(&self, name: &str, key: &SigningKey, time: Timestamp) -> String {
        let (id, seconds) = (key_id(name, COSIGNATURE, key.verifying_key().into()), time.as_second().max(0));
        let signature = key.sign(self.cosigned_text(seconds).as_bytes()).to_bytes();
        format!(
            "{SIGNATURE_LINE}{name} {}\n",
            BASE64.encode(&[&id[..], &seconds.to_be_bytes(), &signature].concat())
        )
    }

    /// When `key` cosigned under `name`, if it did.
    pub fn cosigned_at(&self, name: &str, key: DidKey) -> Option<Timestamp> {
        let id = key_id(name, COSIGNATURE, key);
        let mut named = self.signatures.iter().filter(|(signer, _)| *signer == name);
        let (seconds, signature) =
            named.find_map(|(_, bytes)| bytes.strip_prefix(&id))?.split_first_chunk()?;
        let seconds = i64::from_be_bytes(*seconds);
        let is_signed = seconds >= 0 && key.verifies(self.cosigned_text(seconds).as_bytes(), signature);
        Timestamp::from_second(seconds).ok().filter(|_| is_signed)
    }

    fn cosigned_text(&self, seconds: i64) -> String {
        format!("cosignature/v1\ntime {seconds}\n{}", self.text)
    }
}

fn signature(line: &str) -> Option<(&str, Vec<u8>)> {
    let (name, encoded) = line.strip_prefix(SIGNATURE_LINE)?.split_once(' ')?;
    let bytes = BASE64.decode(encoded.as_bytes()).ok()?;
    let is_name = !name.is_empty() && !name.contains(|c: char| c == '+' || c.is_whitespace());
    (is_name && bytes.len() > 4).then_some((name, bytes))
}

fn key_id(name: &str, kind: u8, key: DidKey) -> [u8; 4] {
    let [a, b, c, d, ..] = Hash::of(&[name.as_bytes(), &[b'\n', kind], key.as_bytes()]).0;
    [a, b, c, d]
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::VerifyingKey;

    use super::*;

    #[test]
    fn the_example_in_the_specification_verifies() {
        let key = BASE64.decode(b"AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k").unwrap();
        let key = VerifyingKey::try_from(&key[1..]).unwrap().into();
        let note = "This is an example message.\n\n\u{2014} example.com/foo \
            Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n";
        assert!(Note::parse(note).unwrap().is_signed_by("example.com/foo", key));
        assert!(!Note::parse(note).unwrap().is_signed_by("example.com/bar", key));
        assert!(!Note::parse(&note.replace("This", "That")).unwrap().is_signed_by("example.com/foo", key));
    }

    #[test]
    fn a_cosignature_is_ignored_and_stands_in_for_nothing() {
        let [log, witness] = [1, 2].map(|n| SigningKey::from_bytes(&[n; 32]));
        let cosigned = sign("text\n", "log", &witness);
        let both = sign("text\n", "log", &log) + cosigned.strip_prefix("text\n\n").unwrap();
        assert!(Note::parse(&both).unwrap().is_signed_by("log", log.verifying_key().into()));
        assert!(!Note::parse(&cosigned).unwrap().is_signed_by("log", log.verifying_key().into()));
    }

    #[test]
    fn a_cosignature_covers_its_time_and_the_text_as_specified() {
        let [log, witness] = [1, 2].map(|n| SigningKey::from_bytes(&[n; 32]));
        let (key, time) =
            (DidKey::from(witness.verifying_key()), Timestamp::from_second(1_679_315_147).unwrap());
        let note = sign("text\n", "log", &log);
        let line = Note::parse(&note).unwrap().cosignature("w1", &witness, time);
        let (_, bytes) = signature(line.trim_end()).unwrap();
        assert_eq!(bytes[..4], Hash::of(&[b"w1\n\x04", key.as_bytes()]).0[..4]);
        assert_eq!(bytes[4..12], [0, 0, 0, 0, 0x64, 0x18, 0x50, 0xcb]);
        assert!(key.verifies(b"cosignature/v1\ntime 1679315147\ntext\n", &bytes[12..]));

        let cosigned_at = |note: String| Note::parse(&note).unwrap().cosigned_at("w1", key);
        assert_eq!(cosigned_at(note.clone() + &line), Some(time));
        assert_eq!(cosigned_at(note.replace("text", "other") + &line), None);
        assert_eq!(cosigned_at(sign("text\n", "w1", &witness)), None);
    }

    #[test]
    fn malformed_notes_are_refused() {
        let note = sign("text\n", "log", &SigningKey::from_bytes(&[1; 32]));
        for bad in ["", "text\n\n", note.trim_end(), &note.replace("text", "\t"), &note.replace("log", "a+b")]
        {
            assert!(Note::parse(bad).is_none(), "{bad:?}");
        }
    }
}
