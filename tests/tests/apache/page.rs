//! The page, in Chromium. `tests/browser/page.cjs` plays the operator.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use pawl::config::Field;
use pawl::ops::{Client, Filter};
use pawl::{Config, Failure, Handler, Message, Producer, Record, Worker};
use pawl_broker::Broker;
use pawl_tests::apache::output_of;
use tokio::net::TcpListener;

const TOKEN: &str = "open-sesame";
const MARKUP: &str = r#"<img src="data:," onerror="document.title='ran'"><b>bold</b>"#;

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_finds_corrects_replays_and_discards_dead_letters_and_markup_stays_text() {
    let (broker, store) =
        (Broker::start(pawl_broker::Config::default()).unwrap(), tempfile::tempdir().unwrap());
    broker.create_topic("orders", 1).unwrap();
    let config = Config::builder().brokers(broker.bootstrap()).group("billing").topics(["orders"]);
    let mut config = config.dead_letters_path(store.path()).build().unwrap();
    config.http.token = Some(TOKEN.into());
    config.handler_timeout *= 10;
    config.tenants.from = Some(Field::Header(MARKUP.into()));

    let producer = Producer::new(&config.connection()).unwrap();
    let order = |key: &str, value: &str| Message::to("orders").key(key).value(value);
    let expired = (0..40).map(|n| order(&format!("customer-{n}"), "the card has expired"));
    let others = [
        order("ada", "{\"id\": 9007199254740993,\r\n\"cents\": \"twelve\"}"),
        order(MARKUP, MARKUP).header(MARKUP, MARKUP),
        order("grace", "hang").header(MARKUP, MARKUP),
    ];
    for message in expired.chain(others) {
        producer.send(message).await.unwrap();
    }

    let billing = Arc::new(Billing::default());
    let worker = Worker::new(config, billing.clone());
    let handle = worker.handle();
    let running = tokio::spawn(worker.run_until(std::future::pending()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/ops/billing", listener.local_addr().unwrap());
    let app = axum::Router::new().nest("/ops/billing", pawl::ops::router(handle.clone()));
    tokio::spawn(axum::serve(listener, app).into_future());

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut browser = Command::new("node");
    browser.arg(root.join("tests/browser/page.cjs")).args([&url, TOKEN, MARKUP]);
    output_of(browser.env("NODE_PATH", root.join("target/node/node_modules")));

    assert_eq!(*billing.0.lock(), ["{\"id\": 9007199254740993,\r\n\"cents\": 1200}"]);
    let left = Client::new(handle.clone()).stats(Filter::all()).await.unwrap();
    assert_eq!(left.total(), 1, "only the parked record is left: {left:?}");
    handle.stop();
    running.await.unwrap().unwrap();
}

/// Keeps the values that it charged. It fails any value that is not JSON, with the value as its error.
#[derive(Default)]
struct Billing(Mutex<Vec<String>>);

#[pawl::async_trait]
impl Handler for Billing {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        let value = String::from_utf8(record.value().unwrap().into())?;
        match record.json::<serde_json::Value>() {
            Ok(order) if order["cents"].is_u64() => self.0.lock().push(value),
            Ok(_) => return Err(Failure::permanent("cents must be a number")),
            Err(_) if value == "hang" => std::future::pending().await,
            Err(_) => return Err(Failure::permanent(value)),
        }
        Ok(())
    }
}
