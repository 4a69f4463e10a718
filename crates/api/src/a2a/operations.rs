//! What each operation does.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::Response;
use proxenos_a2a::metadata::{self, Metadata};
use proxenos_a2a::{ErrorKind, Event, ListTasks, Message, SendRequest, TaskPage, TaskRef};
use proxenos_net::{Body, body};
use proxenos_node::{Filter, Followed, Listed, Sent, Session};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{self, MAX_FILES, Role, State};
use proxenos_proto::{Reason, Result};
use tokio::time::timeout;

use super::call::Call;
use super::dialect::{Dialect, JSON, response};
use super::refusal::Refusal;
use super::render::{self, Extent, Renderer};
use super::room::{MAX_INLINE, Room, Share, aside};
use super::stream::Until;
use super::x402::{self, Answer};
use super::{Interface, card};

const SKILL_KEY: &str = "proxenos.skill";
const DEFAULT_PAGE: u32 = 50;
const MAX_PAGE: u32 = 100;
/// How long a cancel waits for the provider's word. After that it shows the task as it is.
const CANCEL_TIME: Duration = Duration::from_secs(4);

/// One peer, as one caller sees it.
pub struct Endpoint {
    pub interface: Arc<Interface>,
    pub session: Session,
    pub peer: AgentId,
    pub dialect: Dialect,
}

impl Endpoint {
    pub async fn perform(self, call: Call, share: Share, origin: &str) -> Result<Response<Body>, Refusal> {
        let json = match call {
            Call::Send { request, is_streamed } => return self.send(*request, share, is_streamed).await,
            Call::Subscribe(asked) => return self.subscribe(&asked),
            Call::Card { is_extended, may_be_legacy } => {
                let url = format!("{origin}/a2a/{}", self.peer);
                let contact = Box::pin(self.session.card(self.peer)).await?;
                let mut card = card::signed(&self.session, &contact, &url, is_extended);
                if may_be_legacy {
                    card::add_legacy_members(&mut card, &url);
                }
                return Ok(response(JSON, body::full(self.dialect.result(card))));
            }
            Call::Get(asked) => self.show(&self.task(&asked.id)?, asked.history_length).await?,
            Call::List(asked) => self.list(asked).await?,
            Call::Cancel(asked) => self.cancel(asked).await?,
            Call::CreatePush(config) => self.dialect.config(self.create_push(config).await?).into(),
            Call::GetPush(asked) => self.dialect.config(self.get_push(&asked)?).into(),
            Call::ListPush(asked) => self.dialect.configs(self.list_push(&asked.task_id)?).into(),
            Call::DeletePush(asked) => self.delete_push(asked).await.map(|()| self.dialect.nothing())?.into(),
        };
        Ok(self.dialect.respond(json))
    }

    pub fn room(&self) -> &Room {
        self.interface.room_of(&self.session)
    }

    /// A task that the caller sent to this peer. No other is admitted to exist.
    pub fn task(&self, id: &str) -> Result<Followed> {
        let task = self.session.follow(id)?;
        let is_ours = task.role() == Role::Requester && task.peer() == self.peer;
        is_ours.then_some(task).ok_or_else(|| Reason::TaskNotFound.error("there is no such task"))
    }

    async fn send(
        self,
        request: SendRequest,
        share: Share,
        is_streamed: bool,
    ) -> Result<Response<Body>, Refusal> {
        let SendRequest { message, configuration, metadata } = request;
        let webhook = configuration
            .task_push_notification_config
            .map(|config| self.check_webhook(config))
            .transpose()?;
        let (task, sent, told) = self.deliver(message, metadata).await?;
        drop(share);
        if let Some(webhook) = webhook {
            self.add_webhook(&task, webhook, told).await?;
        }
        let extent = Extent { history: configuration.history_length, has_artifacts: true };
        if is_streamed {
            let loaded = self.room().load(&task)?;
            sent.into_iter().for_each(Sent::answered);
            return Ok(self.stream(task, loaded, extent, Until::Settled));
        }
        if !configuration.return_immediately {
            task.settled().await;
        }
        let (loaded, dialect) = (self.room().load(&task)?, self.dialect.clone());
        let write = move |shown: Renderer| dialect.event(Event::Task(shown.task(extent)), true);
        let json = self.room().show(&loaded.dossier, write).await?;
        sent.into_iter().for_each(Sent::answered);
        Ok(self.dialect.respond(json))
    }

