//! A stdio server's processes: one for each session, and one for all stateless requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use proxenos_proto::{Error, Reason, Result};
use tokio::sync::Semaphore;

use super::Launcher;
use super::link::{EXIT_LIMIT, Link};
use crate::locked;
use crate::memory::Memory;
use crate::request::new_session_id;

const MAX_PROCESSES: usize = 8;

pub struct Pool {
    /// Locked for a whole start, so that requests that arrive together share one process.
    launcher: tokio::sync::Mutex<Launcher>,
    /// A slot is free again only once its process has ended.
    slots: Arc<Semaphore>,
    memory: Memory,
    /// By session. The shared process has none.
    links: Mutex<HashMap<Option<String>, Arc<Link>>>,
}

impl Pool {
    pub fn new(launcher: Launcher, memory: Memory) -> Pool {
        let slots = Arc::new(Semaphore::new(MAX_PROCESSES));
        Pool { launcher: launcher.into(), slots, memory, links: Mutex::default() }
    }

    pub fn find(&self, session: Option<&str>) -> Option<Arc<Link>> {
        locked(&self.links).get(&session.map(String::from)).filter(|link| link.is_alive()).cloned()
    }

    pub async fn shared(&self) -> Result<Arc<Link>> {
        match self.find(None) {
            Some(link) => Ok(link),
            None => self.start(None).await,
        }
    }

    pub async fn new_session(&self) -> Result<(String, Arc<Link>)> {
        let session = new_session_id()?;
        Ok((session.clone(), self.start(Some(session)).await?))
    }

    /// Lets go of every process, and starts no more.
    pub fn close(&self) {
        self.slots.close();
        locked(&self.links).drain().for_each(|(_, link)| link.close());
    }

    async fn start(&self, session: Option<String>) -> Result<Arc<Link>> {
        let launcher = self.launcher.lock().await;
        if let Some(link) = self.find(session.as_deref()) {
            return Ok(link);
        }
        self.make_room()?;
        let slot = tokio::time::timeout(2 * EXIT_LIMIT, self.slots.clone().acquire_owned()).await;
        let slot = slot.ok().and_then(Result::ok).ok_or_else(full)?;
        let link = Link::start(launcher().await?, session.is_none(), self.memory.clone(), slot);
        locked(&self.links).insert(session, link.clone());
        if self.slots.is_closed() {
            self.close();
        }
        Ok(link)
    }

    /// Many clients never end their sessions, so the one that has been idle longest gives way.
    fn make_room(&self) -> Result<()> {
        let mut links = locked(&self.links);
        links.retain(|_, link| link.is_alive());
        if links.len() >= MAX_PROCESSES {
            let idle = links.values().filter_map(|link| Some((link.idle_since()?, link)));
            idle.min_by_key(|(since, _)| *since).ok_or_else(full)?.1.close();
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}

fn full() -> Error {
    let full = Reason::GateFull.error(format!("all {MAX_PROCESSES} processes of this server are in use"));
    full.hint("End a session that is no longer needed.")
}
