//! A webhook sender for many customers. One endpoint hangs and one asks for quiet, and the third does not notice.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use pawl::config::Field;
use pawl::testing::Sandbox;
use pawl::{Failure, Message, Record, ResultExt, Worker, handler};
use tokio::net::TcpListener;
use tokio::sync::watch;

#[derive(Clone)]
struct Sender {
    client: reqwest::Client,
    /// Each customer's URL. A real service looks it up in its database.
    endpoints: Arc<HashMap<String, String>>,
}

async fn deliver(sender: Sender, record: Record) -> Result<(), Failure> {
    let customer = str::from_utf8(record.header("customer").unwrap_or_default()).permanent()?;
    let url = sender.endpoints.get(customer).ok_or("no such customer").permanent()?;
    let request = sender.client.post(url).header("Idempotency-Key", record.id().to_string());
    let response = request.body(record.value().unwrap_or_default().to_vec()).send().await?;

    let error = format!("the endpoint answered {}", response.status());
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    match (response.status().as_u16(), seconds) {
        (200..300, _) => Ok(()),
        (_, Some(seconds)) => Err(Failure::retry_after(Duration::from_secs(seconds), error)), // quiets this customer
        (400 | 422, _) => Err(Failure::permanent(error)),
        _ => Err(Failure::retry(error)),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // In a settings file: [tenants] from = "header:customer", and [dead_letters] topic = "events.pawl".
    let kafka = Sandbox::new(["events"]).configure(|config| {
        config.tenants.from = Some(Field::Header("customer".into()));
        config.dead_letters.topic = Some("events.pawl".into());
    });
    let (customers, address) = Customers::start().await?;
    let endpoints = NAMES.map(|name| (name.into(), format!("{address}/{name}")));
    let sender = Sender {
        client: reqwest::Client::builder().no_proxy().build()?,
        endpoints: Arc::new(endpoints.into()),
    };

    // The healthy customer's events come last, behind all the others.
    let event = |name, n| {
        Message::to("events").header("customer", name).key(format!("{name}/{}", n % 100)).value("{}")
    };
    kafka.send_all(NAMES.into_iter().flat_map(|name| (0..500).map(move |n| event(name, n)))).await;

    let worker = Worker::new(kafka.config(), handler::with_state(sender, deliver));
    let handle = worker.handle();
    let running = tokio::spawn(worker.run_until(std::future::pending()));

    customers.await_deliveries(500).await;
    for tenant in handle.status().await?.tenants.unwrap_or_default().listed {
        println!(
            "{}: {}, {} delivered, {} to go",
            tenant.name, tenant.state, tenant.succeeded, tenant.buffered
        );
    }
    customers.is_mended.send_replace(true);
    customers.await_deliveries(1500).await;
    assert_eq!(handle.status().await?.counts.parked, 0);
    handle.stop();
    Ok(running.await??)
}

const NAMES: [&str; 3] = ["hanging", "limited", "healthy"];

/// The other side, which a real sender does not have.
#[derive(Clone, Default)]
struct Customers {
    is_mended: watch::Sender<bool>,
    delivered: watch::Sender<usize>,
}

impl Customers {
    async fn start() -> anyhow::Result<(Self, String)> {
        let (customers, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").await?);
        let address = format!("http://{}", listener.local_addr()?);
        let app = Router::new().route("/{name}", post(Self::receive)).with_state(customers.clone());
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok((customers, address))
    }

    async fn receive(State(customers): State<Self>, Path(name): Path<String>) -> Response {
        if name == "limited" && !*customers.is_mended.borrow() {
            return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")]).into_response();
        } else if name == "hanging" {
            _ = customers.is_mended.subscribe().wait_for(|&is_mended| is_mended).await;
        }
        customers.delivered.send_modify(|delivered| *delivered += 1);
        StatusCode::OK.into_response()
    }

    async fn await_deliveries(&self, count: usize) {
        _ = self.delivered.subscribe().wait_for(|&delivered| delivered >= count).await;
    }
}
