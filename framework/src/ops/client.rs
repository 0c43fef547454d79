use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{
    Change, Count, Data, DeadLetter, Decoded, Discard, Entry, Filter, Found, GroupBy, Page, Park, Query,
    Replay, Request, Response, Scrub, Scrubbing, Stats, Tune, protocol, socket,
};
use crate::dead_letters::Store;
use crate::runtime::blocking;
use crate::{Error, ErrorKind, Handle, RecordId, Status};

/// Sends [`Request`]s to one worker, or to its store if it has stopped.
///
/// The methods that give a [`Page`] move their argument's cursor on: call them again until `next` is `None`.
#[derive(Clone, Debug)]
pub struct Client(Peer);

#[derive(Clone, Debug)]
enum Peer {
    InProcess(Handle),
    Socket(PathBuf),
    Stopped(Store),
    Remote(Arc<dyn Transport>),
}

/// Carries requests to a worker elsewhere, as with an HTTP client of your choice.
#[async_trait::async_trait]
pub trait Transport: Debug + Send + Sync + 'static {
    /// A failure to get an answer is a [`Response::Error`] too.
    async fn send(&self, request: &Request) -> Response;
}

/// Sends a request, and takes the one kind of answer that it has.
macro_rules! ask {
    ($client:expr, $request:expr, $variant:ident) => {
        match $client.send($request).await? {
            Response::$variant(answer) => Ok(answer),
            _ => Err(Error::new(ErrorKind::Internal, "the worker answered another question than was asked")),
        }
    };
}

impl Client {
    /// Talks to a worker in this process.
    pub fn new(worker: Handle) -> Self {
        Self(Peer::InProcess(worker))
    }

