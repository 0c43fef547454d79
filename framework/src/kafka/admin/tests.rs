//! What needs a broker that misbehaves on cue. The rest is tested on Apache Kafka.

use pawl_broker::{Api, Broker, ErrorCode, Fault};

use super::*;
use pawl_waiting::until;

async fn start() -> (Broker, Admin) {
    let broker = Broker::start(pawl_broker::Config::default().auto_create_topics(true)).unwrap();
    broker.create_topic("orders", 2).unwrap();
    let admin = Admin::connect(&Connection::new(broker.bootstrap())).await.unwrap();
    (broker, admin)
}

#[tokio::test]
async fn connecting_waits_for_a_broker_that_is_starting() {
    let (broker, _) = start().await;
    broker.stop();
    let connection = Connection::new(broker.bootstrap());
    let mut connecting = std::pin::pin!(Admin::connect(&connection));
    assert!(tokio::time::timeout(Duration::from_millis(300), &mut connecting).await.is_err());
    broker.restart().unwrap();
    assert_eq!(connecting.await.unwrap().cluster_id(), broker.cluster_id());
}

#[tokio::test]
async fn every_call_can_run_in_a_spawned_task() {
    let (broker, _) = start().await;
    let connection = Connection::new(broker.bootstrap());
    let task = tokio::spawn(async move {
        let admin = Admin::connect(&connection).await?;
        admin.create_topic(&NewTopic::new("new", 1)).await?;
        admin.add_partitions("new", 2).await?;
        crate::Producer::new(&connection)?.send(crate::Message::to("new").partition(1)).await?;
        assert!(admin.read_rate("new", 1, Duration::from_mins(1)).await? > 0.0);
        admin.delete_records("new", 1, 1).await?;
        assert_eq!(admin.describe_topic("new").await?.offsets[&1], 1..1);
        let reset = Reset::to(Position::Latest).topics(["new"]).create_group(true);
        admin.apply_reset(&admin.plan_reset("g", &reset).await?).await?;
        assert_eq!(admin.list_groups().await?[0].name, "g");
        admin.delete_group("g").await?;
        admin.delete_topic("new").await?;
        assert_eq!(admin.list_topics().await?, admin.topics(&["orders".to_owned()]).await?);
        Ok::<_, Error>(())
    });
    task.await.unwrap().unwrap();
}

#[tokio::test]
async fn asking_about_a_topic_never_creates_it() {
    let (_broker, admin) = start().await;
    assert!(is_not_found(&admin.describe_topic("misspelt").await));
    assert_eq!(admin.list_topics().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_request_is_repeated_while_leaders_move() {
    let (broker, admin) = start().await;
    let fault = broker.inject(Fault::fail(Api::ListOffsets, ErrorCode::NotLeaderOrFollower).times(5));
    assert_eq!(admin.describe_topic("orders").await.unwrap().offsets[&1], 0..0);
    assert_eq!(fault.hits(), 5);
}

#[tokio::test]
async fn a_broken_connection_repeats_a_question_but_not_a_change() {
    let (broker, admin) = start().await;
    let lost =
        [Api::DescribeConfigs, Api::DeleteTopics].map(|api| broker.inject(Fault::drop_reply(api).times(1)));
    admin.topic_configs("orders").await.unwrap();
    assert_eq!(admin.delete_topic("orders").await.unwrap_err().kind(), ErrorKind::Unreachable);
    assert_eq!(lost.map(|fault| fault.hits()), [1, 1]);
}

#[tokio::test]
async fn a_client_closes_cleanly_with_requests_abandoned() {
    for api in [Api::Metadata, Api::ListOffsets, Api::FindCoordinator, Api::DescribeGroups, Api::ListGroups] {
        let (broker, _) = start().await;
        let provider_is_held = Arc::new(());
        let witness = Arc::downgrade(&provider_is_held);
        let connection = Connection::new(broker.bootstrap()).with("security.protocol", "PLAINTEXT");
        let connection = connection.with_token_provider(move || {
            let _held = &provider_is_held;
            std::future::pending()
        });
        let admin = Admin::connect(&connection).await.unwrap();

        let held = broker.inject(Fault::hold(api));
        let requests = async {
            tokio::join!(admin.describe_topic("orders"), admin.describe_group("g"), admin.list_groups())
        };
        tokio::select! {
            answers = requests => panic!("{api:?} was not held: {answers:?}"),
            () = until(async || held.hits() > 0) => {}
        }
        drop((admin, connection));
        // The client lets go of its connection's provider only once it has been destroyed.
        until(async || witness.strong_count() == 0).await;
    }
}

#[tokio::test]
async fn a_leader_that_gives_no_answer_gives_no_offset() {
    let (broker, admin) = start().await;
    let lost = broker.inject(Fault::drop_reply(Api::ListOffsets).times(1));
    // Whether the second try finds the leader depends on how soon it has reconnected.
    let ends = admin.ends_of(&["orders".into()]).await.unwrap_or_default();
    assert!(lost.hits() == 1 && ends.values().all(|&end| end == 0), "{ends:?}");
}
