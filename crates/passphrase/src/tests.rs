use std::io::Write;

use super::*;
use crate::header::{Header, LENGTH};
use crate::stream::CHUNK;

const WORDS: &str = "caf\u{e9} horse battery";
/// A full chunk with its frame and its tag.
const FRAMED: usize = 4 + CHUNK + 16;

fn encrypt(content: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), Kind::Backup, &Passphrase::new(WORDS)).unwrap();
    writer.write_all(content).unwrap();
    writer.finish().unwrap()
}

fn decrypt(file: &[u8], words: &str) -> Result<Vec<u8>, Reason> {
    let mut reader = Reader::new(file, Kind::Backup, &Passphrase::new(words)).map_err(|it| it.reason)?;
    let mut content = Vec::new();
    match reader.read_to_end(&mut content) {
        Ok(_) => Ok(content),
        Err(error) => {
            assert!(reader.read(&mut [0]).is_err(), "a reader went on after an error");
            Err(unreadable(error).reason)
        }
    }
}

#[test]
fn content_of_any_length_comes_back() {
    for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK] {
        let content: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
        assert_eq!(decrypt(&encrypt(&content), WORDS), Ok(content));
    }
    assert_ne!(encrypt(b"same")[LENGTH..], encrypt(b"same")[LENGTH..]);
}

#[test]
fn only_the_passphrase_opens_it_however_it_is_composed() {
    let file = encrypt(b"secret");
    assert_eq!(decrypt(&file, "cafe\u{301} horse battery").unwrap(), b"secret");
    assert_eq!(decrypt(&file, "cafe horse battery"), Err(Reason::PassphraseWrong));
    let short = Writer::new(Vec::new(), Kind::Seed, &Passphrase::new("eleven char"));
    assert_eq!(short.err().unwrap().reason, Reason::PassphraseUnusable);
}

#[test]
fn every_flipped_bit_is_damage_and_every_prefix_is_cut() {
    let file = encrypt(b"secret");
    for place in 0..file.len() {
        for bit in 0..8 {
            let mut flipped = file.clone();
            flipped[place] ^= 1 << bit;
            assert_eq!(decrypt(&flipped, WORDS), Err(Reason::FileDamaged), "byte {place}");
        }
        assert_eq!(decrypt(&file[..place], WORDS), Err(Reason::FileCut), "{place} bytes");
    }
    assert_eq!(decrypt(&[&file[..], b"\n"].concat(), WORDS), Err(Reason::FileDamaged));
}

#[test]
fn whole_chunks_cannot_be_dropped_or_moved() {
    let file = encrypt(&[7; 2 * CHUNK]);
    let (header, rest) = file.split_at(LENGTH);
    let [first, second, last] = [&rest[..FRAMED], &rest[FRAMED..2 * FRAMED], &rest[2 * FRAMED..]];
    assert_eq!(decrypt(&[header, first, second].concat(), WORDS), Err(Reason::FileCut));
    assert_eq!(decrypt(&[header, first, last].concat(), WORDS), Err(Reason::FileDamaged));
    assert_eq!(decrypt(&[header, second, first, last].concat(), WORDS), Err(Reason::FileDamaged));
}

#[test]
fn a_rewritten_header_gains_nothing() {
    let rewritten = |mut file: Vec<u8>, place: usize, bytes: &[u8]| {
        let mut header = Header(*file.first_chunk().unwrap());
        header.0[place..place + bytes.len()].copy_from_slice(bytes);
        header.sum_up();
        file[..LENGTH].copy_from_slice(&header.0);
        decrypt(&file, WORDS)
    };
    assert_eq!(rewritten(encrypt(b""), 32, &[2]), Err(Reason::FormatTooNew));
    assert_eq!(rewritten(encrypt(b""), 33, &[0xff; 4]), Err(Reason::FileDamaged));
    assert_eq!(rewritten(encrypt(b""), 37, &[0xff; 4]), Err(Reason::FileDamaged));

    let seed = Writer::new(Vec::new(), Kind::Seed, &Passphrase::new(WORDS)).unwrap().finish().unwrap();
    assert_eq!(decrypt(&seed, WORDS), Err(Reason::Usage));
    assert_eq!(rewritten(seed, 19, b"backup\n"), Err(Reason::FileDamaged));
}
