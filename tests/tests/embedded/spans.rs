//! The span of each call, as an OpenTelemetry exporter gets it.

use std::collections::HashMap;
use std::sync::Arc;

use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use parking_lot::Mutex;
use pawl::admin::{Admin, NewTopic, Reading};
use pawl::{Config, Failure, Handler, Message, Producer, Record, Worker};
use pawl_broker::Broker;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::layer::SubscriberExt;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";
const WITH_CALLS: &str = "info,pawl::call=trace";

#[test]
fn a_call_continues_its_records_trace_and_has_the_messaging_attributes() {
    let spans = spans_of(WITH_CALLS, |config| Worker::new(config, Charge));
    let [traced, untraced] = ["0", "1"].map(|offset| {
        let is_it =
            |span: &&SpanData| attributes(span).get("messaging.kafka.offset").is_some_and(|it| it == offset);
        spans.iter().find(is_it).unwrap()
    });
    assert_eq!((&*traced.name, &traced.span_kind), ("process orders", &SpanKind::Consumer));
    assert_eq!(traced.span_context.trace_id().to_string(), TRACE);
    assert_eq!(traced.parent_span_id.to_string(), PARENT);
    assert_eq!(traced.span_context.trace_state().get("shop"), Some("1"));
    for (name, value) in [
        ("messaging.system", "kafka"),
        ("messaging.operation.type", "process"),
        ("messaging.consumer.group.name", "billing"),
        ("messaging.destination.name", "orders"),
        ("messaging.destination.partition.id", "0"),
        ("pawl.attempt", "1"),
    ] {
        assert_eq!(attributes(traced)[name], value, "{name}");
    }
    let inner = spans.iter().find(|span| span.parent_span_id == traced.span_context.span_id());
    assert_eq!(inner.unwrap().name, "charge");

    assert_ne!(untraced.span_context.trace_id().to_string(), TRACE);
    assert_eq!((&traced.status, &untraced.status), (&Status::Unset, &Status::error("")));
    assert_eq!(attributes(untraced)["error.type"], "permanent");
    assert!(!format!("{spans:?}").contains("secret"));
}

#[test]
fn a_message_that_carries_the_trace_on_names_the_calls_span_as_its_parent() {
    let headers = Arc::new(Mutex::new(Vec::new()));
    let spans = spans_of(WITH_CALLS, |config| {
        let state = (config.connection(), headers.clone());
        let send_and_read = pawl::handler::with_state(state, async |(connection, headers), record| {
            if record.offset() == 0 {
                let admin = Admin::connect(&connection).await?;
                admin.create_topic(&NewTopic::new("invoices", 1)).await?;
                Producer::new(&connection)?.send(Message::to("invoices").carry(&record, &[])).await?;
                let sent = admin.read(&Reading::of("invoices")).await?.next().await?.ok_or("no record")?;
                *headers.lock() =
                    ["traceparent", "tracestate"].map(|name| sent.header(name).map(<[u8]>::to_vec)).into();
            }
            Ok(())
        });
        Worker::new(config, send_and_read)
    });
    let call = spans.iter().find(|span| span.parent_span_id.to_string() == PARENT).unwrap();
    let parent = format!("00-{TRACE}-{}-01", call.span_context.span_id());
    assert_eq!(*headers.lock(), [Some(parent.into_bytes()), Some(b"shop=1".into())]);
}

#[test]
fn a_batch_links_to_the_traces_of_its_records() {
    let spans = spans_of(WITH_CALLS, |config| {
        Worker::batched(config, pawl::batch::blocking(|_| Ok(())), 10, std::time::Duration::ZERO)
    });
    let counts =
        spans.iter().map(|span| attributes(span)["messaging.batch.message_count"].parse::<u32>().unwrap());
    assert_eq!(counts.sum::<u32>(), 2);
    let links = spans.iter().flat_map(|span| span.links.iter());
    assert_eq!(Vec::from_iter(links.map(|link| link.span_context.span_id().to_string())), [PARENT]);
}

#[test]
fn calls_have_no_span_unless_a_filter_asks_for_one() {
    let spans = spans_of("debug", |config| Worker::new(config, Charge));
    assert_eq!(Vec::from_iter(spans.iter().map(|span| &span.name)), ["charge", "charge"]);
}

struct Charge;

#[pawl::async_trait]
impl Handler for Charge {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        tokio::task::yield_now().await;
        tracing::info_span!("charge").in_scope(|| ());
        if record.offset() == 0 { Ok(()) } else { Err(Failure::permanent("declined")) }
    }
}

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().extend(spans);
        Ok(())
    }
}

/// Runs a worker over two records, of which the first has a trace.
fn spans_of(filter: &str, build: impl FnOnce(Config) -> Worker) -> Vec<SpanData> {
    let (broker, store) =
        (Broker::start(pawl_broker::Config::default()).unwrap(), tempfile::tempdir().unwrap());
    broker.create_topic("orders", 1).unwrap();
    let config = Config::builder().brokers(broker.bootstrap()).group("billing").topics(["orders"]);
    let config = config.commit_every(1).dead_letters_path(store.path()).build().unwrap();

    let exported = Exported::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _spans = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(EnvFilter::new(filter)).with(layer),
    );
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let producer = Producer::new(&config.connection()).unwrap();
        let message = || Message::to("orders").key("secret key").value("secret value");
        let traced =
            message().header("traceparent", format!("00-{TRACE}-{PARENT}-01")).header("tracestate", "shop=1");
        producer.send(traced).await.unwrap();
        producer.send(message()).await.unwrap();
        let committed = tokio::task::spawn_blocking(move || {
            pawl_tests::wait_for("the commit", || {
                broker.committed("billing", "orders", 0).filter(|it| it.offset == 2)
            });
            broker
        });
        let mut broker = None;
        build(config).run_until(async { broker = committed.await.ok() }).await.unwrap();
    });
    std::mem::take(&mut exported.0.lock())
}

fn attributes(span: &SpanData) -> HashMap<&str, String> {
    span.attributes.iter().map(|pair| (pair.key.as_str(), pair.value.to_string())).collect()
}
