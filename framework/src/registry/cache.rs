//! The schemas in use. However many calls want one, it is fetched once.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::DefaultLifecycle;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::Problem;
use super::client::Client;
use super::frame::SchemaId;
use super::schema::Schema;

/// Counted as text.
const MAX_BYTES: u64 = 32 << 20;
/// What the least entry counts for, which allows 4,096 of them.
const LEAST_BYTES: u64 = 8 << 10;
/// For this long a failure is given to all who ask, so that a registry in trouble is not flooded.
const FAILURE_MEMORY: Duration = Duration::from_secs(1);

pub(super) struct Cache {
    /// A test has none, and brings its own schemas.
    client: Option<Client>,
    fetched: quick_cache::sync::Cache<SchemaId, Fetched, BySize>,
}

#[derive(Clone)]
enum Fetched {
    Schema { schema: Arc<Schema>, bytes: usize },
    Failure { problem: Problem, until: Instant },
}

#[derive(Clone)]
struct BySize;

impl Weighter<SchemaId, Fetched> for BySize {
    fn weight(&self, _: &SchemaId, fetched: &Fetched) -> u64 {
        match fetched {
            Fetched::Schema { bytes, .. } => LEAST_BYTES.max(*bytes as u64),
            Fetched::Failure { .. } => LEAST_BYTES,
        }
    }
}

impl Cache {
    pub(super) fn new(client: Option<Client>) -> Self {
        // One shard, since an entry must fit in its shard.
        let options =
            OptionsBuilder::new().shards(1).estimated_items_capacity(1024).weight_capacity(MAX_BYTES).build();
        let options = options.expect("the options are complete");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self { client, fetched: quick_cache::sync::Cache::with_options(options, BySize, hasher, lifecycle) }
    }

    pub(super) fn client(&self) -> Result<&Client, Problem> {
        self.client
            .as_ref()
            .ok_or_else(|| Problem::NoSchema("the test's registry was not given that schema".into()))
    }

    #[cfg(all(feature = "testing", feature = "avro"))]
    pub(super) fn insert(&self, id: SchemaId, schema: Arc<Schema>) {
        self.fetched.insert(id, Fetched::Schema { schema, bytes: 0 });
    }

    pub(super) async fn schema(&self, id: SchemaId) -> Result<Arc<Schema>, Problem> {
        match self.fetched.get(&id) {
            Some(Fetched::Schema { schema, .. }) => Ok(schema),
            // On the heap, so that the usual call does not carry the room for a fetch.
            _ => Box::pin(self.fetch_once(id)).await,
        }
    }

    async fn fetch_once(&self, id: SchemaId) -> Result<Arc<Schema>, Problem> {
        self.fetched
            .remove_if(&id, |old| matches!(old, Fetched::Failure { until, .. } if *until <= Instant::now()));
        let fetch = async {
            let fetched = self.fetch(id).await;
            Ok::<_, Infallible>(fetched.unwrap_or_else(|problem| Fetched::Failure {
                problem,
                until: Instant::now() + FAILURE_MEMORY,
            }))
        };
        match self.fetched.get_or_insert_async(&id, fetch).await {
            Ok(Fetched::Schema { schema, .. }) => Ok(schema),
            Ok(Fetched::Failure { problem, .. }) => Err(problem),
        }
    }

    async fn fetch(&self, id: SchemaId) -> Result<Fetched, Problem> {
        let source = self.client()?.source(id).await?;
        let bytes = source.files.iter().map(|(_, text)| text.len()).sum();
        let schema =
            Schema::parse(source).map_err(|why| Problem::NoSchema(format!("the schema {id} {why:.400}")))?;
        Ok(Fetched::Schema { schema: Arc::new(schema), bytes })
    }
}