    /// Starts a task with `message`, adds it to one, or heeds it as the answer to a price, which sends nothing.
    /// Also returns how many answers came before it.
    async fn deliver(
        &self,
        mut message: Message,
        mut metadata: Metadata,
    ) -> Result<(Followed, Option<Sent>, usize), Refusal> {
        if message.message_id.is_empty()
            || message.parts.is_empty()
            || message.role != proxenos_a2a::Role::User
        {
            return Err(Refusal::invalid(
                "a message needs a messageId, the user's role, and at least one part",
            ));
        }
        // In Protocol Buffers' JSON, an empty string is an absent one.
        let mut media_types = message.parts.iter().filter_map(|part| part.media_type.as_deref());
        if media_types.any(|named| !named.is_empty() && !card::takes(named)) {
            let error = Reason::RequestMalformed.error("a part's media type is not of the form TYPE/SUBTYPE");
            return Err(Refusal::new(ErrorKind::ContentTypeNotSupported, error));
        }
        let (context, answer) = (message.context_id.clone(), Answer::of(&message.metadata)?);
        let limits = [x402::take_limit(&mut message.metadata)?, x402::take_limit(&mut metadata)?];
        let max_price = limits.into_iter().flatten().min();
        let Some(id) = &message.task_id else {
            if answer.is_some() {
                return Err(Refusal::invalid("the answer to a price needs the taskId"));
            }
            let skill = skill_named_in(&message.metadata)?.or(skill_named_in(&metadata)?);
            let key = format!("a2a {} {}", self.peer, message.message_id);
            let body = wire::Body { skill, context, metadata, ..self.stage(message).await? };
            let sent = self.session.ask(self.peer, body, key, max_price).await?;
            return Ok((self.task(&sent.id.to_string())?, Some(sent), 0));
        };
        let task = self.task(id)?;
        let before = self.room().load(&task)?;
        if context.is_some_and(|context| context != before.dossier.outline().context) {
            return Err(Refusal::invalid("the task belongs to another context"));
        }
        let sent = match answer {
            Some(answer) => self.heed(&task, answer).await.map(|()| None)?,
            None => {
                let body = wire::Body { metadata, ..self.stage(message).await? };
                Some(self.session.follow_up(&task, body).await?)
            }
        };
        Ok((task, sent, before.dossier.answers().len()))
    }

    /// Either answer can be repeated.
    async fn heed(&self, task: &Followed, answer: Answer) -> Result<()> {
        match answer {
            Answer::Pay => self.session.pay(task).await,
            Answer::Decline if task.state() == State::Canceled => Ok(()),
            Answer::Decline => self.session.say(task, wire::Body::cancel()).await,
        }
    }

    /// Stores the message's bytes as files.
    async fn stage(&self, message: Message) -> Result<wire::Body> {
        let count = message.parts.iter().filter(|part| part.raw.is_some()).count();
        if count > MAX_FILES {
            return Err(Reason::FilesTooLarge.error(format!("a message has at most {MAX_FILES} files")));
        }
        let files = self.session.agent().files.clone();
        let staging = aside(count > 0, move || {
            let mut staged = Vec::new();
            let mut stage =
                |bytes: &[u8]| files.stage(bytes, |_| {}).inspect(|file| staged.push(file.clone()));
            message.into_wire(&mut stage).inspect_err(|_| files.unstage(&staged))
        });
        staging.await?.map(wire::Body::message)
    }

    fn subscribe(self, asked: &TaskRef) -> Result<Response<Body>, Refusal> {
        let task = self.task(&asked.id)?;
        let loaded = self.room().load(&task)?;
        let state = loaded.dossier.outline().state;
        if state.is_final() {
            return Err(Reason::TaskEnded.error(format!("the task is already {state}")).into());
        }
        Ok(self.stream(
            task,
            loaded,
            Extent { history: asked.history_length, has_artifacts: true },
            Until::Ended,
        ))
    }

    async fn cancel(&self, asked: TaskRef) -> Result<Bytes, Refusal> {
        let task = self.task(&asked.id)?;
        let cancel = wire::Body { metadata: asked.metadata, ..wire::Body::cancel() };
        self.session.say(&task, cancel).await.map_err(|error| match error.reason {
            Reason::TaskEnded => Refusal::new(ErrorKind::TaskNotCancelable, error),
            _ => error.into(),
        })?;
        let _ = timeout(CANCEL_TIME, task.ended()).await;
        Ok(self.show(&task, asked.history_length).await?)
    }

    async fn show(&self, task: &Followed, history: Option<usize>) -> Result<Bytes> {
        let (extent, dialect) = (Extent { history, has_artifacts: true }, self.dialect.clone());
        let loaded = self.room().load(task)?;
        self.room().show(&loaded.dossier, move |shown| dialect.task(shown.task(extent))).await
    }

    async fn list(&self, asked: ListTasks) -> Result<Bytes, Refusal> {
        let page_size = asked.page_size.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE).contains(&page_size) {
            return Err(Refusal::invalid(format!("pageSize is from 1 to {MAX_PAGE}")));
        }
        let Listed { tasks, next, total } = self.session.list(&Filter {
            role: Some(Role::Requester),
            peer: Some(self.peer),
            context: asked.context_id,
            state: asked.status,
            updated_since: asked.status_timestamp_after,
            cursor: asked.page_token,
            limit: page_size,
        })?;
        let extent =
            Extent { history: asked.history_length, has_artifacts: asked.include_artifacts == Some(true) };
        let size = render::size(tasks.iter().flat_map(|task| task.asked.iter().chain(task.answers())));
        let dialect = self.dialect.clone();
        let page = self.room().write(size, move || {
            let mut allowance = MAX_INLINE;
            let tasks = tasks.iter().map(|task| Renderer::new(task, &mut allowance).task(extent)).collect();
            dialect.result(TaskPage {
                tasks,
                next_page_token: next.unwrap_or_default(),
                page_size,
                total_size: total,
            })
        });
        Ok(page.await?)
    }
}

fn skill_named_in(metadata: &Metadata) -> Result<Option<String>, Refusal> {
    let named = metadata::members(metadata).get(SKILL_KEY).map(|name| serde_json::from_str(name.get()));
    named.transpose().map_err(|_| Refusal::invalid(format!("`{SKILL_KEY}` must be a string")))
}
