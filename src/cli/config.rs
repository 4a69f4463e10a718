//! The grammar of `config`.

use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use proxenos_store::settings::Key;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Config {
    /// Print a setting, or all of them
    Get {
        /// Which one
        #[arg(value_parser = key())]
        key: Option<Key>,
    },
    /// Change a setting. A running node takes it up at once
    #[command(
        after_help = "Examples:\n  proxenos config set listen 0.0.0.0:7440\n  proxenos config set socks5 127.0.0.1:9050\n  proxenos config set retention 90d\n  proxenos config set endorsements ID,ID\n  proxenos config set otlp http://127.0.0.1:4318"
    )]
    Set {
        /// Which one
        #[arg(value_parser = key())]
        key: Key,
        /// Its value; `-` reads it from standard input, which suits a password
        value: String,
    },
    /// Restore a setting's default
    Unset {
        /// Which one
        #[arg(value_parser = key())]
        key: Key,
    },
}

fn key() -> impl TypedValueParser<Value = Key> {
    PossibleValuesParser::new(Key::WORDS).try_map(|word| word.parse::<Key>())
}