    /// Talks to the worker that runs on the store in `directory`, or opens that store if none does.
    ///
    /// No worker can start on a store that is open here, so [`close`](Self::close) the client soon.
    pub async fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let directory = directory.as_ref();
        if socket::connect(directory).await?.is_some() {
            return Ok(Self(Peer::Socket(directory.into())));
        }
        let path = directory.to_owned();
        match blocking("pawl-open", move || Store::open_stopped(&path)).await {
            Ok(store) => Ok(Self(Peer::Stopped(store))),
            // What holds the lock may be a worker that was just starting.
            Err(error) => Self::connect(directory).await.map_err(|_| error),
        }
    }

    /// Talks to the worker that runs on the store in `directory`, and fails if none does.
    pub async fn connect(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let directory = directory.as_ref();
        socket::connect(directory).await?.ok_or_else(|| socket::no_worker(directory))?;
        Ok(Self(Peer::Socket(directory.into())))
    }

    /// Talks to a worker by other means.
    pub fn remote(transport: impl Transport) -> Self {
        Self(Peer::Remote(Arc::new(transport)))
    }

    /// Whether it has opened the store of a stopped worker, where replays wait for the next start.
    pub fn is_offline(&self) -> bool {
        matches!(self.0, Peer::Stopped(_))
    }

    /// Closes a stopped worker's store. Without this nothing is lost, but the next opening may be slow.
    pub async fn close(self) {
        if let Peer::Stopped(store) = self.0 {
            store.close().await;
        }
    }

    /// Sends any request. A [`Response::Error`] becomes the error.
    pub async fn send(&self, request: Request) -> Result<Response, Error> {
        request.check_rate()?;
        let response = match &self.0 {
            Peer::InProcess(worker) => protocol::ask_worker(worker, request).await?,
            Peer::Socket(directory) => socket::ask(directory, &request).await?,
            Peer::Stopped(store) => protocol::ask_store(store, request).await?,
            Peer::Remote(transport) => transport.send(&request).await,
        };
        match response {
            Response::Error { kind, message } => Err(Error::new(kind, message)),
            response => Ok(response),
        }
    }

    /// What the worker is doing now.
    pub async fn status(&self) -> Result<Status, Error> {
        self.steer(Request::Status).await
    }

    /// See [`Handle::pause`].
    pub async fn pause(&self) -> Result<Status, Error> {
        self.steer(Request::Pause).await
    }

    /// See [`Handle::resume`].
    pub async fn resume(&self) -> Result<Status, Error> {
        self.steer(Request::Resume).await
    }

    /// See [`Handle::pause_tenant`].
    pub async fn pause_tenant(&self, tenant: &str) -> Result<Status, Error> {
        self.steer(Request::PauseTenant { tenant: tenant.into() }).await
    }

    /// See [`Handle::resume_tenant`].
    pub async fn resume_tenant(&self, tenant: &str) -> Result<Status, Error> {
        self.steer(Request::ResumeTenant { tenant: tenant.into() }).await
    }

    /// Changes settings until the worker ends.
    pub async fn tune(&self, tune: Tune) -> Result<Status, Error> {
        self.steer(Request::Tune(tune)).await
    }

    /// See [`Handle::park`].
    pub async fn park(&self, record: Park) -> Result<Entry, Error> {
        ask!(self, Request::Park(record), Parked).map(|entry| *entry)
    }

    /// The next page of dead letters, in brief.
    pub async fn list(&self, query: &mut Query) -> Result<Page<Entry>, Error> {
        ask!(self, Request::List(query.clone()), Entries).inspect(|page| query.cursor = page.next.clone())
    }

    /// The next page of dead letters, in full.
    pub async fn export(&self, query: &mut Query) -> Result<Page<DeadLetter>, Error> {
        ask!(self, Request::Export(query.clone()), Letters).inspect(|page| query.cursor = page.next.clone())
    }

    /// What has become of up to [`MAX_PAGE`](super::MAX_PAGE) entries.
    pub async fn find(&self, ids: Vec<RecordId>) -> Result<Found, Error> {
        ask!(self, Request::Find { ids }, Found)
    }

    /// Counts dead letters by their kind of error. That takes no time if the filter has at most a topic, a partition, a
    /// state and a kind.
    pub async fn stats(&self, filter: Filter) -> Result<Stats, Error> {
        ask!(self, Request::Stats { filter }, Stats)
    }

    /// Counts dead letters in any grouping.
    pub async fn count(&self, count: Count) -> Result<Stats, Error> {
        match count.by {
            // Workers of every release answer this.
            GroupBy::Error => self.stats(count.filter).await,
            _ => ask!(self, Request::Count(count), Stats),
        }
    }

    /// Schedules the next page of dead letters. [`find`](Self::find) tells how their replays went.
    pub async fn replay(&self, replay: &mut Replay) -> Result<Page<Change>, Error> {
        let page = ask!(self, Request::Replay(replay.clone()), Changes)?;
        replay.cursor = page.next.clone();
        if replay.rate.is_some() {
            replay.after = page.items.iter().map(|change| change.due_at).fold(replay.after, Ord::max);
        }
        Ok(page)
    }

    /// Removes the next page of dead letters for good.
    pub async fn discard(&self, discard: &mut Discard) -> Result<Page<Change>, Error> {
        ask!(self, Request::Discard(discard.clone()), Changes)
            .inspect(|page| discard.cursor = page.next.clone())
    }

    /// Starts to erase what has left the store from its files or, as a dry run, tells whether that has ended.
    pub async fn scrub(&self, scrub: Scrub) -> Result<Scrubbing, Error> {
        ask!(self, Request::Scrub(scrub), Scrubbing)
    }

    /// Adds up to [`MAX_PAGE`](super::MAX_PAGE) exported dead letters, apart from those that are there.
    pub async fn import(&self, letters: Vec<DeadLetter>) -> Result<Vec<Change>, Error> {
        ask!(self, Request::Import { letters }, Changes).map(|page| page.items)
    }

    /// A dead letter as JSON, by the worker's schema registry. It is empty if the worker has none.
    pub async fn decode(&self, id: RecordId) -> Result<Decoded, Error> {
        ask!(self, Request::Decode { id }, Decoded)
    }

    /// JSON as a value for a dead letter's [`Correction`](super::Correction), by the worker's schema registry.
    pub async fn encode(&self, id: RecordId, json: String) -> Result<Data, Error> {
        ask!(self, Request::Encode { id, json }, Encoded)
    }

    async fn steer(&self, request: Request) -> Result<Status, Error> {
        ask!(self, request, Status).map(|status| *status)
    }
}
