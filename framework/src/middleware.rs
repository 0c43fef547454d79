//! Tower's layers around a handler, and tower's services as handlers.
//!
//! ```
//! use std::time::Duration;
//!
//! let charge = pawl::handler::from_fn(async |record| Ok(record.json::<u64>().map(drop)?));
//! let layers = tower::ServiceBuilder::new().concurrency_limit(8).timeout(Duration::from_secs(2));
//! let handler = pawl::middleware::layered(layers, charge);
//! ```
//!
//! The layers see a boxed error, from [`Failure::into_error`]. Its permanence and its delay survive any layer that passes it on,
//! or keeps it as a source. A layer's own error, such as a time-out, is retried like any other.
//!
//! Each call uses a clone of the service. Put `buffer` before a layer that cannot be cloned, such as `rate_limit`.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tower_layer::Layer;
use tower_service::Service;

use crate::model::BoxError;
use crate::{Batch, BatchHandler, Failure, Handler, Record};

/// Puts layers around a handler.
pub fn layered<H, L>(layer: L, handler: H) -> impl Handler
where
    H: Handler,
    L: Layer<HandlerService<H>>,
    L::Service: Service<Record, Response = (), Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
{
    let handler = Arc::new(handler);
    let service = layer.layer(HandlerService(handler.clone()));
    Adapter { service: Mutex::new(service), accepts: move |topic: &str| handler.accepts(topic) }
}

/// Puts layers around a batch handler.
pub fn layered_batch<H, L>(layer: L, handler: H) -> impl BatchHandler
where
    H: BatchHandler,
    L: Layer<HandlerService<H>>,
    L::Service: Service<Batch, Response = (), Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
{
    Adapter { service: Mutex::new(layer.layer(HandlerService(Arc::new(handler)))), accepts: () }
}

/// Makes a handler of a service. Its response must be `()`, so that no refusal in a response is taken for a success.
pub fn from_service<S>(service: S) -> impl Handler
where
    S: Service<Record, Response = (), Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
{
    Adapter { service: Mutex::new(service), accepts: |_: &str| true }
}

/// A handler, as the service that the innermost layer gets.
#[derive(Debug)]
pub struct HandlerService<H>(Arc<H>);

impl<H> Clone for HandlerService<H> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<H: Handler> Service<Record> for HandlerService<H> {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, record: Record) -> Self::Future {
        let handler = self.0.clone();
        Box::pin(async move { handler.handle(&record).await.map_err(Failure::into_error) })
    }
}

impl<H: BatchHandler> Service<Batch> for HandlerService<H> {
    type Response = ();
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<(), BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, batch: Batch) -> Self::Future {
        let handler = self.0.clone();
        Box::pin(async move { handler.handle(&batch).await.map_err(Failure::into_error) })
    }
}

struct Adapter<S, A> {
    /// The lock is only for cloning, since many services are not `Sync`.
    service: Mutex<S>,
    accepts: A,
}

#[async_trait]
impl<S, A> Handler for Adapter<S, A>
where
    S: Service<Record, Response = (), Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
    A: Fn(&str) -> bool + Send + Sync + 'static,
{
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        call(&self.service, record.clone()).await
    }

    fn accepts(&self, topic: &str) -> bool {
        (self.accepts)(topic)
    }
}

#[async_trait]
impl<S> BatchHandler for Adapter<S, ()>
where
    S: Service<Batch, Response = (), Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
{
    async fn handle(&self, batch: &Batch) -> Result<(), Failure> {
        call(&self.service, batch.clone()).await
    }
}

async fn call<R, S>(service: &Mutex<S>, request: R) -> Result<(), Failure>
where
    S: Service<R, Response = (), Error: Into<Failure>> + Clone,
{
    let mut service = service.lock().clone();
    poll_fn(|context| service.poll_ready(context)).await.map_err(Into::into)?;
    service.call(request).await.map_err(Into::into)
}
