//! The page, in Chromium. The scripts in `tests/browser/` play the operator.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use pawl::config::{Field, Ordering, RegistrySettings};
use pawl::testing::{AvroSchemas, Sandbox, TestWorker};
use pawl::{Failure, Handler, Message, Record, handler};
use pawl_tests::apache::output_of;
use serde_json::json;
use tokio::net::TcpListener;

const TOKEN: &str = "open-sesame";
const MARKUP: &str = r#"<img src="data:," onerror="document.title='ran'"><b>bold</b>"#;

fn sandbox() -> Sandbox {
    Sandbox::with_partitions(["orders"], 1).configure(|config| config.http.token = Some(TOKEN.into()))
}

fn order(key: impl AsRef<[u8]>, value: &str) -> Message {
    Message::to("orders").key(key).value(value)
}

/// Serves the page under a prefix, and runs a script of `tests/browser` on it.
async fn play(worker: &TestWorker, script: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/ops/billing", listener.local_addr().unwrap());
    let app = axum::Router::new().nest("/ops/billing", pawl::ops::router(worker.handle()));
    tokio::spawn(axum::serve(listener, app).into_future());

    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut browser = Command::new("node");
    browser.arg(root.join("tests/browser").join(script)).args([&url, TOKEN, MARKUP]);
    output_of(browser.env("NODE_PATH", root.join("target/node/node_modules")));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_finds_corrects_replays_and_discards_dead_letters_and_markup_stays_text() {
    let kafka = sandbox().configure(|config| {
        config.handler_timeout *= 10;
        config.tenants.from = Some(Field::Header(MARKUP.into()));
        // The record that hangs would be deferred.
        config.dead_letters.single_worker = false;
    });
    let expired = (0..40).map(|n| order(format!("customer-{n}"), "the card has expired"));
    let others = [
        order("ada", "{\"id\": 9007199254740993,\r\n\"cents\": \"twelve\"}"),
        order(MARKUP, MARKUP).header(MARKUP, MARKUP),
        order("grace", "hang").header(MARKUP, MARKUP),
    ];
    kafka.send_all(expired.chain(others)).await;
    let billing = Arc::new(Billing::default());
    let worker = kafka.start(billing.clone()).await;
    play(&worker, "page.cjs").await;

    assert_eq!(*billing.0.lock(), ["{\"id\": 9007199254740993,\r\n\"cents\": 1200}"]);
    assert_eq!(worker.dead_letters().await.len(), 1, "only the parked record is left");
}

#[tokio::test(flavor = "multi_thread")]
async fn searches_stay_fresh_and_odd_keys_tombstones_and_small_screens_work() {
    let kafka = sandbox().configure(|config| config.ordering = Ordering::StrictKey);
    let odd = [order(b"\xff\0", "no"), order(" ada ", "no"), order("\0\u{1}", "no"), Message::to("orders")];
    let held = (0..3).map(|_| order("ada", "no"));
    kafka.send_all(odd.into_iter().chain([order("k".repeat(3000), &"no\n".repeat(300))]).chain(held)).await;
    let only_replayed_tombstones = handler::from_fn(async |record| match record.value() {
        None if record.is_replay() => Ok(()),
        value => Err(Failure::permanent(String::from_utf8_lossy(value.unwrap_or(b"too soon")))),
    });
    let worker = kafka.start(only_replayed_tombstones).await;
    play(&worker, "corners.cjs").await;

    let left = worker.dead_letters().await;
    assert_eq!(Vec::from_iter(left.iter().map(|letter| letter.entry.offset)), [0, 1, 4, 5, 6, 7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn avro_is_shown_and_corrected_as_json() {
    const ORDER: &str =
        r#"{"type": "record", "name": "Order", "fields": [{"name": "cents", "type": "long"}]}"#;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let registry = RegistrySettings::new(format!("http://{}", listener.local_addr().unwrap()));
    let app = axum::Router::new().fallback(async || axum::Json(json!({ "schema": ORDER })));
    tokio::spawn(axum::serve(listener, app).into_future());

    let (kafka, schemas) =
        (sandbox().configure(|config| config.registry = registry), AvroSchemas::new([ORDER]));
    kafka.send(Message::to("orders").value(schemas.encode(1, json!({"cents": -5})))).await;
    let only_five = handler::with_state(schemas.encode(1, json!({"cents": 5})), async |five, record| {
        if record.value() == Some(&five) { Ok(()) } else { Err(Failure::permanent("not five")) }
    });
    let worker = kafka.start(only_five).await;
    play(&worker, "decoded.cjs").await;
    assert!(worker.dead_letters().await.is_empty());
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
