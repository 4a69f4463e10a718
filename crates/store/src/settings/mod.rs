//! A home's settings. A value is checked before it is stored, and each change is recorded.

mod otlp;
mod values;

use std::net::SocketAddr;

use proxenos_proto::identity::AgentId;
use proxenos_proto::journal::Event;
use proxenos_proto::name::Name;
use proxenos_proto::socks::Socks5;
use proxenos_proto::text::Invalid;
use proxenos_proto::{Because, Reason, Result, words};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::otlp::{Collector, Headers};
pub use self::values::{Database, Retention, Switch};
use crate::{Durability, Identity, Store, parsed, query};

words! {
    /// The name of a setting.
    pub enum Key {
        /// [`Settings::listen`].
        Listen = "listen",
        /// [`Settings::socks5`].
        Socks5 = "socks5",
        /// [`Settings::retention`].
        Retention = "retention",
        /// [`Settings::endorsements`].
        Endorsements = "endorsements",
        /// [`Settings::console`].
        Console = "console",
        /// [`Settings::replay_database`].
        ReplayDatabase = "replay_database",
        /// [`Settings::devices`].
        Devices = "devices",
        /// [`Settings::otlp`].
        Otlp = "otlp",
        /// [`Settings::otlp_headers`].
        OtlpHeaders = "otlp_headers",
    }
}

/// The settings, as they hold for one identity.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Settings {
    /// Where the node takes mail from peers, with no hub between. Each identity has its own.
    pub listen: Option<SocketAddr>,
    /// The proxy for every connection to a hub or a peer.
    pub socks5: Option<Socks5>,
    /// How long content is kept.
    pub retention: Retention,
    /// The publishers whose endorsements are shown.
    pub endorsements: Vec<AgentId>,
    /// Whether `console` may serve.
    pub console: Switch,
    /// Where the listeners for declared peers share the ids of the calls that they have taken.
    pub replay_database: Option<Database>,
    /// Whether skills may reach devices.
    pub devices: Switch,
    /// Where the journals' records are sent.
    pub otlp: Option<Collector>,
    /// What goes with them, such as a token.
    pub otlp_headers: Option<Headers>,
}

#[derive(Serialize)]
struct SettingChanged {
    key: Key,
    value: Value,
}

impl Key {
    /// Whether each identity has a value of its own. Two nodes cannot share an address.
    pub fn is_per_identity(self) -> bool {
        self == Key::Listen
    }
}

impl Settings {
    /// The value of `key`, without any secret that is part of it.
    pub fn shown(&self, key: Key) -> Value {
        json!(self)[key.as_str()].take()
    }

    fn set(&mut self, key: Key, text: &str) -> Result<(), Invalid> {
        match key {
            Key::Listen => self.listen = Some(values::address(text)?),
            Key::Socks5 => self.socks5 = Some(text.parse()?),
            Key::Retention => self.retention = text.parse()?,
            Key::Endorsements => self.endorsements = values::ids(text)?,
            Key::Console => self.console = text.parse()?,
            Key::ReplayDatabase => self.replay_database = Some(text.parse()?),
            Key::Devices => self.devices = text.parse()?,
            Key::Otlp => self.otlp = Some(text.parse()?),
            Key::OtlpHeaders => self.otlp_headers = Some(text.parse()?),
        }
        Ok(())
    }
}

impl Store {
    /// The settings as they are now, for the identity `name`.
    pub fn settings(&self, name: &Name) -> Result<Settings> {
        let select = "SELECT key, value FROM settings WHERE identity IN ('', ?)";
        let rows: Vec<(Key, String)> = self
            .read(|sql| query::all(sql, select, [name.as_str()], |row| Ok((parsed(row, 0)?, row.get(1)?))))?;
        let mut settings = Settings::default();
        for (key, text) in rows {
            settings
                .set(key, &text)
                .because(Reason::StoreUnavailable, format_args!("the setting `{key}`"))?;
        }
        Ok(settings)
    }

    /// Sets `key`, or with no `text` restores its default. Only a key that is per identity needs `of` to exist.
    /// Returns the identities that this touches, each of which has it in its journal unless nothing changed.
    pub fn change_setting(&self, of: &Name, key: Key, text: Option<String>) -> Result<Vec<Identity>> {
        let mut checked = Settings::default();
        if let Some(text) = &text {
            checked.set(key, text).because(Reason::Usage, key)?;
        }
        let (owner, touched) = if key.is_per_identity() {
            (of.to_string(), vec![self.identity(of)?])
        } else {
            let all = self.identities()?.into_iter().filter(|info| !self.has_moved(info));
            let all = all.map(|info| self.identity(&info.name));
            (String::new(), all.collect::<Result<_>>()?)
        };
        let record = SettingChanged { key, value: checked.shown(key) };
        let changed = self.write(Durability::Synced, move |tx| {
            let upsert = "INSERT INTO settings VALUES (?1, ?2, ?3)
                ON CONFLICT DO UPDATE SET value = ?3 WHERE value != ?3";
            let rows = match text {
                Some(text) => tx.execute(upsert, (owner, key.as_str(), text))?,
                None => {
                    tx.execute("DELETE FROM settings WHERE identity = ? AND key = ?", (owner, key.as_str()))?
                }
            };
            if rows > 0 {
                touched.iter().try_for_each(|identity| tx.append(identity, None, &record).map(drop))?;
            }
            Ok(touched)
        });
        changed.wait()
    }
}

impl Event for SettingChanged {
    fn name(&self) -> &'static str {
        "setting_changed"
    }
}
