//! What the files of `receipt verify --history` hold: a provider's key history, and perhaps its journals.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::journal::{Chain, EpochStarted, Record};
use proxenos_proto::merkle::Hash;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::{Precedence, Receipt};
use proxenos_proto::{Because, Reason, Result, lines};
use serde::Deserialize;

use crate::input;

const MAX_FILE: usize = 512 << 20;

#[derive(Default)]
pub struct Evidence {
    /// The longest of the files' histories.
    pub history: Option<History>,
    files: Vec<Vec<u8>>,
}

impl Evidence {
    pub fn read(paths: &[PathBuf]) -> Result<Evidence> {
        let mut evidence = Evidence::default();
        for path in paths {
            let bytes = input::read(path, MAX_FILE)?;
            let history = history_in(lines::without_bom(&bytes), path)?;
            match &evidence.history {
                Some(known) if known.forks_from(&history) => {
                    return Err(
                        Reason::HistoryForked.error(format!("{} has another key history", path.display()))
                    );
                }
                Some(known) if known.extends(&history) => {}
                _ => evidence.history = Some(history),
            }
            evidence.files.push(bytes);
        }
        Ok(evidence)
    }

    /// The journals need no checking, since a proof that is made from them is checked like any other.
    pub fn prove(&self, receipt: &Signed<Receipt>, provider: &History) -> Option<Precedence> {
        provider.changed()?;
        let journals: HashMap<_, _> =
            self.files.iter().filter_map(|file| journal_in(lines::without_bom(file))).collect();
        Precedence::find(receipt, provider, |epoch, seq| {
            let (line, subtree) = journals.get(&epoch)?.get(usize::try_from(seq).ok()?.checked_sub(1)?)?;
            Some(((*line).into(), *subtree))
        })
    }
}

/// The epoch of an export, and each line with the tree hash that ends at it.
fn journal_in(file: &[u8]) -> Option<(u32, Vec<(&str, Hash)>)> {
    let (text, mut chain) = (str::from_utf8(file).ok()?, Chain::default());
    let first = Record::parse(text.lines().next()?).ok()?;
    let epoch = serde_json::from_str(first.details.get()).map_or(1, |started: EpochStarted| started.epoch);
    Some((epoch, text.lines().map(|line| (line, chain.push(line.as_bytes()))).collect()))
}

/// Takes it from the last JSON value in the file that has one, or from a bare list of events.
fn history_in(file: &[u8], path: &Path) -> Result<History> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Value {
        Holder { history: Vec<SignedEvent> },
        Bare(Vec<SignedEvent>),
        Other(serde::de::IgnoredAny),
    }

    let mut events = None;
    for value in serde_json::Deserializer::from_slice(file).into_iter() {
        match value.because(Reason::HistoryInvalid, format_args!("{} is not JSON", path.display()))? {
            Value::Holder { history } | Value::Bare(history) => events = Some(history),
            Value::Other(_) => {}
        }
    }
    let missing = || Reason::HistoryInvalid.error(format!("{} holds no key history", path.display()));
    History::verify(events.ok_or_else(missing)?)
}
