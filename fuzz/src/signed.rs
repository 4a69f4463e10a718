//! What is signed or sealed. A fuzzer has no key, so whatever verifies must say what a seed says.

use getrandom::SysRng;
use getrandom::rand_core::UnwrapErr;
use jiff::Timestamp;
use proxenos_proto::bytes::Id;
use proxenos_proto::identity::Seed;
use proxenos_proto::journal::{self, Expect};
use proxenos_proto::lines;
use proxenos_proto::wire::{Envelope, Export, Letter, OpeningKey};
use serde_json::{Value, to_value};

/// The time, the requester's seed and the provider's key of `docs/protocol-vectors.json`.
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const SENDER: [u8; 32] = [1; 32];
const RECIPIENT: [u8; 32] = [4; 32];

/// No envelope opens but the one that was sealed.
pub fn envelope(input: &[u8]) -> bool {
    let opens =
        Envelope::parse(input).and_then(|it| it.open(&OpeningKey(RECIPIENT.into()).expand(), NOW)).is_ok();
    assert_eq!(opens, input == include_bytes!("../seeds/envelope/vector"));
    opens
}

/// Whatever a sender signs and seals is refused, or arrives as it was sent.
pub fn letter(input: &[u8]) -> bool {
    let Ok(sent) = serde_json::from_slice::<Letter>(input) else { return false };
    let (sender, recipient) = (Seed(SENDER.into()).key(0), OpeningKey(RECIPIENT.into()));
    let sealed = Envelope::seal(&sent, &sender, &recipient.public(), Id([0; 16]), &mut UnwrapErr(SysRng));
    let Ok(opened) = sealed.and_then(|sealed| Envelope::parse(&sealed)?.open(&recipient.expand(), NOW))
    else {
        return false;
    };
    let arrived = Letter { from: opened.sender.events().to_vec(), ..opened.letter };
    assert_eq!(to_value(arrived).unwrap(), to_value(sent).unwrap());
    true
}

/// An export that verifies has the records that were signed, byte for byte.
pub fn journal(input: &[u8]) -> bool {
    let Ok(verified) = journal::verify(input, Expect::default()) else { return false };
    let signed = include_str!("../seeds/journal/export.jsonl").lines().map(str::as_bytes).collect::<Vec<_>>();
    assert_eq!(verified.records + 1, signed.len() as u64);
    let each = |number: u64, line: &[u8]| {
        assert!(number > verified.records || line == signed[number as usize - 1]);
        Ok(())
    };
    lines::for_each(input, each).is_ok()
}

/// A receipt that verifies is the one that was signed.
pub fn receipt(input: &[u8]) -> bool {
    let Ok(checked) = Export::verify(input, None) else { return false };
    let seed: Value = serde_json::from_str(include_str!("../seeds/receipt/vector.json")).unwrap();
    let signed: Value = seed["receipt"]["body"].as_str().unwrap().parse().unwrap();
    assert_eq!(to_value(checked.receipt).unwrap(), signed);
    true
}
