//! Local names: of identities, named homes and runs.

use std::fmt;
use std::str::FromStr;

use crate::serde_as_string;
use crate::text::Invalid;

/// A name that the operator chose. It is safe as one component of a path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);

/// A run's id: 16 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

serde_as_string!(Name, RunId);

impl Name {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Name {
    fn default() -> Self {
        Name("default".into())
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let forbidden = |c: char| c == '/' || c == '\\' || c.is_control();
        if text.trim().is_empty() || text.len() > 128 || text.starts_with('.') || text.contains(forbidden) {
            return Err(Invalid(format!(
                "`{text}` is not a name: use 1 to 128 bytes, with no slash, control character or leading dot"
            )));
        }
        Ok(Name(text.into()))
    }
}

impl FromStr for RunId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match u64::from_str_radix(text, 16) {
            Ok(id) if text.len() == 16 && !text.starts_with('+') => Ok(RunId(id)),
            _ => Err(Invalid(format!("`{text}` is not a run id of 16 hex digits"))),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_directory() {
        for text in ["", " ", "..", ".hidden", "a/b", "a\\b", "a\0", "a\n"] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
        }
        assert_eq!("Invoice bot 2".parse::<Name>().unwrap().as_str(), "Invoice bot 2");
    }

    #[test]
    fn run_ids_keep_their_leading_zeros() {
        assert_eq!("00000000000000ff".parse(), Ok(RunId(255)));
        assert_eq!(RunId(255).to_string(), "00000000000000ff");
        assert!("ff".parse::<RunId>().is_err());
    }
}
